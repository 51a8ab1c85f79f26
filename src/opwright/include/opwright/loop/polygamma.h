// The derivatives of lgamma.
#pragma once

#include <opwright/loop/operations.h>

namespace ow::loop {

// The derivative of cot(pi x) of this order. Each is a polynomial in the cotangent.
OW_HOST_DEVICE inline double cotangent_derivative(double x, int order) {
  constexpr int terms = 24;
  double coefficients[terms + 1] = {0, 1};
  for (int step = 0; step < order; ++step) {
    double lower = 0;
    for (int k = 0; k < terms; ++k) {
      const double own = coefficients[k];
      coefficients[k] = -math::pi * ((k + 1) * coefficients[k + 1] + (k - 1) * lower);
      lower = own;
    }
  }
  const double cotangent = 1 / math::tan(math::pi * (x - math::rint(x)));
  double sum = 0;
  for (int k = terms - 1; k >= 0; --k) sum = sum * cotangent + coefficients[k];
  return sum;
}

// For x that is not negative: a recurrence up to where the asymptotic series is exact.
OW_HOST_DEVICE inline double positive_polygamma(double x, int order) {
  double factorial = 1, sum = 0;
  for (int k = 2; k <= order; ++k) factorial *= k;
  for (; x < 16 + order; ++x) sum += factorial / math::general_pow(x, order + 1.0);
  const double bernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730};
  const double power = 1 / math::general_pow(x, double(order));
  sum += (order ? factorial / order * power : -math::log(x)) + factorial * power / (2 * x);
  double term = factorial * (order + 1) / 2 * power / (x * x);
  for (int k = 1; k <= 6; ++k) {
    sum += bernoulli[k - 1] * term;
    term *= (2.0 * k + order) * (2 * k + order + 1) / ((2 * k + 1) * (2 * k + 2)) / (x * x);
  }
  return order % 2 ? sum : -sum;
}

template <class S>
OW_HOST_DEVICE __attribute__((noinline)) S polygamma(S x, int64_t order) {
  if (!(x < 0)) return S(positive_polygamma(x, int(order)));
  if (x == math::floor(x)) return S(math::not_a_number);
  const double reflected = positive_polygamma(1 - double(x), int(order));
  return S((order % 2 ? -reflected : reflected) - math::pi * cotangent_derivative(x, int(order)));
}

}  // namespace ow::loop
