// A kernel launched by hand, and bound in the same file.
#include <torch/extension.h>

#include "stream.h"

template <class T>
__global__ void square_kernel(const T* x, T* out, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) out[i] = x[i] * x[i];
}

torch::Tensor square(const torch::Tensor& input) {
  TORCH_CHECK(input.is_cuda(), "x must be a CUDA tensor");
  const c10::DeviceGuard guard(input.device());
  const torch::Tensor x = input.contiguous();
  torch::Tensor out = torch::empty_like(x);
  if (x.numel() == 0) return out;
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "square", [&] {
    square_kernel<<<(x.numel() + 255) / 256, 256, 0, current_stream()>>>(x.const_data_ptr<scalar_t>(),
                                                                         out.mutable_data_ptr<scalar_t>(), x.numel());
  });
  const cudaError_t status = cudaGetLastError();
  TORCH_CHECK(status == cudaSuccess, cudaGetErrorString(status));
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("square", &square); }
