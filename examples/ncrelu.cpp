#include <opwright/kernel.h>

// "n c *rest" arrives with three axes, since a *group is flattened. Views are contiguous.
template <class T>
void ncrelu_cpu(ow::In<T, 3> x, ow::Out<T, 3> out) {
  const int64_t size = x.size(1) * x.size(2);
  ow::parallel_for(x.size(0), [&](int64_t n) {
    const T* in = x.data() + n * size;
    T* positive = out.data() + 2 * n * size;
    T* negative = positive + size;
    for (int64_t i = 0; i < size; ++i) {
      const ow::acc_t<T> value = in[i];
      positive[i] = value < 0 ? 0 : value;  // written so that NaN passes through
      negative[i] = value > 0 ? 0 : value;
    }
  });
}

// At 0 both halves pass their gradient, as clamp does in torch 2.13. (From 2.14 neither does.)
template <class T>
void ncrelu_backward_cpu(ow::In<T, 3> grad, ow::In<T, 3> x, ow::Out<T, 3> out) {
  const int64_t size = x.size(1) * x.size(2);
  ow::parallel_for(x.size(0), [&](int64_t n) {
    const T* in = x.data() + n * size;
    const T* both = grad.data() + 2 * n * size;
    T* result = out.data() + n * size;
    for (int64_t i = 0; i < size; ++i) {
      const ow::acc_t<T> value = in[i], positive = both[i], negative = both[size + i];
      result[i] = (value >= 0 ? positive : 0) + (value <= 0 ? negative : 0);
    }
  });
}
