// The CUDA implementation of classic::add.
#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "stream.h"

__global__ void add_kernel(const float* a, const float* b, float* sum, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) sum[i] = a[i] + b[i];
}

at::Tensor add_cuda(const at::Tensor& a, const at::Tensor& b) {
  TORCH_CHECK(a.sizes() == b.sizes() && a.device() == b.device(), "a and b must have the same shape and device");
  const c10::DeviceGuard guard(a.device());
  const at::Tensor left = a.contiguous(), right = b.contiguous();
  at::Tensor sum = at::empty_like(left);
  if (sum.numel() == 0) return sum;
  add_kernel<<<(sum.numel() + 255) / 256, 256, 0, current_stream()>>>(
      left.const_data_ptr<float>(), right.const_data_ptr<float>(), sum.mutable_data_ptr<float>(), sum.numel());
  const cudaError_t status = cudaGetLastError();
  TORCH_CHECK(status == cudaSuccess, cudaGetErrorString(status));
  return sum;
}

TORCH_LIBRARY_IMPL(classic, CUDA, m) { m.impl("add", add_cuda); }
