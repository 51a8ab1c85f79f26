// Runs a loop body as the plain C++ that it is, one item after another, with the standard library's math.
// Nothing here is shared with generated code, so ow.check can hold that code against it.
#pragma once

#include <opwright/kernel.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <numeric>
#include <tuple>
#include <vector>

namespace ow::serial {

// Each is variadic, so that an author's function of the same name is the better match.
namespace functions {

template <class A, class... Rest>
constexpr auto first(A a, Rest...) {
  return a;
}
template <class... A>
auto detach(A... x) {
  return first(x...);
}
template <class... A>
auto with_derivative(A... x) {
  return first(x...);
}
template <class... A>
auto rsqrt(A... x) {
  return 1 / std::sqrt(x...);
}
template <class... A>
auto sigmoid(A... x) {
  return 1 / (1 + std::exp(-first(x...)));
}
// A literal takes the type of a float beside it, and a NaN is passed on.
template <class... A>
using Common = std::conditional_t<(std::is_same_v<A, float> || ...), float, std::common_type_t<A...>>;
template <class... A>
auto max(A... x) {
  Common<A...> best = first(x...);
  for (Common<A...> each : {Common<A...>(x)...}) best = each > best || each != each ? each : best;
  return best;
}
template <class... A>
auto min(A... x) {
  Common<A...> best = first(x...);
  for (Common<A...> each : {Common<A...>(x)...}) best = each < best || each != each ? each : best;
  return best;
}
template <class... A>
auto clamp(A... arguments) {
  const Common<A...> x[] = {Common<A...>(arguments)...};
  return min(max(x[0], x[1]), x[2]);
}
template <class A>
A max(std::initializer_list<A> x) {
  return std::max(x);
}
template <class A>
A min(std::initializer_list<A> x) {
  return std::min(x);
}
using std::swap;

}  // namespace functions

// The item that is running.
struct Item {
  std::vector<int64_t> counts;
  int64_t number = 0;

  int64_t total() const {
    int64_t product = 1;
    for (int64_t count : counts) product *= std::max<int64_t>(count, 0);
    return product;
  }
  int64_t index(size_t position, int64_t of) const {
    for (size_t i = counts.size() - 1; i > position; --i) of /= counts[i];
    return of % counts[position];
  }
};

// C is the type that the body sees.
template <class C, class View>
struct Input {
  View view;

  explicit operator bool() const { return bool(view); }
  int64_t size(int axis) const { return view.size(axis); }
  template <class... Index>
  C operator()(Index... index) const {
    return C(view(int64_t(index)...));
  }
};

template <class C, class View>
class Result {
 public:
  explicit Result(View view) : view_(view), cells_(view.numel()) {}
  Result(const Result&) = delete;
  ~Result() {
    for (size_t i = 0; i < cells_.size(); ++i) view_.data()[i] = Stored(cells_[i].value);
  }

  int64_t size(int axis) const { return view_.size(axis); }
  template <class... Index>
  C& operator()(Index... index) const {
    return cells_[&view_(int64_t(index)...) - view_.data()].value;
  }

 private:
  using Stored = std::remove_pointer_t<decltype(View().data())>;
  struct Cell {  // a std::vector<bool> gives no references
    C value = 0;
  };

  View view_;
  mutable std::vector<Cell> cells_;
};

}  // namespace ow::serial

using namespace ow::serial::functions;
