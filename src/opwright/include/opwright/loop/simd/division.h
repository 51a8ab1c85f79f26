// Division of vectors of integers. No processor has an instruction for it, so the usual numbers go through doubles.
#pragma once

#include <opwright/loop/simd/convert.h>

namespace ow::loop {

template <int N>
__attribute__((noinline, cold)) void divide_items(Items<int64_t, N>& a, const Items<int64_t, N>& b,
                                                  int64_t (*function)(int64_t, int64_t)) {
  for (int lane = 0; lane < N; ++lane) a.items[lane] = function(a[lane], b[lane]);
}

// The kinds of division agree where a >= 0 and b > 0. `function` gives the other lanes their meaning.
template <bool Remainder, int N>
OW_INLINE Vec<int64_t, N> divide(const Vec<int64_t, N>& a, const Vec<int64_t, N>& b,
                                 int64_t (*function)(int64_t, int64_t)) {
  using Integers = Vec<int64_t, N>;
  using Doubles = Vec<double, N>;
  if (__builtin_expect(any(((a | (b - Integers(1))) & Integers(-(int64_t(1) << 50))) != Integers(0)), 0)) {
    Items<int64_t, N> items(a);
    divide_items<N>(items, b, function);
    return items.vector();
  }
  // Beside 2^52, a double holds an integer in its low bits. The estimate of the quotient is right, or one too large.
  const Doubles shift(0x1p52);
  const Doubles x = as<double>(a | as<int64_t>(shift)) - shift, y = as<double>(b | as<int64_t>(shift)) - shift;
  const Doubles estimate = x * (Doubles(1) / y) + shift - shift, rest = x - estimate * y;
  const Mask<N> is_over = rest < Doubles(0);
  const Doubles result = Remainder ? select(is_over, rest + y, rest) : select(is_over, estimate - Doubles(1), estimate);
  return as<int64_t>(result + shift) ^ as<int64_t>(shift);
}

// clang-format off
#define OW_DIVISION(name, remainder) \
  template <int N> \
  OW_INLINE Vec<int64_t, N> name(const Vec<int64_t, N>& a, const Vec<int64_t, N>& b) { \
    return divide<remainder>(a, b, name); \
  }
OW_DIVISION(div, false) OW_DIVISION(udiv, false) OW_DIVISION(floor_div, false)
OW_DIVISION(mod, true) OW_DIVISION(umod, true) OW_DIVISION(floor_mod, true)
#undef OW_DIVISION
// clang-format on

}  // namespace ow::loop
