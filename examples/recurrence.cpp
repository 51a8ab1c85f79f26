#include <opwright/kernel.h>

using ow::In;
using ow::Out;

// Time is serial, so the threads divide the batch and the width. Calls step(batch, first, count) for each strip.
constexpr int64_t strip = 256;

template <class Step>
void for_each_strip(int64_t batch, int64_t width, Step step) {
  const int64_t strips = (width + strip - 1) / strip;
  ow::parallel_for(batch * strips, [&](int64_t task) {
    const int64_t first = task % strips * strip;
    step(task / strips, first, width - first < strip ? width - first : strip);
  });
}

template <class T>
void recurrence_cpu(In<T, 3> a, In<T, 3> b, Out<T, 3> h) {
  for_each_strip(a.size(0), a.size(2), [&](int64_t n, int64_t first, int64_t count) {
    ow::acc_t<T> state[strip] = {};  // float for the half types, so that rounding does not build up
    for (int64_t t = 0; t < a.size(1); ++t) {
      for (int64_t i = 0; i < count; ++i) {
        state[i] = a(n, t, first + i) * state[i] + b(n, t, first + i);
        h(n, t, first + i) = state[i];
      }
    }
  });
}

template <class T>
void recurrence_backward_cpu(In<T, 3> grad, In<T, 3> a, In<T, 3> h, Out<T, 3> grad_a, Out<T, 3> grad_b) {
  for_each_strip(a.size(0), a.size(2), [&](int64_t n, int64_t first, int64_t count) {
    ow::acc_t<T> later[strip] = {};  // what reaches h[t] through h[t+1]
    for (int64_t t = a.size(1) - 1; t >= 0; --t) {
      const int64_t before = t ? t - 1 : 0;
      for (int64_t i = 0; i < count; ++i) {
        const ow::acc_t<T> total = grad(n, t, first + i) + later[i];
        const ow::acc_t<T> previous = h(n, before, first + i);
        grad_a(n, t, first + i) = total * (t ? previous : 0);
        grad_b(n, t, first + i) = total;
        later[i] = total * a(n, t, first + i);
      }
    }
  });
}
