#include <ATen/cuda/CUDAContext.h>
#include <stdio.h>
#include <torch/extension.h>

#include <cmath>

#include "common.h"

inline int threads_for(int work) {
  const int power = std::log(static_cast<double>(work)) / std::log(2.0);
  return max(min(1 << power, 512), 1);
}

__global__ void group(int channels, int count, int groups, int members, const float* __restrict__ points,
                      const int* __restrict__ chosen, float* __restrict__ out) {
  const int cloud = blockIdx.x;
  points += cloud * count * channels;
  chosen += cloud * groups * members;
  out += cloud * groups * members * channels;
  for (int i = threadIdx.x; i < channels * groups; i += blockDim.x) {
    const int c = i / groups, g = i % groups;
    for (int k = 0; k < members; ++k) out[(c * groups + g) * members + k] = points[c * count + chosen[g * members + k]];
  }
}

at::Tensor group_points(at::Tensor points, at::Tensor chosen) {
  CHECK_INPUT(points);
  TORCH_CHECK(chosen.scalar_type() == at::ScalarType::Int, "chosen must hold int");
  at::Tensor out = torch::zeros({points.size(0), points.size(1), chosen.size(1), chosen.size(2)},
                                at::device(points.device()).dtype(at::ScalarType::Float));
  group<<<points.size(0), threads_for(chosen.size(1)), 0, at::cuda::getCurrentCUDAStream()>>>(
      points.size(1), points.size(2), chosen.size(1), chosen.size(2), points.data_ptr<float>(), chosen.data_ptr<int>(),
      out.data_ptr<float>());
  if (cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    fprintf(stderr, "group failed: %s\n", cudaGetErrorString(error));
    exit(-1);
  }
  return out;
}
