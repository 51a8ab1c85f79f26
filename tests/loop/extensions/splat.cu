#include <torch/extension.h>

__constant__ float taps[3];

template <typename scalar_t>
__global__ void spread(const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> values,
                       const torch::PackedTensorAccessor32<int64_t, 1, torch::RestrictPtrTraits> bins,
                       torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> sums) {
  const int point = blockIdx.y, feature = blockIdx.x * blockDim.x + threadIdx.x;
  if (feature < values.size(1))
    for (int k = 0; k < 3; ++k)
      atomicAdd(&sums[(bins[point] + k) % sums.size(0)][feature],
                taps[k] * values[point][feature] * values[point][feature]);
}

torch::Tensor splat(torch::Tensor values, torch::Tensor bins, int64_t count, c10::optional<torch::Tensor> start) {
  const float weights[] = {0.25f, 0.5f, 0.25f};
  cudaMemcpyToSymbol(taps, weights, sizeof(weights));
  auto sizes = values.sizes().vec();
  sizes[0] = count;
  torch::Tensor sums = start.has_value() ? start.value().clone() : torch::zeros(sizes, values.options());
  const dim3 blocks((values.size(1) + 1023) / 1024, values.size(0));
  AT_DISPATCH_ALL_TYPES(values.scalar_type(), "splat", [&] {
    spread<scalar_t><<<blocks, 1024>>>(values.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(),
                                       bins.packed_accessor32<int64_t, 1, torch::RestrictPtrTraits>(),
                                       sums.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>());
  });
  return sums;
}
