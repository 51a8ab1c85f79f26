#include <opwright/kernel.h>

using ow::acc_t;
using ow::In;
using ow::Out;

constexpr int threads = 256, warps = threads / 32;

// Gives every thread of the block the sum of their values.
template <class A>
__device__ A block_sum(A value) {
  __shared__ A sums[warps];
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(0xffffffff, value, step);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
  __syncthreads();
  A total = 0;
  for (int warp = 0; warp < warps; ++warp) total += sums[warp];
  __syncthreads();  // the next call must not overwrite sums while a slow thread still reads them
  return total;
}

// One block for each row.
template <class T>
__global__ void rms_norm_kernel(In<T, 2> x, In<acc_t<T>, 1> weight, acc_t<T> eps, Out<T, 2> out,
                                Out<acc_t<T>, 1> rstd) {
  const int64_t row = blockIdx.x, width = x.size(1);
  acc_t<T> squares = 0;
  for (int64_t i = threadIdx.x; i < width; i += threads) squares += x(row, i) * x(row, i);
  const acc_t<T> scale = rsqrt(block_sum(squares) / width + eps);
  if (threadIdx.x == 0) rstd(row) = scale;
  for (int64_t i = threadIdx.x; i < width; i += threads) out(row, i) = x(row, i) * scale * weight(i);
}

template <class T>
void rms_norm_cuda(In<T, 2> x, In<acc_t<T>, 1> weight, double eps, Out<T, 2> out, Out<acc_t<T>, 1> rstd) {
  ow::launch(rms_norm_kernel<T>, {x.size(0), threads}, x, weight, eps, out, rstd);
}

// Each block takes several rows, and adds up its own share of grad_weight. With no atomics, results repeat exactly.
template <class T>
__global__ void rms_norm_backward_kernel(In<T, 2> grad, In<T, 2> x, In<acc_t<T>, 1> weight, In<acc_t<T>, 1> rstd,
                                         Out<T, 2> grad_x, Out<acc_t<T>, 2> shares) {
  const int64_t width = x.size(1);
  for (int64_t row = blockIdx.x; row < x.size(0); row += gridDim.x) {
    acc_t<T> dot = 0;
    for (int64_t i = threadIdx.x; i < width; i += threads) dot += grad(row, i) * weight(i) * x(row, i);
    const acc_t<T> scale = rstd(row), pull = block_sum(dot) * scale * scale / width;
    for (int64_t i = threadIdx.x; i < width; i += threads) {
      const acc_t<T> incoming = grad(row, i), value = x(row, i);
      grad_x(row, i) = (incoming * weight(i) - value * pull) * scale;
      shares(blockIdx.x, i) += incoming * value * scale;
    }
  }
}

template <class A>
__global__ void sum_rows_kernel(Out<A, 2> shares, Out<A, 1> total) {
  const int64_t i = int64_t(blockIdx.x) * threads + threadIdx.x;
  if (i >= total.size(0)) return;
  double sum = 0;  // hundreds of additions in a row would wear down a float
  for (int64_t row = 0; row < shares.size(0); ++row) sum += shares(row, i);
  total(i) = sum;
}

template <class T>
void rms_norm_backward_cuda(In<T, 2> grad, In<T, 2> x, In<acc_t<T>, 1> weight, In<acc_t<T>, 1> rstd, Out<T, 2> grad_x,
                            Out<acc_t<T>, 1> grad_weight) {
  const int64_t width = x.size(1), blocks = x.size(0) < 512 ? x.size(0) : 512;
  const auto shares = ow::scratch<acc_t<T>>(blocks, width);
  shares.fill(0);
  ow::launch(rms_norm_backward_kernel<T>, {blocks, threads}, grad, x, weight, rstd, grad_x, shares);
  ow::launch(sum_rows_kernel<acc_t<T>>, {(width + threads - 1) / threads, threads}, shares, grad_weight);
}
