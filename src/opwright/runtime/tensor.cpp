#include "tensor.h"

#include <string.h>

#include "call.h"
#include "pages.h"

namespace ow::runtime {
namespace {

struct DTypeFacts {
  const char* name;
  int32_t bytes, code;
};

const DTypeFacts& facts(DType dtype) {
  static const DTypeFacts table[dtype_count] = {
      {"float32", 4, aoti_torch_dtype_float32()},
      {"float64", 8, aoti_torch_dtype_float64()},
      {"float16", 2, aoti_torch_dtype_float16()},
      {"bfloat16", 2, aoti_torch_dtype_bfloat16()},
      {"int8", 1, aoti_torch_dtype_int8()},
      {"int16", 2, aoti_torch_dtype_int16()},
      {"int32", 4, aoti_torch_dtype_int32()},
      {"int64", 8, aoti_torch_dtype_int64()},
      {"uint8", 1, aoti_torch_dtype_uint8()},
      {"uint16", 2, aoti_torch_dtype_uint16()},
      {"uint32", 4, aoti_torch_dtype_uint32()},
      {"uint64", 8, aoti_torch_dtype_uint64()},
      {"bool", 1, aoti_torch_dtype_bool()},
      {"complex64", 8, aoti_torch_dtype_complex64()},
      {"complex128", 16, aoti_torch_dtype_complex128()},
  };
  return table[int(dtype)];
}

DType dtype_of(int32_t code) {
  for (int i = 0; i < dtype_count; ++i) {
    if (facts(DType(i)).code == code) return DType(i);
  }
  return unsupported;
}

// torch's C interface gives no cause, so Python tries the allocation again. False in a program with no Python.
bool find_allocation_error(int64_t bytes, Device device, std::string& cause) {
  uint64_t stack[] = {uint64_t(bytes), uint64_t(int64_t(device.is_cuda() ? device.index : -1))};
  if (torch_call_dispatcher("opwright::_allocation_error", "", stack, torch_version)) return false;
  StringOpaque* const answer = reinterpret_cast<StringOpaque*>(stack[0]);
  const char* text = "";
  torch_string_c_str(answer, &text);
  cause = text;
  torch_delete_string(answer);
  return true;
}

// A full memory is reported in the words of torch's allocators, which batch-size finders look for. Python gives
// CUDA's its exception type.
[[noreturn]] void refuse_allocation(const char* name, Sizes sizes, DType dtype, Device device) {
  const std::string what = join({name, ", of shape ", sizes, " and dtype ", dtype_name(dtype)});
  int64_t bytes = item_bytes(dtype);
  for (int64_t axis = 0; axis < sizes.rank; ++axis) {
    if (__builtin_mul_overflow(bytes, sizes[axis], &bytes)) fail({"the size of ", what, ", overflows."});
  }
  std::string cause;
  if (!find_allocation_error(bytes, device, cause) && device.is_cuda()) cause = "torch has printed the cause.";
  if (!cause.empty()) fail({"cannot allocate ", bytes, " bytes on ", device.name(), " for ", what, ": ", cause});
  if (device.is_cuda()) {
    fail({cuda_full, " Tried to allocate ", bytes, " bytes on ", device.name(), " for ", what, "."});
  }
  fail({"out of memory. DefaultCPUAllocator: can't allocate memory: you tried to allocate ", bytes, " bytes for ", what,
        "."});
}

}  // namespace

int64_t item_bytes(DType dtype) { return facts(dtype).bytes; }

const char* dtype_name(DType dtype) { return int(dtype) < dtype_count ? facts(dtype).name : "another dtype"; }

DType default_dtype() {
  const int64_t size = 0;
  AtenTensorOpaque* handle;
  check(aoti_torch_aten_full(&size, 1, 0.0, nullptr, nullptr, nullptr, 0, nullptr, &handle), "give its default dtype");
  Tensor probe(handle);
  probe.inspect("a tensor", false);
  return probe.dtype;
}

void contiguous_strides(Sizes sizes, int64_t* strides) {
  uint64_t step = 1;  // may wrap for an empty tensor, which torch then refuses
  for (int64_t axis = sizes.rank - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= sizes[axis] ? sizes[axis] : 1;
  }
}

Tensor& Tensor::operator=(Tensor&& other) {
  if (handle_ && owned_) aoti_torch_delete_tensor_object(handle_);
  memcpy(static_cast<void*>(this), &other, sizeof other);
  other.handle_ = nullptr;
  return *this;
}

void Tensor::swap(Tensor& other) {
  Tensor mine(static_cast<Tensor&&>(*this));
  *this = static_cast<Tensor&&>(other);
  other = static_cast<Tensor&&>(mine);
}

Tensor Tensor::empty(const char* name, Sizes sizes, DType dtype, Device device, const int64_t* strides) {
  int64_t dense[max_dims];
  if (!strides) contiguous_strides(sizes, dense);
  AtenTensorOpaque* handle;
  if (aoti_torch_empty_strided(sizes.rank, sizes.items, strides ? strides : dense, facts(dtype).code, device.type,
                               device.index, &handle)) {
    refuse_allocation(name, sizes, dtype, device);
  }
  Tensor tensor(handle);
  tensor.inspect(name, true);
  if (!device.is_cuda()) prepare_pages(tensor.data, tensor.numel * item_bytes(dtype));
  return tensor;
}

bool Tensor::inspect(const char* name, bool writable) {
  bool defined = false;
  if (handle_) check(aoti_torch_is_defined(handle_, &defined), "inspect a tensor");
  if (!defined) return false;
  int64_t *size_items, *stride_items, offset, storage_bytes;
  int32_t code;
  if (aoti_torch_get_dim(handle_, &sizes.rank) || aoti_torch_get_sizes(handle_, &size_items) ||
      aoti_torch_get_strides(handle_, &stride_items) || aoti_torch_get_dtype(handle_, &code) ||
      aoti_torch_get_device_type(handle_, &device.type) || aoti_torch_get_device_index(handle_, &device.index) ||
      aoti_torch_get_storage_offset(handle_, &offset) || aoti_torch_get_storage_size(handle_, &storage_bytes)) {
    fail({name, " must be an ordinary strided tensor."});
  }
  if (sizes.rank > max_dims) fail({name, " has ", sizes.rank, " dimensions; the limit is ", max_dims, "."});
  sizes.items = size_items;
  strides = stride_items;
  dtype = dtype_of(code);
  uint64_t count = 1;
  for (int64_t axis = 0; axis < sizes.rank; ++axis) count *= sizes[axis];
  numel = count;
  data = nullptr;
  if (numel == 0 || dtype == unsupported) return true;
  const bool fits = offset + span() <= storage_bytes / item_bytes(dtype);
  void* address = nullptr;
  if (!fits ||
      (writable ? torch_get_mutable_data_ptr(handle_, &address)
                : torch_get_const_data_ptr(handle_, const_cast<const void**>(&address))) ||
      !address) {
    fail({name, " has shape ", sizes, ", but its storage was freed or is too small. Restore it before the call."});
  }
  data = static_cast<char*>(address);
  return true;
}

uint64_t Tensor::release() {
  AtenTensorOpaque* handle = handle_;
  if (!handle) check(aoti_torch_new_uninitialized_tensor(&handle), "make an undefined tensor");
  handle_ = nullptr;
  return reinterpret_cast<uint64_t>(handle);
}

bool Tensor::is_contiguous() const {
  int64_t step = 1;
  for (int64_t axis = sizes.rank - 1; axis >= 0 && numel; --axis) {
    if (sizes[axis] != 1 && strides[axis] != step) return false;
    step *= sizes[axis];
  }
  return true;
}

int64_t Tensor::span() const {
  if (numel == 0) return 0;
  int64_t last = 0;
  for (int64_t axis = 0; axis < sizes.rank; ++axis) last += (sizes[axis] - 1) * strides[axis];
  return last + 1;
}

void Tensor::copy_from(const Tensor& source) {
  count_traffic(numel * (item_bytes(dtype) + item_bytes(source.dtype)));
  check(aoti_torch_copy_(handle_, source.handle_, 0), "copy a tensor");
}

// The value travels as a kernel's argument. A copy would wait for the GPU, which a graph cannot capture.
void Tensor::fill_from(const Tensor& number) {
  const auto share = [](const Tensor& tensor) {
    AtenTensorOpaque* handle;
    check(aoti_torch_new_tensor_handle(tensor.handle_, &handle), "share a tensor");
    return Tensor(handle);
  };
  Tensor target = share(*this), value = share(number);
  uint64_t stack[] = {target.release(), value.release()};
  check(torch_call_dispatcher("aten::fill_", "Tensor", stack, torch_version), "fill a tensor");
  const Tensor returned(reinterpret_cast<AtenTensorOpaque*>(stack[0]));
}

Tensor Tensor::reinterpret(Sizes new_sizes, const int64_t* new_strides, int64_t offset) const {
  AtenTensorOpaque* handle;
  check(aoti_torch__reinterpret_tensor(handle_, new_sizes.rank, new_sizes.items, new_strides, offset, &handle),
        "reshape a tensor");
  Tensor tensor(handle);
  tensor.inspect("a result", true);
  return tensor;
}

}  // namespace ow::runtime
