// A Python function that runs an operator with no dispatcher in between, for calls that the dispatcher would only pass
// on. It links to nothing of Python or of torch's C++: register/direct.py hands it what it needs, as an Interpreter.
#include <dlfcn.h>
#include <string.h>

#include <stdexcept>

#include "call.h"

namespace ow::runtime {
namespace {

struct Object {  // a PyObject, in a build with the GIL
  intptr_t references;
  const Object* type;
};

// The twin of _Interpreter in register/direct.py.
struct Interpreter {
  // Functions of Python's stable ABI.
  double (*as_double)(Object*);
  long long (*as_long_long)(Object*, int* overflow);
  Object* (*get_attribute)(Object*, Object* name);
  Object* (*new_tuple)(intptr_t);
  int (*set_item)(Object* tuple, intptr_t, Object*);
  Object* (*get_item)(Object* tuple, intptr_t);
  intptr_t (*tuple_size)(Object*);
  int (*is_true)(Object*);
  Object* (*call)(Object* function, Object* arguments, Object* keywords);
  void (*retain)(Object*);
  void (*release)(Object*);
  void (*raise)(Object* type, const char* message);
  void* (*save_thread)();
  void (*restore_thread)(void*);

  Object *none, *yes, *float_type, *int_type, *bool_type, *tensor_type, *parameter_type;
  Object *runtime_error, *memory_error, *requires_grad, *declined, *records;
  // The state that only Python has. See is_unwatched_in_python.
  Object *open_blocks, *traced_tangents, *forward_mode, *level, *profiler, *enabled, *function_modes, *no_arguments;

  Object* (*wrap)(AtenTensorOpaque*);  // moves the tensor into a Python one
  void* c10;                           // the library that has the thread's dispatch keys
  const char* local_keys;              // their symbol
  int64_t handle_offset;               // of the C++ tensor in the Python one
  int64_t keys_offset;                 // of the dispatch keys in its TensorImpl
  uint64_t plain_keys[2];              // the most that a plain tensor has: on the CPU, and on CUDA
  uint64_t needed_keys[2];             // the least
  uint64_t harmless_keys, autocast_keys;
};

Interpreter python;

// Whether no mode, transform, tracer or autocast is on. Each word holds the differences from torch's default.
bool is_unwatched(const abi::Signature& signature) {
  thread_local const uint64_t* const keys = static_cast<const uint64_t*>(dlsym(python.c10, python.local_keys));
  const uint64_t included = keys[0], excluded = keys[1];
  return !(included & ~python.harmless_keys) &&
         (signature.form == abi::Form::elementwise || !(excluded & python.autocast_keys));
}

// Takes the reference to `flag`.
bool is_clear(Object* flag) {
  const bool clear = !python.is_true(flag);
  python.release(flag);
  return clear;
}

bool is_unwatched_in_python() {
  int overflow;
  Object* const level = python.get_attribute(python.forward_mode, python.level);
  const bool no_tangents = python.as_long_long(level, &overflow) < 0 && !python.is_true(python.traced_tangents);
  python.release(level);
  return no_tangents && !python.is_true(python.open_blocks) &&
         is_clear(python.get_attribute(python.profiler, python.enabled)) &&
         is_clear(python.call(python.function_modes, python.no_arguments, nullptr));
}

// Null unless the object is a dense CPU or CUDA tensor that needs nothing of the dispatcher.
AtenTensorOpaque* plain_tensor(Object* object) {
  if (object->type != python.tensor_type && object->type != python.parameter_type) return nullptr;
  char** const handle = reinterpret_cast<char**>(reinterpret_cast<char*>(object) + python.handle_offset);
  const uint64_t keys = *reinterpret_cast<const uint64_t*>(*handle + python.keys_offset);
  for (int device = 0; device < 2; ++device) {
    if (!(keys & ~python.plain_keys[device]) && !(~keys & python.needed_keys[device])) {
      return reinterpret_cast<AtenTensorOpaque*>(handle);
    }
  }
  return nullptr;
}

// Writes the argument as the boxed stack has it, but for a tensor, which is borrowed and never in a box of its own.
bool read(const abi::Parameter& parameter, Object* object, uint64_t& slot) {
  int overflow = 0;
  switch (parameter.kind) {
    case abi::Kind::tensor:
      slot = reinterpret_cast<uint64_t>(plain_tensor(object));
      return slot || (object == python.none && parameter.flags & abi::optional);
    case abi::Kind::real: {
      if (object->type != python.float_type && object->type != python.int_type) return false;
      const double value =
          object->type == python.float_type ? python.as_double(object) : double(python.as_long_long(object, &overflow));
      memcpy(&slot, &value, sizeof slot);
      return !overflow;
    }
    case abi::Kind::integer:
      if (object->type != python.int_type) return false;
      slot = python.as_long_long(object, &overflow);
      return !overflow;
    case abi::Kind::boolean:
      slot = object == python.yes;
      return object->type == python.bool_type;
    default:
      return false;
  }
}

bool wants_gradient(const abi::Signature& signature, Object* const* objects) {
  if (!aoti_torch_grad_mode_is_enabled()) return false;
  for (int32_t i = 0; i < signature.parameters.size; ++i) {
    if (signature.parameters[i].kind != abi::Kind::tensor || objects[i] == python.none) continue;
    Object* const answer = python.get_attribute(objects[i], python.requires_grad);
    python.release(answer);
    if (answer == python.yes) return true;
  }
  return false;
}

Object* shared(Object* object) {
  python.retain(object);
  return object;
}

Object* to_python(const Tensor& tensor) { return tensor ? python.wrap(tensor.handle()) : shared(python.none); }

struct WithoutGil {
  void* const state = python.save_thread();
  ~WithoutGil() { python.restore_thread(state); }
};

Object* run_directly(const Operator& op, const uint64_t* stack) {
  Call call(op, stack, Call::borrowed);
  {
    const WithoutGil released;
    call.run();
  }
  const int32_t first = op.signature->parameters.size, count = op.signature->results.size;
  if (count <= 1) return count ? to_python(call.tensors[first]) : shared(python.none);
  Object* const tuple = python.new_tuple(count);
  for (int32_t i = 0; tuple && i < count; ++i) {
    Object* const item = to_python(call.tensors[first + i]);
    if (!item) return python.release(tuple), nullptr;
    python.set_item(tuple, i, item);
  }
  return tuple;
}

// Gives the results; or `declined`, if the dispatcher has work to do; or `records`, if only autograd has.
Object* call_from_python(Object* handle, Object* const* objects, intptr_t count) {
  int overflow;
  const Operator& op = find_operator(python.as_long_long(handle, &overflow));
  const abi::Signature& signature = *op.signature;
  if (count != signature.parameters.size || !is_unwatched(signature) || !is_unwatched_in_python())
    return shared(python.declined);
  uint64_t stack[max_arguments];
  for (int32_t i = 0; i < count; ++i) {
    if (!read(signature.parameters[i], objects[i], stack[i])) return shared(python.declined);
  }
  if (wants_gradient(signature, objects)) return shared(python.records);
  try {
    try {
      return run_directly(op, stack);
    } catch (...) {
      rethrow_for_torch(signature.name);
    }
  } catch (const std::exception& error) {
    const char* const problem = error.what() + strlen(signature.name) + strlen(": ");
    const auto starts_with = [&](const char* text) { return !strncmp(problem, text, strlen(text)); };
    if (starts_with(not_built) || starts_with(interrupted)) return shared(python.declined);
    python.raise(starts_with(cuda_full) ? python.memory_error : python.runtime_error, error.what());
    return nullptr;
  }
}

struct Method {  // a PyMethodDef
  const char* name;
  void* function;
  int flags;
  const char* doc;
};

}  // namespace

// Returns the PyMethodDef of call_from_python; or null, if `size` is not that of an Interpreter. The last argument is
// 0.
OW_EXPORT const void* opwright_direct(const void* interpreter, int64_t size, int32_t) {
  if (size != sizeof python) return nullptr;
  memcpy(&python, interpreter, sizeof python);
  constexpr int fast_call = 0x80;  // METH_FASTCALL
  static const Method method = {"direct", reinterpret_cast<void*>(call_from_python), fast_call, nullptr};
  return &method;
}

}  // namespace ow::runtime
