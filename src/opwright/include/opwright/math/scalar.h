// Every math function, for float and double: inline code that vectorises, or the platform's own.
#pragma once

#include <opwright/math/rounding.h>

#if !defined(__CUDACC__)
#include <opwright/math/angles.h>
#include <opwright/math/logarithm.h>
#include <opwright/math/trigonometric.h>

extern "C" double lgamma_r(double, int*) noexcept;
extern "C" long double lgammal_r(long double, int*) noexcept;
#endif

namespace ow::math {

// clang-format off
#if defined(__CUDACC__)
#define OW_UNARY(name) \
  OW_INLINE float name(float x) { return ::name##f(x); } \
  OW_INLINE double name(double x) { return ::name(x); }
#define OW_BINARY(name, function) \
  OW_INLINE float name(float x, float y) { return ::function##f(x, y); } \
  OW_INLINE double name(double x, double y) { return ::function(x, y); }
OW_UNARY(exp) OW_UNARY(exp2) OW_UNARY(expm1) OW_UNARY(log) OW_UNARY(log2) OW_UNARY(log10) OW_UNARY(log1p)
OW_UNARY(sin) OW_UNARY(cos) OW_UNARY(tan) OW_UNARY(asin) OW_UNARY(acos) OW_UNARY(atan) OW_UNARY(cbrt)
OW_UNARY(sinh) OW_UNARY(cosh) OW_UNARY(tanh) OW_UNARY(asinh) OW_UNARY(acosh) OW_UNARY(atanh)
OW_UNARY(erf) OW_UNARY(erfc) OW_UNARY(lgamma) OW_UNARY(tgamma)
OW_BINARY(general_pow, pow) OW_BINARY(atan2, atan2) OW_BINARY(hypot, hypot)
OW_BINARY(fmod, fmod) OW_BINARY(remainder, remainder)
#undef OW_UNARY
#undef OW_BINARY
    // clang-format on

    OW_INLINE float ldexp(float x, int n) {
  return ::ldexpf(x, n);
}
OW_INLINE double ldexp(double x, int n) { return ::ldexp(x, n); }

template <class S>
OW_INLINE S sigmoid(S x) {
  const S small = exp(-abs(x));
  return select(x < 0, small, S(1)) / (1 + small);
}
#else
OW_INLINE double sin(double x) { return __builtin_sin(x); }
OW_INLINE double cos(double x) { return __builtin_cos(x); }
OW_INLINE double tan(double x) { return __builtin_tan(x); }
OW_INLINE double cbrt(double x) { return __builtin_cbrt(x); }
OW_INLINE double general_pow(double x, double y) { return __builtin_pow(x, y); }
OW_INLINE double hypot(double x, double y) { return __builtin_hypot(x, y); }

template <class S>
OW_INLINE S fmod(S x, S y) {
  return S(__builtin_fmod(x, y));
}
template <class S>
OW_INLINE S remainder(S x, S y) {
  return S(__builtin_remainder(x, y));
}
template <class S>
OW_INLINE S ldexp(S x, int n) {
  return S(__builtin_ldexp(x, n));
}

// libm's own are off by more than 4 ulp, so these use the next wider type.
template <class S>
OW_INLINE S tgamma(S x) {
  return is_float<S> ? S(__builtin_tgamma(x)) : S(__builtin_tgammal(x));
}
template <class S>
OW_INLINE S lgamma(S x) {
  int sign;  // plain lgamma would write it to a global, from many threads
  return is_float<S> ? S(::lgamma_r(x, &sign)) : S(::lgammal_r(x, &sign));
}
#endif

template <class S>
OW_INLINE S rsqrt(S x) {
  return 1 / sqrt(x);
}

// The exponents that torch.pow treats specially, when they are known at compile time.
template <class S>
OW_INLINE S pow(S x, S y) {
#if !defined(__CUDACC__)  // a GPU can afford to look at run time
  if (__builtin_constant_p(y))
#endif
  {
    if (y == 0) return 1;
    if (y == 1) return x;
    if (y == 2) return x * x;
    if (y == 3) return x * x * x;
    if (y == 4) return (x * x) * (x * x);
    if (y == -1) return 1 / x;
    if (y == -2) return 1 / x / x;
    if (y == S(0.5)) return sqrt(x);
    if (y == S(-0.5)) return rsqrt(x);
  }
  return general_pow(x, y);
}

// min, max and clamp pass a NaN on, as torch does; fmin and fmax skip it, as C does.
template <class S>
OW_INLINE S max(S x, S y) {
  return blend(equal(y, y), at_least(x, y), y);
}
template <class S>
OW_INLINE S min(S x, S y) {
  return blend(equal(y, y), at_most(x, y), y);
}
template <class S>
OW_INLINE S clamp(S x, S low, S high) {
  return min(max(x, low), high);
}
template <class S>
OW_INLINE S fmax(S x, S y) {
  return blend(at_or_above(x, y) | ~equal(y, y), x, y);
}
template <class S>
OW_INLINE S fmin(S x, S y) {
  return blend(at_or_above(y, x) | ~equal(y, y), x, y);
}
template <class S>
OW_INLINE S fdim(S x, S y) {
  return select(x <= y, S(0), x - y);
}

template <class S>
OW_INLINE bool isnan(S x) {
  return x != x;
}
template <class S>
OW_INLINE bool isinf(S x) {
  return abs(x) == S(infinity);
}
template <class S>
OW_INLINE bool isfinite(S x) {
  return abs(x) < S(infinity);
}
template <class S>
OW_INLINE bool signbit(S x) {
  return copysign(S(1), x) < 0;
}

template <class S>
OW_INLINE S with_derivative(S value, S) {
  return value;
}

// A number without its derivatives: as the same type, and as a float or double.
template <class S>
OW_INLINE S detach(S x) {
  return x;
}
OW_INLINE float plain(float x) { return x; }
OW_INLINE double plain(double x) { return x; }

}  // namespace ow::math
