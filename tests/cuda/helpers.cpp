// Ordinary C++, with no word of CUDA in it: helpers for a body, beside code that only a host can run.
#include <opwright/kernel.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "polynomial.h"

template <class T>
std::pair<T, T> ordered(T a, T b) {
  if (b < a) std::swap(a, b);
  return {a, b};
}

inline float bound(int64_t steps) { return std::clamp(0.5f * steps, std::numeric_limits<float>::lowest(), 9.f); }

struct Shrink {
  template <class T>
  T operator()(T x) const {
    return x / by;
  }
  int by;
};
constexpr Shrink shrink{2};

template <class F, class T>
T twice(F f, T x) {
  return f(f(x));
}

void ordered(ow::Out<float, 1> x) {
  std::vector<float> copy(x.data(), x.data() + x.numel());
  if (copy.empty()) throw std::runtime_error("nothing to sort");
  std::sort(copy.begin(), copy.end());
  ow::parallel_for(x.numel(), [&](int64_t i) { x(i) = std::max(copy[i], bound(i)); });
}
