#include <opwright/kernel.h>

using ow::acc_t;
using ow::In;
using ow::Out;

// Parameters come first, then results, then saves.
template <class T>
void rms_norm_cpu(In<T, 2> x, In<acc_t<T>, 1> weight, double eps, Out<T, 2> out, Out<acc_t<T>, 1> rstd) {
  const int64_t width = x.size(1);
  ow::parallel_for(x.size(0), [&](int64_t row) {
    const T* in = x.data() + row * width;
    acc_t<T> squares = 0;
#pragma omp simd reduction(+ : squares)  // allows the sum to be reordered, and so vectorised
    for (int64_t i = 0; i < width; ++i) squares += in[i] * in[i];
    const acc_t<T> scale = rstd(row) = 1 / sqrt(double(squares) / width + eps);
    for (int64_t i = 0; i < width; ++i) out(row, i) = in[i] * scale * weight(i);
  });
}

template <class T>
void rms_norm_backward_cpu(In<T, 2> grad, In<T, 2> x, In<acc_t<T>, 1> weight, In<acc_t<T>, 1> rstd, Out<T, 2> grad_x,
                           Out<acc_t<T>, 1> grad_weight) {
  // Each block of rows adds up its own share of grad_weight, so the result is the same for any number of threads.
  const int64_t rows = x.size(0), width = x.size(1), block = 64, blocks = (rows + block - 1) / block;
  const auto shares = ow::scratch<acc_t<T>>(blocks, width);
  shares.fill(0);
  ow::parallel_for(blocks, [&](int64_t b) {
    for (int64_t row = b * block; row < rows && row < (b + 1) * block; ++row) {
      const T *g = grad.data() + row * width, *in = x.data() + row * width;
      const acc_t<T>* w = weight.data();
      acc_t<T> dot = 0;
#pragma omp simd reduction(+ : dot)
      for (int64_t i = 0; i < width; ++i) dot += g[i] * w[i] * in[i];
      const acc_t<T> scale = rstd(row), pull = dot * scale * scale / width;
      for (int64_t i = 0; i < width; ++i) grad_x(row, i) = (g[i] * w[i] - in[i] * pull) * scale;
      for (int64_t i = 0; i < width; ++i) shares(b, i) += g[i] * in[i] * scale;
    }
  });
  grad_weight.fill(0);
  for (int64_t b = 0; b < blocks; ++b) {
    for (int64_t i = 0; i < width; ++i) grad_weight(i) += shares(b, i);
  }
}
