#include "shapes.h"

#include <string.h>

namespace ow::runtime {
namespace {

using abi::Axis;

int32_t group_position(const abi::Parameter& tensor) {
  for (int32_t axis = 0; axis < tensor.shape.size; ++axis) {
    if (tensor.shape[axis].kind == Axis::group) return axis;
  }
  return -1;
}

abi::Size product(Sizes sizes) {
  abi::Size count = 1;
  for (int64_t axis = 0; axis < sizes.rank; ++axis) count = count * sizes[axis];
  return count;
}

}  // namespace

Binding::Binding(Call& call) : call_(call) {
  const abi::Signature& signature = call.signature;
  for (int32_t i = 0; i < signature.parameters.size; ++i) {
    const abi::Parameter& parameter = signature.parameters[i];
    if (parameter.kind != abi::Kind::tensor && parameter.kind != abi::Kind::list) continue;
    const Tensor& tensor = call.tensors[i];
    const bool grouped = group_position(parameter) >= 0;
    const int32_t fixed = parameter.shape.size - grouped;
    if (tensor && (grouped ? tensor.sizes.rank < fixed : tensor.sizes.rank != fixed)) {
      refuse(parameter, {", so ", grouped ? "at least " : "", fixed, fixed == 1 ? " dimension" : " dimensions",
                         "; got ", tensor.sizes});
    }
    for (int32_t axis = 0; axis < parameter.shape.size; ++axis) {
      call.arguments[i].sizes[axis] = tensor ? product(part(i, axis)).value : 0;
    }
  }
  for (const abi::Step& step : signature.steps) {
    if (call.tensors[step.parameter]) match(step);
  }
}

// The sizes that one word of the pattern stands for.
Sizes Binding::part(int32_t parameter, int32_t axis) const {
  const abi::Parameter& declared = call_.signature.parameters[parameter];
  const Sizes sizes = call_.tensors[parameter].sizes;
  const int32_t position = group_position(declared);
  const int64_t extra = sizes.rank - declared.shape.size;
  return {sizes.items + axis + (axis > position ? extra : 0), axis == position ? extra + 1 : 1};
}

void Binding::match(const abi::Step& step) {
  const abi::Parameter& tensor = call_.signature.parameters[step.parameter];
  const Axis& axis = tensor.shape[step.axis];
  const Sizes actual = part(step.parameter, step.axis);
  const int32_t symbol = step.symbol;
  bool fits;
  if (axis.kind == Axis::group) {
    if (states_[symbol] == unbound) {
      states_[symbol] = group;
      groups_[symbol] = actual;
      values_[symbol] = product(actual);
    }
    fits = groups_[symbol].rank == actual.rank;
    for (int64_t i = 0; fits && i < actual.rank; ++i) fits = groups_[symbol][i] == actual[i];
  } else if (symbol >= 0 && states_[symbol] == unbound) {
    // The expression is linear in the symbol, so two values of it give the solution.
    values_[symbol] = 0;
    const int64_t offset = evaluate(tensor, axis);
    values_[symbol] = 1;
    const abi::Size slope = abi::Size(evaluate(tensor, axis)) - offset, rest = abi::Size(actual[0]) - offset;
    if (slope.value == 0)
      refuse(tensor, {", but ", axis.text, " does not determine ", call_.signature.symbols[symbol]});
    values_[symbol] = rest / slope;
    fits = values_[symbol].valid && values_[symbol].value >= 0 && (rest % slope).value == 0;
    if (fits) states_[symbol] = size;
  } else {
    fits = evaluate(tensor, axis) == actual[0];
  }
  if (!fits) refuse(tensor, {"; got ", call_.tensors[step.parameter].sizes});
}

int64_t Binding::evaluate(const abi::Parameter& tensor, const Axis& axis) const {
  const abi::Size value = axis.size(values_, call_.arguments);
  if (!value.valid) refuse(tensor, {", but ", axis.text, " overflows or divides by zero"});
  return value.value;
}

Sizes Binding::result_shape(int32_t result, int64_t* sizes) {
  return shape_of(call_.signature.results[result], sizes,
                  call_.arguments[call_.signature.parameters.size + result].sizes);
}

Sizes Binding::shape_of(const abi::Parameter& tensor, int64_t* sizes, int64_t* view) const {
  int64_t rank = 0;
  abi::Size count = 1;
  for (const Axis& axis : tensor.shape) {
    const int64_t value = axis.kind == Axis::group ? values_[axis.symbol].value : evaluate(tensor, axis);
    if (view) *view++ = value;
    if (value < 0) refuse(tensor, {", but ", axis.text, " comes to ", value});
    const Sizes part = axis.kind == Axis::group ? groups_[axis.symbol] : Sizes{&value, 1};
    if (rank + part.rank > max_dims) refuse(tensor, {", which is more than ", max_dims, " dimensions"});
    for (int64_t i = 0; i < part.rank; ++i) {
      sizes[rank++] = part[i];
      count = count * (part[i] ? part[i] : 1);
    }
  }
  if (!count.valid) refuse(tensor, {", but its number of elements overflows"});
  return {sizes, rank};
}

void Binding::refuse(const abi::Parameter& tensor, std::initializer_list<Piece> problem) const {
  std::string pattern, bound;
  for (const Axis& axis : tensor.shape) pattern += join({pattern.empty() ? "" : ", ", axis.text});
  for (int32_t i = 0; i < call_.signature.symbols.size; ++i) {
    const char* name = call_.signature.symbols[i];
    if (states_[i] == unbound || strchr(name, '.')) continue;  // anonymous axes have a dot
    bound += join({bound.empty() ? " with " : ", ", name, "=",
                   states_[i] == group ? Piece(groups_[i]) : Piece(values_[i].value)});
  }
  fail({tensor.name, " must have shape (", pattern, tensor.shape.size == 1 ? ",)" : ")", bound, join(problem), "."});
}

}  // namespace ow::runtime
