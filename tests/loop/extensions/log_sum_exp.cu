#include <torch/extension.h>

#include <cfloat>

template <typename T, typename Combine>
__device__ T reduce_block(T* scratch, T value, Combine combine) {
  scratch[threadIdx.x] = value;
  __syncthreads();
  for (unsigned half = blockDim.x / 2; half > 0; half >>= 1) {
    if (threadIdx.x < half) scratch[threadIdx.x] = combine(scratch[threadIdx.x], scratch[threadIdx.x + half]);
    __syncthreads();
  }
  const T result = scratch[0];
  __syncthreads();
  return result;
}

template <typename T>
__global__ void rows(const T* x, T* out, int width) {
  extern __shared__ __align__(sizeof(double)) unsigned char bytes[];
  T* scratch = reinterpret_cast<T*>(bytes);
  x += (size_t)blockIdx.x * width;
  T top = -FLT_MAX, sum = 0;
  for (int j = threadIdx.x; j < width; j += blockDim.x) top = fmax(top, x[j]);
  top = reduce_block(scratch, top, [](T a, T b) { return a > b ? a : b; });
  for (int j = threadIdx.x; j < width; j += blockDim.x) sum += __expf(x[j] - top);
  sum = reduce_block(scratch, sum, [](T a, T b) { return a + b; });
  out[blockIdx.x] = top + log(sum);  // every thread stores the same value
}

torch::Tensor log_sum_exp(torch::Tensor x) {
  auto out = torch::empty({x.size(0)}, x.options());
  int threads = 4;
  while (threads < x.size(1) && threads < 16) threads *= 2;
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "log_sum_exp", [&] {
    rows<<<x.size(0), threads, threads * sizeof(scalar_t)>>>(x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(),
                                                             x.size(1));
  });
  return out;
}
