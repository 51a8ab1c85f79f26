// What Python calls. Shipped wheels carry this runtime, so these functions keep their meaning in every release.
#include "call.h"

using namespace ow::runtime;

namespace {

constexpr int64_t max_operators = 1 << 20;
Operator* operators[max_operators];
int64_t operator_count = 0;

// torch gives a boxed kernel no context, so the first argument says which operator this is.
void boxed(uint64_t* stack, uint64_t argument_count, uint64_t result_count) {
  const Operator* op = stack[0] < uint64_t(max_operators) ? operators[stack[0]] : nullptr;
  if (!op || !op->signature || argument_count != uint64_t(op->signature->parameters.size) + 1 ||
      result_count != uint64_t(op->signature->results.size)) {
    fail({"this operator is private to opwright. Call the one that was declared."});
  }
  run(*op, stack + 1, stack, int32_t(result_count));
}

}  // namespace

const Operator& ow::runtime::find_operator(int64_t handle) { return *operators[handle]; }

// Gives the operator `name`, defined in namespace `library`, its CPU and CUDA kernels. Returns its handle, or -1.
OW_EXPORT int64_t opwright_create(const char* library, const char* name) {
  const int64_t handle = __atomic_fetch_add(&operator_count, 1, __ATOMIC_RELAXED);
  if (handle >= max_operators) return -1;
  operators[handle] = new Operator;
  for (const char* key : {"CPU", "CUDA"}) {
    TorchLibraryOpaque* registration;  // never deleted, since that would unregister the kernel
    if (aoti_torch_library_init_impl(library, key, "opwright", 0, &registration) ||
        torch_library_impl(registration, name, boxed, torch_version)) {
      return -1;
    }
  }
  return handle;
}

OW_EXPORT int32_t opwright_attach(int64_t handle, ow::abi::Open* open, const char* key) {
  return attach(*operators[handle], open, key);
}

OW_EXPORT void opwright_set_mode(int32_t emulate, int64_t schedule, int32_t fill) {
  mode() = {emulate != 0, schedule, fill};
}

OW_EXPORT void opwright_set_counter(void (*report)(const char*), int64_t sample) { counter = {report, sample}; }
