// log and the functions that are built on it, without branches.
#pragma once

#include <opwright/math/exponential.h>
#include <opwright/math/rounding.h>

namespace ow::math {

// The number 2^exponent (1 + rest), where 1 + rest is within a factor sqrt(2) of 1.
template <class S>
struct Factored {
  S exponent, rest;
};

// For a positive normal x: the exponent of its Factored form, in the position of the exponent field.
template <class S>
OW_INLINE Bits<S> exponent_field(S x) {
  return (bits(x) - bits(S(0.70710678118654752440))) & -exponent_unit<S>;
}

OW_INLINE float exponent_of(uint32_t field) { return float(int32_t(field) >> 23); }
// Before AVX-512, no instruction converts a vector of 64-bit integers.
OW_INLINE double exponent_of(uint64_t field) {
  return from_bits((field >> 52) ^ bits(0x1p52 + 2048)) - (0x1p52 + 2048);
}

template <class S>
OW_INLINE Factored<S> factor(S x) {
  const S lift = select(x < Format<S>::smallest_normal, S(exponent_unit<S>), S(1)), normal = x * lift;
  const Bits<S> field = exponent_field(normal);
  return {exponent_of(field - (bits(lift) - bits(S(1)))), from_bits(bits(normal) - field) - 1};
}

OW_INLINE float log1p_near_zero(float x) { return mad(x * x, log_tail(x), x); }
OW_INLINE double log1p_near_zero(double x) {
  const double s = x / (2 + x), z = s * s;  // log(1 + x) = 2 atanh(s), and 2 s = x - s x
  return mad(s, mad(z + z, atanh_tail(z), -x), x);
}

// `result`, unless x is zero, negative, infinite or NaN. There, log(x).
template <class S>
OW_INLINE S with_log_limits(S x, S result) {
  const S outside = select(x == 0, S(-infinity), S(not_a_number));
  return select(x > 0, select(x == S(infinity), x, result), outside);
}

template <class S>
OW_MATH S log(S x) {
  const Factored<S> f = factor(x);
  return with_log_limits(x, mad(f.exponent, S(ln2), log1p_near_zero(f.rest)));
}

template <class S>
OW_MATH S log2(S x) {
  const Factored<S> f = factor(x);
  return with_log_limits(x, mad(log1p_near_zero(f.rest), S(log2_e), f.exponent));
}

template <class S>
OW_MATH S log10(S x) {
  const Factored<S> f = factor(x);
  return with_log_limits(x, mad(f.exponent, S(0.30102999566398119521), log1p_near_zero(f.rest) * S(log10_e)));
}

template <class S>
OW_MATH S log1p(S x) {
  // The rounded sum only picks the exponent e. The rest is x 2^-e + (2^-e - 1), which loses none of x's digits.
  const S sum = 1 + x;
  const Bits<S> field = exponent_field(sum);
  const S rest = from_bits(bits(x) - field) + mad(from_bits(bits(S(4)) - field), S(0.25), S(-1));
  return with_log_limits(sum, copysign(mad(exponent_of(field), S(ln2), log1p_near_zero(rest)), x));
}

// Past this, 1 vanishes beside x^2, and x^2 may overflow.
constexpr double hyperbolic_limit = 0x1p28;

template <class S>
OW_MATH S asinh(S x) {
  const S a = abs(x), near = a + a * a / (1 + sqrt(mad(a, a, S(1))));
  const Mask<S> far = less(S(hyperbolic_limit), a);
  return copysign(log1p(blend(far, a - 1, near)) + blend(far, S(ln2), S(0)), x);
}

template <class S>
OW_MATH S acosh(S x) {
  const S t = x - 1, near = t + sqrt(mad(t, t, t + t));
  const Mask<S> far = less(S(hyperbolic_limit), x);
  return select(x < 1, S(not_a_number), log1p(blend(far, t, near)) + blend(far, S(ln2), S(0)));
}

template <class S>
OW_MATH S atanh(S x) {
  const S a = abs(x);
  return select(a > 1, S(not_a_number), copysign(S(0.5) * log1p((a + a) / (1 - a)), x));
}

// x^y for x >= 0. The exponent y log2(x) needs more digits than a float has.
OW_INLINE float positive_power(float x, double y) {
  const Factored<float> f = factor(x);
  const double rest = f.rest, s = rest / (2 + rest);
  const double t = y * mad(s, log2_ratio(s * s), double(with_log_limits(x, f.exponent)));
  const float rough = float(t), shifted = rough + Power<float>::offset;
  const float fraction = float((t - double(shifted - Power<float>::offset)) * ln2);
  const float result = Power<float>{shifted, expm1_near_zero(fraction)}.value();
  return select(rough > 160, float(infinity), select(rough < -160, 0.0f, result));
}

OW_MATH float general_pow(float x, float y) {
  const float a = abs(x), half = 0.5f * y;
  const Mask<float> whole = equal(rint(y), y), odd = whole & ~equal(rint(half), half);
  const Mask<float> one = equal(y, 0.0f) | equal(x, 1.0f) | (equal(a, 1.0f) & whole);
  const Mask<float> undefined = less(x, 0.0f) & less(a, float(infinity)) & ~whole;
  // A mask of all ones is a NaN.
  return from_bits(bits(blend(one, 1.0f, positive_power(a, y))) | (bits(x) & odd & sign_bit<float>) | undefined);
}

OW_MATH float cbrt(float x) { return copysign(positive_power(abs(x), 1.0 / 3), x); }

}  // namespace ow::math
