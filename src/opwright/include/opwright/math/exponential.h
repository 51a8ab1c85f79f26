// exp and the functions that are built on it, for float and double, without branches.
#pragma once

#include <opwright/math/coefficients.h>

namespace ow::math {

// log(2) in two parts, the first short enough that its product with any exponent is exact.
template <class S>
constexpr S ln2_high = is_float<S> ? 0x1.62e4p-1 : 0x1.62e42feep-1;
template <class S>
constexpr S ln2_low = is_float<S> ? 0x1.7f7d1cf79abcap-20 : 0x1.a39ef35793c76p-33;

// Past these, exp(x) is zero or infinite with room to spare; and exp(-x) vanishes beside 1.
template <class S>
constexpr S exp_limit = is_float<S> ? 110 : 760;
template <class S>
constexpr S saturation = is_float<S> ? 20 : 40;

// The number 2^n (1 + rest). n may reach well past the format's exponents.
template <class S>
struct Power {
  static constexpr S offset = rounder<S> + 2 * Format<S>::bias;
  S shifted;  // n + offset
  S rest;

  // 2^(n + extra), which must be a normal number.
  OW_INLINE S scale(int extra = 0) const {
    return from_bits((bits(shifted) + Bits<S>(extra - Format<S>::bias)) << Format<S>::fraction);
  }

  // x 2^(n + extra), in two steps, so that it overflows and underflows as the exact product would.
  OW_INLINE S scaled(S x, int extra = 0) const {
    const Bits<S> twice_biased = bits(shifted) + Bits<S>(extra);
    const Bits<S> first = twice_biased >> 1 << Format<S>::fraction;
    return x * from_bits(first) * from_bits((twice_biased << Format<S>::fraction) - first);
  }

  OW_INLINE S value() const { return scaled(1 + rest); }
  OW_INLINE S minus_one() const { return mad(scale(), rest, scale() - 1); }
};

template <class S>
OW_INLINE S expm1_near_zero(S x) {
  return mad(x * x, exp_tail(x), x);
}

// exp(x + low), for |x| <= exp_limit and a small `low`.
template <class S>
OW_INLINE Power<S> split_exp(S x, S low = S(-0.0)) {
  const S shifted = mad(x, S(log2_e), Power<S>::offset), n = shifted - Power<S>::offset;
  return {shifted, expm1_near_zero(mad(n, -ln2_low<S>, mad(n, -ln2_high<S>, x)) + low)};
}

// The same with one term of log(2). Its error grows with |x|, so this is for functions that level off meanwhile.
template <class S>
OW_INLINE Power<S> split_exp_roughly(S x) {
  const S shifted = mad(x, S(log2_e), Power<S>::offset);
  return {shifted, expm1_near_zero(mad(shifted - Power<S>::offset, S(-ln2), x))};
}

template <class S>
OW_MATH S exp(S x) {
  return split_exp(at_most(at_least(x, -exp_limit<S>), exp_limit<S>)).value();
}

template <class S>
OW_MATH S exp2(S x) {
  constexpr S limit = exp_limit<S> * S(log2_e);
  x = at_most(at_least(x, -limit), limit);
  const S shifted = x + Power<S>::offset;
  return Power<S>{shifted, expm1_near_zero((x - (shifted - Power<S>::offset)) * S(ln2))}.value();
}

template <class S>
OW_MATH S expm1(S x) {
  const Power<S> power = split_exp(at_most(at_least(x, -saturation<S>), exp_limit<S>));
  return copysign(select(x > saturation<S>, power.value(), power.minus_one()), x);
}

template <class S>
OW_MATH S sigmoid(S x) {
  const S small = split_exp(at_least(-abs(x), -exp_limit<S>)).value();
  return select(x < 0, small, S(1)) / (1 + small);
}

template <class S>
OW_MATH S tanh(S x) {
  const S e = split_exp_roughly(at_most(2 * abs(x), saturation<S>)).minus_one();
  return copysign(e / (e + 2), x);
}

template <class S>
OW_MATH S sinh(S x) {
  const Power<S> power = split_exp(at_most(abs(x), exp_limit<S>));
  const S e = power.minus_one();
  return copysign(select(abs(x) > saturation<S>, power.scaled(1 + power.rest, -1), S(0.5) * (e + e / (e + 1))), x);
}

template <class S>
OW_MATH S cosh(S x) {
  const Power<S> power = split_exp(at_most(abs(x), exp_limit<S>));
  const S half = power.scaled(1 + power.rest, -1);
  return half + S(0.25) / half;
}

template <class S>
OW_MATH S erf(S x) {
  const S a = at_most(abs(x), S(is_float<S> ? 4 : 6));
  return copysign(split_exp_roughly(-mad(a, erf_exponent(a), a)).minus_one(), x);
}

template <class S>
OW_MATH S erfc(S x) {
  const S a = at_most(abs(x), S(is_float<S> ? 10.25 : 27.5));
  // exp magnifies the rounding error of a^2, so that error is passed along.
  const S head = has_fma ? a : upper_half(a), square = head * head;
  const Power<S> gauss = split_exp(-square, has_fma ? mad(-a, a, square) : (head - a) * (head + a));
  const S q = a / (a + 2);
  const double u = double(q) * erfc_factor(q), rest = gauss.rest, v = mad(u, rest, u + rest), twice = 2 * a;
  // Both ways give (1 + v) / (1 + 2 a). The first rounds less where that is near 1.
  const Mask<double> small = widen(less(a, S(0.45)));
  const S tail = gauss.scaled(S((v + blend(small, -twice, 1.0)) / (1 + twice) + blend(small, 1.0, 0.0)));
  return select(x < 0, 2 - tail, tail);
}

}  // namespace ow::math
