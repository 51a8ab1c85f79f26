// The inverse circular functions and hypot, without branches.
#pragma once

#include <opwright/math/coefficients.h>

namespace ow::math {

// asin(a) for a <= 1/2, and acos(a) / 2 above that.
template <class S>
OW_INLINE S folded_asin(S a) {
  const S z = blend(less(S(0.5), a), mad(a, S(-0.5), S(0.5)), a * a), s = blend(less(S(0.5), a), sqrt(z), a);
  return mad(s * z, asin_tail(z), s);
}

template <class S>
OW_MATH S asin(S x) {
  const S angle = folded_asin(abs(x));
  return copysign(blend(less(S(0.5), abs(x)), mad(angle, S(-2), S(pi / 2)), angle), x);
}

template <class S>
OW_MATH S acos(S x) {
  const S angle = copysign(folded_asin(abs(x)), x);
  return blend(less(S(0.5), abs(x)), mad(angle, S(2), select(x < 0, S(pi), S(0))), S(pi / 2) - angle);
}

// The angle of the point (x, y) in the first quadrant.
template <class S>
OW_INLINE S first_quadrant(S y, S x) {
  const Mask<S> steep = less(x, y);
  const S t = blend(steep, x, y) / blend(steep, y, x), z = t * t, angle = mad(t * z, atan_tail(z), t);
  return blend(steep, S(pi / 2) - angle, angle);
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
