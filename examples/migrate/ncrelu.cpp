// NCReLU out of ATen calls, so autograd already follows it. The module's name is written out.
#include <torch/torch.h>

torch::Tensor ncrelu(const torch::Tensor& x) { return torch::cat({x.clamp_min(0), x.clamp_max(0)}, 1); }

PYBIND11_MODULE(ncrelu_cpp, m) { m.def("forward", &ncrelu, "the positive and the negative part, side by side"); }
