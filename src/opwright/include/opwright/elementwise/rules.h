// The derivative of each math function. Where a function has a kink or a pole, the rule gives what torch's does.
#pragma once

#include <opwright/elementwise/dual.h>

namespace ow::math {

#define OW_NUMBER Dual<V, careful, I...>
#define OW_RULE                              \
  template <class V, bool careful, int... I> \
  OW_INLINE OW_NUMBER
#define OW_DUAL const OW_NUMBER&

// The slope is an expression in the argument x and the result y.
#define OW_SMOOTH(name, slope)         \
  OW_RULE name(OW_DUAL a) {            \
    const V &x = a.value, y = name(x); \
    return a.chain(y, slope);          \
  }
// One that can underflow to zero.
#define OW_VANISHING(name, slope)         \
  OW_RULE name(OW_DUAL a) {               \
    const V &x = a.value, y = name(x);    \
    OW_NUMBER result = a.chain(y, slope); \
    result.note_underflow(x);             \
    return result;                        \
  }
// The slope of a root is finite in truth where its argument is zero by underflow, but unknown. It is taken for zero.
#define OW_ROOT(name, slope)                            \
  OW_RULE name(OW_DUAL a) {                             \
    const V &x = a.value, y = name(x);                  \
    if constexpr (careful) {                            \
      if (a.underflowed & is_zero(x)) return a.flat(y); \
    }                                                   \
    return a.chain(y, slope);                           \
  }
// The same as OW_SMOOTH, with a further argument, if any, that says how to reduce the angle.
#define OW_CIRCULAR(name, slope)                           \
  template <class V, bool careful, int... I, class... Way> \
  OW_INLINE OW_NUMBER name(OW_DUAL a, Way... way) {        \
    const V& x = a.value;                                  \
    return a.chain(name(x, way...), slope);                \
  }
#define OW_FLAT(name) \
  OW_RULE name(OW_DUAL a) { return a.flat(name(a.value)); }

// Needed only as the slope of lgamma. Its own derivatives come from running it on dual numbers.
template <class V>
OW_HOST_DEVICE V digamma(const V& argument) {
  const auto at = plain(argument);
  if (at == 0) return V(-1) / argument;
  V x = argument, sum(0);
  if (at < 0) {
    if (at == floor(at)) return argument * V(not_a_number);
    sum = -V(pi) / tan(V(pi) * (x - V(rint(at))));
    x = V(1) - x;
  }
  for (; plain(x) < 16; x = x + V(1)) sum = sum - V(1) / x;
  const V z = V(1) / (x * x);
  const double bernoulli[] = {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12};
  V series(0);
  for (double term : bernoulli) series = (series + V(term)) * z;
  return sum + log(x) - V(0.5) / x - series;
}

// Zero for zero and for NaN, as in torch.sign.
template <class S>
OW_INLINE S sign(S x) {
  return blend(less(S(0), abs(x)), copysign(S(1), x), S(0));
}

// clang-format off
OW_VANISHING(exp, y)
OW_VANISHING(exp2, y * V(ln2))
OW_SMOOTH(expm1, exp(x))
OW_SMOOTH(log, V(1) / x)
OW_SMOOTH(log2, V(log2_e) / x)
OW_SMOOTH(log10, V(log10_e) / x)
OW_SMOOTH(log1p, V(1) / (V(1) + x))
OW_ROOT(sqrt, V(0.5) / y)
OW_SMOOTH(rsqrt, V(-0.5) * y * y * y)
OW_ROOT(cbrt, V(1.0 / 3) / (y * y))
OW_CIRCULAR(sin, cos(x, way...))
OW_CIRCULAR(cos, -sin(x, way...))
OW_SMOOTH(tan, V(1) + y * y)
OW_SMOOTH(asin, rsqrt((V(1) - x) * (V(1) + x)))
OW_SMOOTH(acos, -rsqrt((V(1) - x) * (V(1) + x)))
OW_SMOOTH(atan, V(1) / (V(1) + x * x))
OW_SMOOTH(sinh, cosh(x))
OW_SMOOTH(cosh, sinh(x))
OW_SMOOTH(tanh, V(1) - y * y)
OW_SMOOTH(asinh, rsqrt(x * x + V(1)))
OW_SMOOTH(acosh, rsqrt((x - V(1)) * (x + V(1)) + V(0)))
OW_SMOOTH(atanh, V(1) / ((V(1) - x) * (V(1) + x)))
OW_VANISHING(sigmoid, y * (V(1) - y))
OW_SMOOTH(erf, V(1.12837916709551257390) * exp(-(x * x)))
OW_VANISHING(erfc, V(-1.12837916709551257390) * exp(-(x * x)))
OW_SMOOTH(lgamma, digamma(x))
OW_SMOOTH(tgamma, y * digamma(x))
OW_SMOOTH(abs, V(sign(plain(x))))
OW_FLAT(floor) OW_FLAT(ceil) OW_FLAT(trunc) OW_FLAT(round) OW_FLAT(rint) OW_FLAT(detach)

OW_RULE ldexp(OW_DUAL x, int n) { return x.chain(ldexp(x.value, n), ldexp(V(1), n)).note_underflow(x); }
// clang-format on

OW_RULE pow(OW_DUAL a, OW_DUAL b) {
  using S = Plain<V>;
  const V &x = a.value, &y = b.value, result = pow(x, y);
  if constexpr (careful) {
    if (a.underflowed & is_zero(x) & less(plain(y), S(1))) return a.flat(result).plus(b.flat(result));
  }
  OW_NUMBER power =
      a.chain(result, product<careful>(y, pow(x, y - V(1))), ~is_zero(y))
          .plus(b.chain(result, product<careful>(result, log(x)), ~(is_zero(x) & at_or_above(plain(y), S(0)))));
  power.note_underflow(x);
  return power;
}

template <bool careful, class V>
OW_INLINE V hypot_slope(const V& side, const V& length) {
  if constexpr (careful) {
    if (is_infinite(side)) return V(sign(plain(side)));
  }
  return blend(is_zero(length), V(0), side / length);
}

OW_RULE hypot(OW_DUAL a, OW_DUAL b) {
  const V length = hypot(a.value, b.value);
  return a.chain(length, hypot_slope<careful>(a.value, length))
      .plus(b.chain(length, hypot_slope<careful>(b.value, length)));
}

OW_RULE atan2(OW_DUAL a, OW_DUAL b) {
  const V &y = a.value, &x = b.value, angle = atan2(y, x), square = x * x + y * y;
  const V scale = blend(is_zero(square), V(0), V(1) / square);
  return a.chain(angle, product<careful>(x, scale)).plus(b.chain(angle, product<careful>(-y, scale)));
}

OW_RULE fma(OW_DUAL a, OW_DUAL b, OW_DUAL c) {
  OW_NUMBER result = a.times(b, fma(a.value, b.value, c.value)).plus(c);
  if constexpr (careful) result.underflowed |= (a * b).underflowed;
  return result;
}

// Both are x - n y, for a whole n that is recovered from the result.
#define OW_REMAINDER(name)                                                                              \
  OW_RULE name(OW_DUAL a, OW_DUAL b) {                                                                  \
    const V result = name(a.value, b.value);                                                            \
    return a.chain(result, V(1)).plus(b.chain(result, V(rint((plain(result) - plain(a)) / plain(b))))); \
  }
OW_REMAINDER(fmod)
OW_REMAINDER(remainder)

OW_RULE with_derivative(OW_DUAL a, OW_DUAL surrogate) {
  OW_NUMBER result = surrogate;
  result.value = with_derivative(a.value, surrogate.value);
  return result;
}

OW_RULE copysign(OW_DUAL a, OW_DUAL b) {
  const V result = copysign(a.value, b.value);
  const Plain<V> one = 1, flip = copysign(one, plain(a)) * copysign(one, plain(b));
  return a.chain(result, V(flip), ~equal(plain(a), Plain<V>(0))).plus(b.flat(result));
}

// Two tensors split a tie, as in torch.maximum. Against a constant, the tensor keeps it, as in torch.clamp_min.
// Each of a and b has a score, and the higher one wins.
OW_RULE extremum(const V& result, OW_DUAL a, OW_DUAL b, Plain<V> a_score, Plain<V> b_score) {
  const auto tensors = a.from_tensor & b.from_tensor;
  const V share = V(blend(tensors & equal(a_score, b_score), Plain<V>(0.5), Plain<V>(1)));
  return a.chain(result, share, blend(tensors, ~less(a_score, b_score), at_or_above(a_score, b_score)))
      .plus(b.chain(result, share, blend(tensors, ~less(b_score, a_score), at_or_above(b_score, a_score))));
}

OW_RULE max(OW_DUAL a, OW_DUAL b) { return extremum(max(a.value, b.value), a, b, plain(a), plain(b)); }
OW_RULE min(OW_DUAL a, OW_DUAL b) { return extremum(min(a.value, b.value), a, b, plain(b), plain(a)); }
OW_RULE fmax(OW_DUAL a, OW_DUAL b) { return blend(at_or_above(plain(a), plain(b)) | ~equal(plain(b), plain(b)), a, b); }
OW_RULE fmin(OW_DUAL a, OW_DUAL b) { return blend(at_or_above(plain(b), plain(a)) | ~equal(plain(b), plain(b)), a, b); }

OW_RULE fdim(OW_DUAL a, OW_DUAL b) {
  return (a - b).chain(fdim(a.value, b.value), V(1), ~at_or_above(plain(b), plain(a)));
}

OW_RULE clamp(OW_DUAL a, OW_DUAL lower, OW_DUAL upper) {
  const V result = clamp(a.value, lower.value, upper.value);
  const Plain<V> x = plain(a), low = plain(lower), high = plain(upper);
  return a.chain(result, V(1), at_or_above(x, low) & at_or_above(high, x))
      .plus(lower.chain(result, V(1), less(x, low) & less(low, high)))
      .plus(upper.chain(result, V(1), less(high, x) | less(high, low)));
}

#undef OW_RULE
#undef OW_DUAL
#undef OW_SMOOTH
#undef OW_VANISHING
#undef OW_ROOT
#undef OW_NUMBER
#undef OW_CIRCULAR
#undef OW_FLAT
#undef OW_REMAINDER

}  // namespace ow::math
