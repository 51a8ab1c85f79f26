// Rounding to whole numbers.
#pragma once

#include <opwright/math/bits.h>

namespace ow::math {

// Baseline x86-64 has no instruction for these, and g++ 12 does not use AVX-512's.
#if defined(__x86_64__) && !defined(__CUDACC__) && \
    (!defined(__SSE4_1__) || (defined(__AVX512F__) && !defined(__clang__)))
template <class S>
OW_INLINE S rint(S x) {
  constexpr S whole = S(exponent_unit<S>);
  return select(abs(x) < whole, copysign(abs(x) + whole - whole, x), x);
}

template <class S>
OW_INLINE S floor(S x) {
  const S nearest = rint(x);
  return select(nearest > x, nearest - 1, nearest);
}

template <class S>
OW_INLINE S ceil(S x) {
  return -floor(-x);
}

template <class S>
OW_INLINE S trunc(S x) {
  return copysign(floor(abs(x)), x);
}
#else
OW_INLINE float rint(float x) { return __builtin_rintf(x); }
OW_INLINE double rint(double x) { return __builtin_rint(x); }
OW_INLINE float floor(float x) { return __builtin_floorf(x); }
OW_INLINE double floor(double x) { return __builtin_floor(x); }
OW_INLINE float ceil(float x) { return __builtin_ceilf(x); }
OW_INLINE double ceil(double x) { return __builtin_ceil(x); }
OW_INLINE float trunc(float x) { return __builtin_truncf(x); }
OW_INLINE double trunc(double x) { return __builtin_trunc(x); }
#endif

// Halves go away from zero. Adding exactly one half would also round up the number just below it.
template <class S>
OW_INLINE S round(S x) {
  return trunc(x + copysign(S(0.5) - S(0.25) / S(exponent_unit<S>), x));
}

}  // namespace ow::math
