// What compiled code may ask of the runtime while a call is in progress.
#include <dlfcn.h>
#include <string.h>

#include <exception>

#include "call.h"

namespace ow::runtime {
namespace {

thread_local std::exception_ptr held;

Call& current() {
  if (!Call::active) fail({"opwright was called from a thread that it did not start. Use ow::parallel_for."});
  return *Call::active;
}

void truncate_result(int32_t index, int64_t count) {
  Call& call = current();
  const int32_t result = index - call.signature.parameters.size;
  for (int32_t axis = 0; result >= 0 && axis < call.signature.results[result].shape.size; ++axis) {
    const abi::Axis& declared = call.signature.results[result].shape[axis];
    if (declared.kind != abi::Axis::bounded) continue;
    const int64_t bound = call.arguments[index].sizes[axis];
    if (count < 0 || count > bound) {
      fail({"truncate(", count, ") is outside ", declared.text, ", whose bound is ", bound, "."});
    }
    call.kept[index] = count;
    return;
  }
  fail({"truncate() needs a result that is declared with a bound, such as \"k<=n\"."});
}

void* current_stream() {
  const Device device = current().device;
  if (!device.is_cuda()) return nullptr;
  static GetStream* const get = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<GetStream*>(dlsym(library ? library : RTLD_DEFAULT, "aoti_torch_get_current_cuda_stream"));
  }();
  if (!get) fail({"this build of torch does not offer its CUDA stream."});
  void* stream;
  check(get(device.index, &stream), "give its current CUDA stream");
  return stream;
}

}  // namespace

const abi::Host host = {
    parallel_for,
    [](const int64_t* sizes, int32_t rank, int64_t bytes) { return current().scratch({sizes, rank}, bytes); },
    truncate_result,
    [](const char* message) { fail({message}); },
    current_stream,
    [] { return current().settings.schedule; },
    []() noexcept { held = std::current_exception(); },
    [] {
      std::exception_ptr error;
      error.swap(held);
      std::rethrow_exception(error);
    },
    [](const int64_t* sizes, int32_t rank, int64_t bytes, void** owner) -> void* {
      Tensor* const tensor = new Tensor(current().allocate_scratch({sizes, rank}, bytes));
      *owner = tensor;
      return tensor->data;
    },
    [](void* owner) noexcept { delete static_cast<Tensor*>(owner); },
    [] { throw Retry(); },
    poll_interrupts,
    spill,
    settle,
    []() -> const abi::Counter* { return counter.report ? &counter : nullptr; },
};

void fill_with_zeros(const Tensor& tensor) {
  count_traffic(tensor.numel * item_bytes(tensor.dtype));
  if (tensor.device.is_cuda()) return check(aoti_torch_zero_(tensor.handle()), "fill a tensor with zeros");
  parallel_for(tensor.numel * item_bytes(tensor.dtype), 1 << 18,
               [&](int64_t begin, int64_t end) { memset(tensor.data + begin, 0, end - begin); });
}

void parallel_for(int64_t count, int64_t grain, void (*body)(int64_t, int64_t, void*), void* state) {
  if (count <= 0) return;
  if (count <= grain || count == 1) return body(0, count, state);
  struct Job {
    void (*body)(int64_t, int64_t, void*);
    void* state;
    Call* call;
    bool failed;
    std::exception_ptr error;
  } job{body, state, Call::active, false, nullptr};
  // torch_parallel_for would swallow an exception, so the first one is carried round it.
  const auto range = [](int64_t begin, int64_t end, void* shared) {
    Job& job = *static_cast<Job*>(shared);
    Call* const outer = Call::active;
    Call::active = job.call;
    try {
      job.body(begin, end, job.state);
    } catch (...) {
      if (!__atomic_exchange_n(&job.failed, true, __ATOMIC_RELAXED)) job.error = std::current_exception();
    }
    Call::active = outer;
  };
  check(torch_parallel_for(0, count, grain < 1 ? 1 : grain, range, &job), "run a parallel loop");
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace ow::runtime
