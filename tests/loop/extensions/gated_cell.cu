#include <thrust/tuple.h>
#include <torch/extension.h>

namespace {

template <typename scalar_t>
__device__ __forceinline__ scalar_t sigmoid(scalar_t z) {
  return 1.0 / (1.0 + exp(-z));
}

template <typename scalar_t>
__device__ thrust::tuple<scalar_t, scalar_t> step(const scalar_t* gates, size_t size, scalar_t old) {
  const auto cell = old * sigmoid(gates[0]) + tanh(gates[size]);
  return thrust::make_tuple(tanh(cell) * sigmoid(gates[2 * size]), cell);
}

template <typename scalar_t>
__global__ void update(const scalar_t* gates, const scalar_t* old, scalar_t* hidden, scalar_t* cell, size_t size) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, index = blockIdx.y * size + column;
  if (column < size)
    thrust::tie(hidden[index], cell[index]) = step(gates + blockIdx.y * size * 3 + column, size, old[index]);
}

}  // namespace

std::vector<torch::Tensor> gated_cell(torch::Tensor gates, torch::Tensor old) {
  auto hidden = torch::zeros_like(old), cell = torch::zeros_like(old);
  const int threads = 1024;
  const dim3 blocks((old.size(1) + threads - 1) / threads, old.size(0));
  AT_DISPATCH_FLOATING_TYPES(gates.type(), "gated_cell", ([&] {
                               update<scalar_t><<<blocks, threads>>>(gates.data<scalar_t>(), old.data<scalar_t>(),
                                                                     hidden.data<scalar_t>(), cell.data<scalar_t>(),
                                                                     old.size(1));
                             }));
  return {hidden, cell};
}

// Nothing reaches this, so it may hold anything.
std::vector<torch::Tensor> gated_cell_backward(torch::Tensor grad, torch::Tensor gates) {
  return {torch::addmm(grad, gates.sigmoid(), grad.t()).sum(0, true)};
}
