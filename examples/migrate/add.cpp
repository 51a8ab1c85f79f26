// An addition registered with the dispatcher: its schema, and its CPU implementation.
#include <ATen/Parallel.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

at::Tensor add_cpu(const at::Tensor& a, const at::Tensor& b) {
  TORCH_CHECK(a.sizes() == b.sizes(), "a and b must have the same shape");
  const at::Tensor left = a.contiguous(), right = b.contiguous();
  at::Tensor sum = at::empty_like(left);
  const float *x = left.const_data_ptr<float>(), *y = right.const_data_ptr<float>();
  float* out = sum.mutable_data_ptr<float>();
  at::parallel_for(0, sum.numel(), 32768, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = x[i] + y[i];
  });
  return sum;
}

TORCH_LIBRARY(classic, m) { m.def("add(Tensor a, Tensor b) -> Tensor"); }
TORCH_LIBRARY_IMPL(classic, CPU, m) { m.impl("add", add_cpu); }
