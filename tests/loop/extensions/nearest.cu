#include <torch/extension.h>

#include <vector>

constexpr int TILE = 8;

__global__ void search(int n, const float* from, int m, const float* to, float* distance, int* index) {
  __shared__ float tile[TILE * 3];
  const int cloud = blockIdx.y, i = blockIdx.x * blockDim.x + threadIdx.x;
  float best = 1e30f;
  int at = 0;
  for (int start = 0; start < m; start += TILE) {
    const int held = min(m - start, TILE);
    for (int j = threadIdx.x; j < held * 3; j += blockDim.x) tile[j] = to[(cloud * m + start) * 3 + j];
    __syncthreads();
    if (i < n) {
      const float* p = &from[(cloud * n + i) * 3];
      for (int k = 0; k < held; ++k) {
        const float dx = tile[k * 3] - p[0], dy = tile[k * 3 + 1] - p[1], dz = tile[k * 3 + 2] - p[2];
        const float d = dx * dx + dy * dy + dz * dz;
        if (d < best) best = d, at = start + k;
      }
    }
    __syncthreads();
  }
  if (i < n) distance[cloud * n + i] = best, index[cloud * n + i] = at;
}

std::vector<torch::Tensor> nearest(torch::Tensor from, torch::Tensor to) {
  const auto clouds = from.size(0), n = from.size(1);
  auto distance = torch::empty({clouds, n}, from.options());
  auto index = torch::empty({clouds, n}, from.options().dtype(torch::kInt32));
  search<<<dim3((n + 15) / 16, clouds), 16>>>(n, from.data_ptr<float>(), to.size(1), to.data_ptr<float>(),
                                              distance.data_ptr<float>(), index.data_ptr<int>());
  return {distance, index};
}
