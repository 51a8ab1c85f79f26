// A call of a general kernel: checks, copies and allocation around the author's function.
#include "call.h"
#include "overlap.h"
#include "shapes.h"

namespace ow::runtime {
namespace {

using abi::Parameter;

DType resolve(const Parameter& tensor, DType generic) {
  return tensor.dtype == DType::generic       ? generic
         : tensor.dtype == DType::accumulator ? accumulator(generic)
                                              : tensor.dtype;
}

void check_allowed(const abi::Signature& signature, const char* name, DType dtype) {
  for (DType allowed : signature.dtypes) {
    if (allowed == dtype) return;
  }
  std::string names;
  for (DType allowed : signature.dtypes) names += join({names.empty() ? "" : " or ", dtype_name(allowed)});
  fail({name, " must have dtype ", names, "; got ", dtype_name(dtype), ". Convert it with .to()."});
}

// Checks every input's dtype. Returns T, or DType::generic if there is none.
DType check_dtypes(const Call& call) {
  const auto& parameters = call.signature.parameters;
  DType generic = DType::generic;
  const char* first = nullptr;
  for (int32_t i = 0; i < parameters.size; ++i) {
    const Tensor& tensor = call.tensors[i];
    if (!tensor || parameters[i].dtype != DType::generic) continue;
    if (!first) {
      check_allowed(call.signature, first = parameters[i].name, generic = tensor.dtype);
    } else if (tensor.dtype != generic) {
      fail({parameters[i].name, " must have the dtype of ", first, ", ", dtype_name(generic), "; got ",
            dtype_name(tensor.dtype), ". Convert it with .to()."});
    }
  }
  for (int32_t i = 0; i < parameters.size; ++i) {
    const Tensor& tensor = call.tensors[i];
    if (!tensor) continue;
    const DType expected = resolve(parameters[i], generic);
    const bool cast = parameters[i].dtype == DType::accumulator && !(parameters[i].flags & abi::mutated) &&
                      is_float(tensor.dtype) && is_float(expected);
    if (tensor.dtype != expected && !cast) {
      fail({parameters[i].name, " must have dtype ", dtype_name(expected), "; got ", dtype_name(tensor.dtype),
            ". Convert it with .to()."});
    }
  }
  return generic;
}

void check_mutation(const Call& call) {
  const auto& parameters = call.signature.parameters;
  for (int32_t i = 0; i < parameters.size; ++i) {
    if (!(parameters[i].flags & abi::mutated) || !call.tensors[i]) continue;
    if (overlaps_itself(call.tensors[i])) {
      fail({parameters[i].name, " is mutated, but its elements overlap in memory. Pass a .clone()."});
    }
    for (int32_t j = 0; j < parameters.size; ++j) {
      if (j != i && call.tensors[j] && overlap(call.tensors[i], call.tensors[j])) {
        fail({parameters[i].name, " is mutated, but overlaps ", parameters[j].name, " in memory. Pass a .clone()."});
      }
    }
  }
}

void describe(abi::Argument& argument, int32_t index, const char* name, const Tensor& tensor) {
  argument.text = name;
  argument.given = bool(tensor);
  argument.data = tensor ? tensor.data : nullptr;
  argument.index = index;
}

const abi::Axis* bounded_axis(const Parameter& result) {
  for (const abi::Axis& axis : result.shape) {
    if (axis.kind == abi::Axis::bounded) return &axis;
  }
  return nullptr;
}

// What the kernel made the bounded size, through any of the results that share it.
int64_t kept_size(const Call& call, const abi::Axis& bounded) {
  int64_t kept = -1;
  for (int32_t i = 0; i < call.signature.results.size; ++i) {
    const abi::Axis* axis = bounded_axis(call.signature.results[i]);
    const int64_t said = call.kept[call.signature.parameters.size + i];
    if (!axis || axis->symbol != bounded.symbol || said < 0) continue;
    if (kept >= 0 && said != kept) fail({"the kernel truncated ", bounded.text, " to both ", kept, " and ", said, "."});
    kept = said;
  }
  if (kept < 0) fail({"the kernel must call truncate(count) on the result whose size is ", bounded.text, "."});
  return kept;
}

// Gives a result its final size, and memory of its own: autograd treats a view differently.
void finish(Call& call, int32_t result) {
  const Parameter& declared = call.signature.results[result];
  Tensor& tensor = call.tensors[call.signature.parameters.size + result];
  const abi::Axis* bounded = bounded_axis(declared);
  if (!bounded && call.settings.fill < 0) return;
  int64_t sizes[max_dims];
  for (int64_t axis = 0; axis < tensor.sizes.rank; ++axis) sizes[axis] = tensor.sizes[axis];
  if (bounded) {
    int64_t position = bounded - declared.shape.begin();
    for (const abi::Axis* axis = declared.shape.begin(); axis != bounded; ++axis) {
      if (axis->kind == abi::Axis::group) position += tensor.sizes.rank - declared.shape.size;
    }
    sizes[position] = kept_size(call, *bounded);
  }
  Tensor exact = Tensor::empty(declared.name, {sizes, tensor.sizes.rank}, tensor.dtype, call.device);
  exact.copy_from(tensor.reinterpret(exact.sizes, tensor.strides, 0));
  tensor = static_cast<Tensor&&>(exact);
}

}  // namespace

void run_kernel(Call& call) {
  const auto& parameters = call.signature.parameters;
  const auto& results = call.signature.results;
  Binding binding(call);
  const DType generic = check_dtypes(call);
  check_mutation(call);
  const abi::Entry& entry = call.entry(generic);

  for (int32_t i = 0; i < results.size; ++i) {
    const int32_t index = parameters.size + i;
    int64_t sizes[max_dims];
    call.tensors[index] = call.allocate(results[i].name, binding.result_shape(i, sizes), resolve(results[i], generic));
    call.kept[index] = -1;
    describe(call.arguments[index], index, results[i].name, call.tensors[index]);
  }

  Stack<Tensor, max_arguments> copies;
  for (int32_t i = 0; i < parameters.size; ++i) {
    Tensor &copy = copies.push(), &tensor = call.tensors[i];
    if (parameters[i].kind != abi::Kind::tensor) continue;
    const DType dtype = resolve(parameters[i], generic);
    const bool guarded = call.settings.fill >= 0 && parameters[i].flags & abi::mutated;
    if (tensor && (!tensor.is_contiguous() || uintptr_t(tensor.data) % 16 || tensor.dtype != dtype || guarded)) {
      copy = call.allocate(parameters[i].name, tensor.sizes, dtype);
      copy.copy_from(tensor);
    }
    describe(call.arguments[i], i, parameters[i].name, copy ? copy : tensor);
  }

  entry.kernel(call.arguments);

  call.check_guards();
  for (int32_t i = 0; i < parameters.size; ++i) {
    if (copies[i] && parameters[i].flags & abi::mutated) call.tensors[i].copy_from(copies[i]);
  }
  for (int32_t i = 0; i < results.size; ++i) finish(call, i);
}

}  // namespace ow::runtime
