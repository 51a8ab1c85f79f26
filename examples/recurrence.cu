#include <opwright/kernel.h>

using ow::In;
using ow::Out;

// Time is serial, so each thread follows one series. Neighbouring threads take neighbouring columns.
constexpr int threads = 128;

template <class T>
__global__ void recurrence_kernel(In<T, 3> a, In<T, 3> b, Out<T, 3> h) {
  const int64_t series = int64_t(blockIdx.x) * threads + threadIdx.x, n = series / a.size(2), i = series % a.size(2);
  if (n >= a.size(0)) return;
  ow::acc_t<T> state = 0;
  for (int64_t t = 0; t < a.size(1); ++t) h(n, t, i) = state = a(n, t, i) * state + b(n, t, i);
}

template <class T>
__global__ void recurrence_backward_kernel(In<T, 3> grad, In<T, 3> a, In<T, 3> h, Out<T, 3> grad_a, Out<T, 3> grad_b) {
  const int64_t series = int64_t(blockIdx.x) * threads + threadIdx.x, n = series / a.size(2), i = series % a.size(2);
  if (n >= a.size(0)) return;
  ow::acc_t<T> later = 0;  // what reaches h[t] through h[t+1]
  for (int64_t t = a.size(1) - 1; t >= 0; --t) {
    const ow::acc_t<T> total = grad(n, t, i) + later, previous = t ? ow::acc_t<T>(h(n, t - 1, i)) : 0;
    later = total * a(n, t, i);
    grad_a(n, t, i) = total * previous;
    grad_b(n, t, i) = total;
  }
}

template <class T>
void recurrence_cuda(In<T, 3> a, In<T, 3> b, Out<T, 3> h) {
  ow::launch(recurrence_kernel<T>, {(a.size(0) * a.size(2) + threads - 1) / threads, threads}, a, b, h);
}

template <class T>
void recurrence_backward_cuda(In<T, 3> grad, In<T, 3> a, In<T, 3> h, Out<T, 3> grad_a, Out<T, 3> grad_b) {
  const int64_t blocks = (a.size(0) * a.size(2) + threads - 1) / threads;
  ow::launch(recurrence_backward_kernel<T>, {blocks, threads}, grad, a, h, grad_a, grad_b);
}
