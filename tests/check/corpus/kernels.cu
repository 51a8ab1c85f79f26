#include <opwright/kernel.h>

constexpr int threads = 32;

template <class T>
__global__ void row_sum_kernel(ow::In<T, 2> x, bool fixed, ow::Out<T, 1> out) {
  __shared__ ow::acc_t<T> partial[threads];
  ow::acc_t<T> sum = 0;
  for (int64_t i = threadIdx.x; i < x.size(1); i += threads) sum += ow::acc_t<T>(x(blockIdx.x, i));
  partial[threadIdx.x] = sum;
  __syncthreads();
  for (unsigned half = threads / 2; half; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    if (fixed) __syncthreads();
  }
  if (threadIdx.x == 0) out(blockIdx.x) = partial[0];
}

template <class T>
void missing_barrier(ow::In<T, 2> x, bool fixed, ow::Out<T, 1> out) {
  ow::launch(row_sum_kernel<T>, {x.size(0), threads}, x, fixed, out);
}

template <class T>
__global__ void twice_kernel(ow::In<T, 1> x, ow::Out<T, 1> out) {
  const int64_t i = int64_t(blockIdx.x) * threads + threadIdx.x;
  if (i < x.size(0)) out(i) = 2 * ow::acc_t<T>(x(i));
}

template <class T>
void grid_rounded_down(ow::In<T, 1> x, bool fixed, ow::Out<T, 1> out) {
  ow::launch(twice_kernel<T>, {(x.size(0) + fixed * (threads - 1)) / threads, threads}, x, out);
}
