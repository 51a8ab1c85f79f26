// Matches the tensors of a call to the declared shapes. The twin of declare/binding.py.
#pragma once

#include "call.h"

namespace ow::runtime {

class Binding {
 public:
  // Checks every input, and gives its view its sizes.
  explicit Binding(Call& call);

  // Writes a result's sizes to `sizes`, and those of its view to the call. A bounded axis has its bound.
  Sizes result_shape(int32_t result, int64_t* sizes);
  Sizes shape_of(const abi::Parameter& tensor, int64_t* sizes, int64_t* view = nullptr) const;

  int64_t symbol(int32_t index) const { return states_[index] == unbound ? 0 : values_[index].value; }

  static constexpr int max_symbols = 256;

 private:
  Sizes part(int32_t parameter, int32_t axis) const;
  void match(const abi::Step& step);
  int64_t evaluate(const abi::Parameter& tensor, const abi::Axis& axis) const;
  [[noreturn]] void refuse(const abi::Parameter& tensor, std::initializer_list<Piece> problem) const;

  Call& call_;
  union {
    abi::Size values_[max_symbols];  // a group's value is its number of elements
  };
  Sizes groups_[max_symbols];
  enum State : char { unbound, size, group } states_[max_symbols] = {};
};

}  // namespace ow::runtime
