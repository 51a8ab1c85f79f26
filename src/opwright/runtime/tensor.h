// An owning handle to a torch tensor, with what the runtime needs to know about it.
#pragma once

#include <opwright/abi.h>

#include "error.h"
#include "torch_abi.h"

namespace ow::runtime {

using abi::DType;

constexpr int max_dims = 64;  // as in torch's own elementwise operators
constexpr int dtype_count = int(DType::generic);
constexpr DType unsupported = DType::accumulator;  // float8, quantised and the like

int64_t item_bytes(DType dtype);
const char* dtype_name(DType dtype);
DType default_dtype();
inline bool is_float(DType dtype) { return dtype <= DType::bfloat16; }
inline DType accumulator(DType dtype) { return is_float(dtype) && dtype != DType::float64 ? DType::float32 : dtype; }

struct Device {
  int32_t type, index;

  bool is_cuda() const { return type == aoti_torch_device_type_cuda(); }
  std::string name() const { return is_cuda() ? join({"cuda:", index}) : "cpu"; }
};

void contiguous_strides(Sizes sizes, int64_t* strides);

class Tensor {
 public:
  Tensor() {}
  explicit Tensor(AtenTensorOpaque* handle) : handle_(handle) {}
  Tensor(Tensor&& other) { *this = static_cast<Tensor&&>(other); }
  Tensor& operator=(Tensor&& other);
  ~Tensor() {
    if (handle_ && owned_) aoti_torch_delete_tensor_object(handle_);
  }

  // For an empty Tensor. One that does not own its handle must not outlive it, nor be released.
  void hold(AtenTensorOpaque* handle, bool owned) { handle_ = handle, owned_ = owned; }

  // Uninitialised, and contiguous unless strides are given.
  static Tensor empty(const char* name, Sizes sizes, DType dtype, Device device, const int64_t* strides = nullptr);

  // Reads the fields below from torch, and refuses a tensor that has no usable memory. False if it is undefined.
  bool inspect(const char* name, bool writable);

  explicit operator bool() const { return handle_; }
  AtenTensorOpaque* handle() const { return handle_; }
  uint64_t release();  // for the boxed stack; an empty handle becomes None

  void swap(Tensor& other);
  bool is_contiguous() const;
  int64_t span() const;  // elements from the first to the last
  void copy_from(const Tensor& source);
  void fill_from(const Tensor& number);  // which is on the CPU, and has no dimensions
  Tensor reinterpret(Sizes sizes, const int64_t* strides, int64_t offset) const;

  char* data;
  Sizes sizes;
  const int64_t* strides;
  int64_t numel;
  DType dtype;
  Device device;

 private:
  AtenTensorOpaque* handle_ = nullptr;
  bool owned_ = true;
};

}  // namespace ow::runtime
