// Uses every math function, and both kinds of derivative, in device code.
#include <opwright/elementwise.h>

struct Everything {
  static constexpr int inputs = 2, outputs = 1;

  template <class T>
  static OW_INLINE void apply(const T* in, T* out, const ow::abi::Scalar* scalars, uint64_t) {
    const T x = in[0], y = in[1];
    T r = exp(x) + exp2(x) + expm1(x) + log(x) + log2(x) + log10(x) + log1p(x) + sqrt(x) + rsqrt(x) + cbrt(x);
    r += sin(x) + cos(x) + tan(x) + asin(x) + acos(x) + atan(x) + sinh(x) + cosh(x) + tanh(x) + asinh(x) + acosh(x);
    r += atanh(x) + sigmoid(x) + erf(x) + erfc(x) + lgamma(x) + tgamma(x) + abs(x) + floor(x) + ceil(x) + trunc(x);
    r += round(x) + rint(x) + detach(x) + pow(x, y) + hypot(x, y) + atan2(x, y) + fmod(x, y) + remainder(x, y);
    r += copysign(x, y) + min(x, y) + max(x, 0) + fmin(x, y) + fmax(x, y) + fdim(x, y) + fma(x, y, 1) + ldexp(x, 2);
    r += clamp(x, 0, 1) + isnan(x) + isinf(x) + isfinite(x) + signbit(x) + (x > 0 ? x : 0);
    *out = r * sqrt(2 / M_PI) * abs(-0.5) * min(scalars[0].integer, 3) * sigmoid(0.5) * clamp(1, 2, 3) * rsqrt(2.0);
  }
};

struct Product {
  static constexpr int inputs = 3, outputs = 2;

  template <class T>
  static OW_INLINE void apply(const T* in, T* out, const ow::abi::Scalar*, uint64_t) {
    ow::store(out, ow::Results<T, 2>{in[0] * in[1] * in[2], 1});
  }
};

__global__ void kernel(float* floats, double* doubles, const ow::abi::Scalar* scalars, uint64_t present) {
  ow::evaluate<ow::Vjp<Everything>>(floats, floats + 32, scalars, present);
  ow::evaluate<ow::Jvp<Everything>>(doubles, doubles + 32, scalars, present);
  ow::evaluate<ow::Vjp<ow::Jvp<ow::Vjp<Product>>>>(floats, floats + 64, scalars, present);
}
