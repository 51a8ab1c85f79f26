// sin, cos and tan for float, without branches.
#pragma once

#include <opwright/math/coefficients.h>

namespace ow::math {

// An angle in quarter turns: a whole number, of which only the low two bits count, and a rest of at most 5/8.
struct Angle {
  uint32_t quarters;
  double rest;
};

OW_INLINE double if_below(float size, float limit, double a, double b) {
#if defined(__AVX__)
  // Against a limit that no float equals, or g++ would compare floats and then spend more on widening the masks.
  return select(double(size) < double(limit) * (1 - 0x1p-53), a, b);
#else
  return blend(widen(less(size, limit)), a, b);
#endif
}

OW_INLINE double two_over_pi_term(float size, int term) {
  const double small = if_below(size, 0x1p50f, two_over_pi[0][term], two_over_pi[1][term]);
  const double large = if_below(size, 0x1p102f, two_over_pi[2][term], two_over_pi[3][term]);
  return if_below(size, 0x1p76f, small, large);
}

// Vector code cannot take a short way for the usual small angles alone, so this is right for every float, however
// large: the product with the leading term, less its integer part, is exact.
OW_INLINE Angle reduce(float angle) {
  const double x = angle, high = two_over_pi_term(abs(angle), 0), low = two_over_pi_term(abs(angle), 1);
  const double shifted = mad(x, high, rounder<double>), whole = shifted - rounder<double>;
  const double head = upper_half(high);
  const double fraction = has_fma ? mad(x, high, -whole) : (x * head - whole) + x * (high - head);
  return {uint32_t(bits(shifted)), mad(x, low, fraction)};
}

OW_INLINE float sine(uint32_t quarters, double rest) {
  const float t = float(rest), z = t * t, odd = mad(t, sin_quarter(z), t), even = mad(z, cos_quarter(z), 1.0f);
  return from_bits(bits(blend(-(quarters & 1), even, odd)) ^ (quarters >> 1 << 31));
}

// Below this, sin(x) and tan(x) round to x.
constexpr float tiny_angle = 0x1p-13f;

OW_MATH float sin(float x) {
  const Angle angle = reduce(x);
  return select(abs(x) < tiny_angle, x, sine(angle.quarters, angle.rest));
}

OW_MATH float cos(float x) {
  const Angle angle = reduce(x);
  return sine(angle.quarters + 1, angle.rest);
}

OW_MATH float tan(float x) {
  const Angle angle = reduce(x);
  const double z = angle.rest * angle.rest;
  const float above = float(angle.rest * tan_quarter(z)), below = float(1 - z);
  const Mask<float> odd = -(angle.quarters & 1);
  return blend(less(abs(x), tiny_angle), x, blend(odd, -below, above) / blend(odd, above, below));
}

}  // namespace ow::math
