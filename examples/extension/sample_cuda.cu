// An extension as torch.utils.cpp_extension builds it: it reads signals at fractional positions.
// Nothing here was changed for opwright. sample.py uses only the forward, so the rest can be deleted.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#include <vector>

#define KERNEL_LOOP(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)

constexpr int THREADS = 256;

static int blocks(int total) { return std::min((total + THREADS - 1) / THREADS, 4096); }

__global__ void sample_kernel(int total, const float* signal, const float* where, int length, int count, float* out) {
  KERNEL_LOOP(index, total) {
    const float* row = signal + index / count * length;
    const float at = where[index % count];
    const int left = max(0, min((int)floorf(at), length - 2));
    out[index] = row[left] + (at - left) * (row[left + 1] - row[left]);
  }
}

torch::Tensor sample_forward(torch::Tensor signal, torch::Tensor where) {
  TORCH_CHECK(signal.is_cuda() && signal.is_contiguous() && signal.scalar_type() == torch::kFloat);
  TORCH_CHECK(signal.size(1) >= 2, "a signal needs two samples, and has ", signal.size(1));
  const c10::cuda::CUDAGuard guard(signal.device());
  auto out = torch::empty({signal.size(0), where.size(0)}, signal.options());
  if (out.numel() == 0) return out;
  sample_kernel<<<blocks(out.numel()), THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
      out.numel(), signal.data_ptr<float>(), where.data_ptr<float>(), signal.size(1), where.size(0),
      out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

// From here on, all can go.

__global__ void sample_backward_kernel(int total, const float* grad, const float* signal, const float* where,
                                       int length, int count, float* grad_signal, float* grad_where) {
  KERNEL_LOOP(index, total) {
    const float at = where[index % count];
    const int left = max(0, min((int)floorf(at), length - 2)), first = index / count * length + left;
    atomicAdd(grad_signal + first, grad[index] * (1 - (at - left)));
    atomicAdd(grad_signal + first + 1, grad[index] * (at - left));
    atomicAdd(grad_where + index % count, grad[index] * (signal[first + 1] - signal[first]));
  }
}

std::vector<torch::Tensor> sample_backward(torch::Tensor grad, torch::Tensor signal, torch::Tensor where) {
  const c10::cuda::CUDAGuard guard(signal.device());
  auto grad_signal = torch::zeros_like(signal), grad_where = torch::zeros_like(where);
  if (grad.numel() == 0) return {grad_signal, grad_where};
  sample_backward_kernel<<<blocks(grad.numel()), THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
      grad.numel(), grad.contiguous().data_ptr<float>(), signal.data_ptr<float>(), where.data_ptr<float>(),
      signal.size(1), where.size(0), grad_signal.data_ptr<float>(), grad_where.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {grad_signal, grad_where};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &sample_forward);
  m.def("backward", &sample_backward);
}
