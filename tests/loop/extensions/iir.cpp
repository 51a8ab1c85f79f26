#include <ATen/Parallel.h>
#include <torch/torch.h>

namespace {

template <typename scalar_t>
void feed_back(const torch::Tensor& x, const torch::Tensor& poles, torch::Tensor& padded) {
  const int64_t length = x.size(1), order = poles.size(0);
  const scalar_t *in = x.data_ptr<scalar_t>(), *a = poles.data_ptr<scalar_t>();
  scalar_t* y = padded.data_ptr<scalar_t>();
  at::parallel_for(0, x.size(0), 1, [&](int64_t begin, int64_t end) {
    for (const auto row : c10::irange(begin, end)) {
      scalar_t* history = y + row * (length + order);
      for (int64_t t = 0; t < length; t++) {
        scalar_t value = in[row * length + t];
        for (int64_t k = 0; k < order; k++) value -= a[k] * history[t + order - 1 - k];
        history[t + order] = value;
      }
    }
  });
}

}  // namespace

torch::Tensor iir(const torch::Tensor& x, const torch::Tensor& poles) {
  TORCH_CHECK(x.device().is_cpu() && x.dtype() == poles.dtype());
  TORCH_CHECK(x.dtype() == torch::kFloat32 || x.dtype() == torch::kFloat64);
  auto padded = torch::zeros({x.size(0), x.size(1) + poles.size(0)}, x.options());
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "iir", [&] { feed_back<scalar_t>(x, poles, padded); });
  return padded.narrow(1, poles.size(0), x.size(1));
}
