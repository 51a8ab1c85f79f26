#include <opwright/kernel.h>

// A mutated argument arrives as ow::Out, and holds its values.
template <class T, class A = ow::acc_t<T>>
void adam_cpu(ow::Out<T, 1> param, ow::In<T, 1> grad, ow::Out<A, 1> mean, ow::Out<A, 1> variance, int64_t step,
              double lr, double beta1, double beta2, double eps) {
  OW_CHECK(step >= 1, "step counts from 1");
  const A rate = lr / (1 - pow(beta1, step)), correction = 1 / sqrt(1 - pow(beta2, step));
  const A fresh1 = 1 - beta1, fresh2 = 1 - beta2, kept2 = beta2, floor = eps;
  ow::parallel_for(param.size(0), 4096, [=](int64_t i) {
    const A g = grad(i);
    mean(i) += fresh1 * (g - mean(i));
    variance(i) = kept2 * variance(i) + fresh2 * g * g;
    param(i) -= rate * mean(i) / (sqrt(variance(i)) * correction + floor);
  });
}
