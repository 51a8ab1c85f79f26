// One call of an operator: its unboxed arguments, its device, and the services that compiled code asks for.
#pragma once

#include <opwright/module.h>

#include "tensor.h"

namespace ow::runtime {

using abi::Target;

// The compiled functions of one operator or derivative. They arrive one by one, as they are built.
struct Operator {
  struct Variant {
    const abi::Entry* entry;
    const Variant* older;
  };

  const abi::Signature* signature = nullptr;
  const Variant* variants[3][dtype_count + 1] = {};  // by target and dtype. Only a loop operator uses the older ones
};

// Settings for the calls that one thread makes.
struct Mode {
  bool emulate = false;
  int64_t schedule = 0;
  int32_t fill = -1;  // if not negative, kernels write between guard zones, into memory filled with this byte
};
Mode& mode();
inline thread_local abi::Counter counter{};

inline void count_traffic(int64_t bytes) {
  if (counter.report) counter.report(join({"{\"bytes\": ", bytes, "}"}).c_str());
}

// A fixed amount of stack space of which only the part in use is constructed.
template <class T, int N>
class Stack {
 public:
  Stack() {}
  Stack(const Stack&) = delete;
  ~Stack() {
    while (size_) items_[--size_].~T();
  }
  T& push() { return *new (items_ + size_++) T; }
  T& operator[](int i) { return items_[i]; }
  const T& operator[](int i) const { return items_[i]; }

 private:
  union {
    T items_[N];
  };
  int size_ = 0;
};

// Items on the heap. <vector> would add to the build time of the runtime.
template <class T>
class Array {
 public:
  Array() = default;
  Array(const Array&) = delete;
  ~Array() { delete[] items_; }
  void resize(int64_t size) { items_ = new T[size_ = size]; }  // once
  int64_t size() const { return size_; }
  T* data() const { return items_; }
  T& operator[](int64_t i) const { return items_[i]; }

 private:
  T* items_ = nullptr;
  int64_t size_ = 0;
};

constexpr int max_arguments = abi::max_operands + 20;

class Call {
 public:
  enum Ownership { owned, borrowed };  // a borrowed tensor that is optional comes with no box around it

  // It may take ownership of the boxed arguments, so it must not fail.
  Call(const Operator& op, const uint64_t* stack, Ownership ownership = owned) noexcept;
  ~Call();

  // Leaves the results in `tensors` and `lists`.
  void run();

  Target target() const { return device.is_cuda() ? Target::cuda : settings.emulate ? Target::emulated : Target::cpu; }

  // The compiled function for this device and dtype. Python builds a missing one when it sees the message.
  const abi::Entry& entry(DType dtype) const;
  const Operator::Variant* variants(DType dtype) const;  // the newest, or null
  [[noreturn]] void ask_for_code(DType dtype, const char* detail = "") const;

  // Memory that a kernel writes; see Mode::fill.
  Tensor allocate(const char* name, Sizes sizes, DType dtype);
  Tensor allocate_scratch(Sizes sizes, int64_t item_bytes);
  void* scratch(Sizes sizes, int64_t item_bytes);  // lives as long as the call
  void check_guards() const;

  static inline thread_local Call* active = nullptr;  // the call that this thread works for

  const Operator& op;
  const abi::Signature& signature;
  const Mode settings;
  Device device{};
  Stack<Tensor, max_arguments> tensors;    // by position: parameters, then results; empty where there is none
  abi::Argument arguments[max_arguments];  // likewise
  int64_t kept[max_arguments];             // what truncate() said of each result, or -1
  Array<Array<Tensor>> lists;              // by position, if the operator takes any
  int64_t length = -1;                     // of each list
  int64_t signals_seen = -1;               // once it watches for Ctrl-C

  // Calls visit(tensor, parameter, position) for each tensor argument. The position is -1 outside a list.
  template <class Visit>
  void each_input(Visit visit) {
    for (int32_t i = 0; i < signature.parameters.size; ++i) {
      const abi::Parameter& parameter = signature.parameters[i];
      if (parameter.kind == abi::Kind::tensor) visit(tensors[i], parameter, -1);
      for (int64_t j = 0; parameter.kind == abi::Kind::list && j < lists[i].size(); ++j)
        visit(lists[i][j], parameter, j);
    }
  }

  uint64_t release_result(int32_t result);

 private:
  void begin();  // checks each argument by itself, and makes the tensors' device current
  void check_lengths();
  void find_device();

  struct Block;
  void keep(const char* name, Tensor tensor, int64_t guard_bytes);

  Block* blocks_ = nullptr;
  DeviceGuardOpaque* guard_ = nullptr;
  Call* outer_;
};

// As in "x", or "x[3]" for an item of a list.
std::string name_of(const abi::Parameter& parameter, int64_t position);

struct Retry {};  // see abi::Host::retry

extern const abi::Host host;
// These three are members of it.
void poll_interrupts();
void* spill(void* table, void* first, uint64_t lanes, int32_t item_bytes);
void settle(void* table, bool adds_back) noexcept;

void stop_watching_interrupts() noexcept;
void fill_with_zeros(const Tensor& tensor);

void parallel_for(int64_t count, int64_t grain, void (*body)(int64_t, int64_t, void*), void* state);

template <class Body>
void parallel_for(int64_t count, int64_t grain, Body body) {
  const auto range = [](int64_t begin, int64_t end, void* state) { (*static_cast<Body*>(state))(begin, end); };
  parallel_for(count, grain, range, &body);
}

// Each leaves its results in call.tensors.
void run_elementwise(Call& call);
void run_kernel(Call& call);
void run_loop(Call& call);

// The body of a boxed kernel: reads arguments from `arguments`, and writes the first `count` results to `results`.
void run(const Operator& op, const uint64_t* arguments, uint64_t* results, int32_t count);

const Operator& find_operator(int64_t handle);  // one that opwright_create made

// Adds a module's functions for one derivative to an operator. Returns how many there were.
int32_t attach(Operator& op, abi::Open* open, const char* key);

}  // namespace ow::runtime
