// 3x - y as a forward and a backward function, bound with pybind11.
#include <torch/extension.h>

#include <vector>

torch::Tensor forward(const torch::Tensor& x, const torch::Tensor& y) { return 3 * x - y; }

std::vector<torch::Tensor> backward(const torch::Tensor& grad) { return {3 * grad, -grad}; }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &forward, "3x - y");
  m.def("backward", &backward, "the gradients of x and y");
}
