#include <torch/extension.h>

template <typename T>
__inline__ __device__ T warp_sum(T value) {
#pragma unroll
  for (int mask = 16; mask > 0; mask >>= 1) value += __shfl_xor_sync(0xffffffff, value, mask, 32);
  return value;
}

template <typename T>
__inline__ __device__ T block_sum(T value) {
  static __shared__ T partial[32];
  const int lane = threadIdx.x & 0x1f, warp = threadIdx.x >> 5;
  value = warp_sum(value);
  if (lane == 0) partial[warp] = value;
  __syncthreads();
  if (warp == 0) value = warp_sum(lane < blockDim.x / 32 ? partial[lane] : T(0));
  return value;
}

template <typename scalar_t>
__global__ void normalise(scalar_t* __restrict__ out, const scalar_t* __restrict__ x, const scalar_t* __restrict__ gain,
                          float epsilon, int width) {
  __shared__ float mean, scale;
  float sum = 0.0f;
  for (int j = threadIdx.x; j < width; j += blockDim.x) sum += (float)x[blockIdx.x * width + j];
  sum = block_sum(sum);
  if (threadIdx.x == 0) mean = sum / width;
  __syncthreads();
  float squares = 0.0f;
  for (int j = threadIdx.x; j < width; j += blockDim.x) {
    const float centred = x[blockIdx.x * width + j] - mean;
    squares += centred * centred;
  }
  squares = block_sum(squares);
  if (threadIdx.x == 0) scale = rsqrtf(squares / width + epsilon);
  __syncthreads();
  for (int j = threadIdx.x; j < width; j += blockDim.x)
    out[blockIdx.x * width + j] = (scalar_t)((x[blockIdx.x * width + j] - mean) * scale) * gain[j];
}

void layer_norm(torch::Tensor& out, torch::Tensor& x, torch::Tensor& gain, double epsilon) {
  const int width = x.size(-1), rows = x.numel() / width;
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "layer_norm", [&] {
    normalise<scalar_t>
        <<<rows, 64>>>(out.data_ptr<scalar_t>(), x.data_ptr<scalar_t>(), gain.data_ptr<scalar_t>(), epsilon, width);
  });
}
