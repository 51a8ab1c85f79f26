#include <torch/extension.h>

__global__ void relax(const float* from, float* to, const float* rate, int n) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) to[i] = from[i] + rate[i] * tanhf(from[(i + 1) % n] + from[(i + n - 1) % n] - 2.0f * from[i]);
}

torch::Tensor diffuse(torch::Tensor start, torch::Tensor rate, int steps) {
  auto current = start.clone(), spare = torch::empty_like(start);
  const int n = start.numel();
  for (int t = 0; t < steps; ++t) {
    relax<<<ceil(n / 128.0), 128>>>(current.data_ptr<float>(), spare.data_ptr<float>(), rate.data_ptr<float>(), n);
    std::swap(current, spare);
  }
  cudaDeviceSynchronize();
  return current;
}
