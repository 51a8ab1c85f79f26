// sqrt(2), fmod(n, 0.5) and the like in a body. The standard library's overloads for these are host functions.
#pragma once

#include <opwright/config.h>

namespace ow::promotions {

// clang-format off
#define OW_FROM(name, A) OW_INLINE auto name(A a) { return ::name(double(a)); }
#define OW_UNARY(name) OW_FROM(name, int) OW_FROM(name, unsigned) OW_FROM(name, int64_t) OW_FROM(name, uint64_t)
OW_UNARY(exp) OW_UNARY(exp2) OW_UNARY(expm1) OW_UNARY(log) OW_UNARY(log2) OW_UNARY(log10) OW_UNARY(log1p)
OW_UNARY(sin) OW_UNARY(cos) OW_UNARY(tan) OW_UNARY(asin) OW_UNARY(acos) OW_UNARY(atan) OW_UNARY(sqrt) OW_UNARY(cbrt)
OW_UNARY(sinh) OW_UNARY(cosh) OW_UNARY(tanh) OW_UNARY(asinh) OW_UNARY(acosh) OW_UNARY(atanh)
OW_UNARY(erf) OW_UNARY(erfc) OW_UNARY(lgamma) OW_UNARY(tgamma) OW_UNARY(fabs)
OW_UNARY(floor) OW_UNARY(ceil) OW_UNARY(trunc) OW_UNARY(round) OW_UNARY(rint) OW_UNARY(nearbyint)
#undef OW_UNARY
#undef OW_FROM

#define OW_FROM(name, A, B) OW_INLINE double name(A a, B b) { return ::name(double(a), double(b)); }
#define OW_EITHER_WAY(name, A, B) OW_FROM(name, A, B) OW_FROM(name, B, A)
#define OW_WITH(name, A) OW_FROM(name, A, A) OW_EITHER_WAY(name, A, float) OW_EITHER_WAY(name, A, double)
#define OW_INTEGERS(name) OW_WITH(name, int) OW_WITH(name, int64_t) OW_EITHER_WAY(name, int, int64_t)
#define OW_BINARY(name) OW_INTEGERS(name) OW_EITHER_WAY(name, float, double)
OW_BINARY(hypot) OW_BINARY(atan2) OW_BINARY(fmod) OW_BINARY(remainder) OW_BINARY(fmin) OW_BINARY(fmax) OW_BINARY(fdim)
OW_INTEGERS(copysign)  // CUDA has the rest
#undef OW_BINARY
#undef OW_INTEGERS
#undef OW_WITH
#undef OW_EITHER_WAY
#undef OW_FROM
                                                              // clang-format on

    OW_INLINE double ldexp(int x, int n) {
  return ::ldexp(double(x), n);
}

}  // namespace ow::promotions

using namespace ow::promotions;
