// The circular functions and their inverses, without branches.
#pragma once

#include <opwright/math/coefficients.h>

namespace ow::math {

// An angle in quarter turns: a whole number, of which only the low two bits count, and a rest of at most 5/8.
struct Angle {
  uint32_t quarters;
  double rest;

  OW_INLINE float sine_after(uint32_t more_quarters) const {
    const uint32_t n = quarters + more_quarters;
    const float t = float(rest), z = t * t, sine = mad(t, sin_quarter(z), t), cosine = mad(z, cos_quarter(z), 1.0f);
    return from_bits(bits(blend(-(n & 1), cosine, sine)) ^ (n >> 1 << 31));
  }
};

OW_INLINE double two_over_pi_term(double a, int term) {
  const double small = select(a < 0x1p50, two_over_pi[0][term], two_over_pi[1][term]);
  const double large = select(a < 0x1p102, two_over_pi[2][term], two_over_pi[3][term]);
  return select(a < 0x1p76, small, large);
}

// Right for every float, however large: the product with the leading term, less its integer part, is exact.
OW_INLINE Angle reduce_angle(float angle) {
  const double x = angle, high = two_over_pi_term(abs(x), 0), low = two_over_pi_term(abs(x), 1);
  const double shifted = mad(x, high, rounder<double>), whole = shifted - rounder<double>;
  const double head = upper_half(high);
  const double fraction = has_fma ? mad(x, high, -whole) : (x * head - whole) + x * (high - head);
  return {uint32_t(bits(shifted)), mad(x, low, fraction)};
}

// Below this, sin(x) and tan(x) round to x.
constexpr float tiny_angle = 0x1p-13f;

OW_MATH float sin(float x) { return select(abs(x) < tiny_angle, x, reduce_angle(x).sine_after(0)); }
OW_MATH float cos(float x) { return reduce_angle(x).sine_after(1); }

OW_MATH float tan(float x) {
  const Angle angle = reduce_angle(x);
  const double z = angle.rest * angle.rest;
  const float above = float(angle.rest * tan_quarter(z)), below = float(1 - z);
  const Mask<float> odd = -(angle.quarters & 1);
  return select(abs(x) < tiny_angle, x, blend(odd, -below, above) / blend(odd, above, below));
}

// asin(a) for a <= 1/2, and acos(a) / 2 above that.
template <class S>
OW_INLINE S folded_asin(S a) {
  const S z = select(a > S(0.5), mad(a, S(-0.5), S(0.5)), a * a), s = select(a > S(0.5), sqrt(z), a);
  return mad(s * z, asin_tail(z), s);
}

template <class S>
OW_MATH S asin(S x) {
  const S angle = folded_asin(abs(x));
  return copysign(select(abs(x) > S(0.5), mad(angle, S(-2), S(pi / 2)), angle), x);
}

template <class S>
OW_MATH S acos(S x) {
  const S angle = copysign(folded_asin(abs(x)), x);
  return select(abs(x) > S(0.5), mad(angle, S(2), select(x < 0, S(pi), S(0))), S(pi / 2) - angle);
}

// The angle of the point (x, y) in the first quadrant.
template <class S>
OW_INLINE S first_quadrant(S y, S x) {
  const bool steep = y > x;
  const S t = select(steep, x, y) / select(steep, y, x), z = t * t, angle = mad(t * z, atan_tail(z), t);
  return select(steep, S(pi / 2) - angle, angle);
}

template <class S>
OW_MATH S atan(S x) {
  return copysign(first_quadrant(abs(x), S(1)), x);
}

template <class S>
OW_MATH S atan2(S y, S x) {
  // Equal sizes include 0 / 0 and infinity / infinity.
  const S angle = select(abs(y) == abs(x), blend(equal(y, S(0)), S(0), S(pi / 4)), first_quadrant(abs(y), abs(x)));
  return copysign(blend(less(copysign(S(1), x), S(0)), S(pi) - angle, angle), y);
}

OW_MATH float hypot(float x, float y) {
  const float length = float(sqrt(mad(double(x), double(x), double(y) * double(y))));
  return blend(equal(abs(x), float(infinity)) | equal(abs(y), float(infinity)), float(infinity), length);
}

}  // namespace ow::math
