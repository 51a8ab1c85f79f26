#include <ATen/ATen.h>

#include <limits>
#include <tuple>

template <typename T>
static std::pair<T, int> largest(at::TensorAccessor<T, 2> plane, int top, int left) {
  std::pair<T, int> best{std::numeric_limits<T>::lowest(), -1};
  for (int y = top; y < top + 2; ++y)
    for (int x = left; x < left + 2; ++x)
      if (plane[y][x] > best.first) best = std::make_pair(plane[y][x], y * plane.size(1) + x);
  return best;
}

std::tuple<at::Tensor, at::Tensor> max_pool(const at::Tensor& image) {
  AT_ASSERTM(image.dim() == 3, "image must have three axes");
  at::Tensor values = at::empty({image.size(0), image.size(1) / 2, image.size(2) / 2}, image.options());
  at::Tensor places = at::full(values.sizes(), -1, image.options().dtype(at::kLong));
  AT_DISPATCH_FLOATING_TYPES(image.scalar_type(), "max_pool", [&] {
    auto in = image.accessor<scalar_t, 3>(), out = values.accessor<scalar_t, 3>();
    auto where = places.accessor<int64_t, 3>();
    for (int c = 0; c < out.size(0); ++c)
      for (int y = 0; y < out.size(1); ++y)
        for (int x = 0; x < out.size(2); ++x) {
          const auto [value, place] = largest(in[c], 2 * y, 2 * x);
          out[c][y][x] = value * value;
          where[c][y][x] = place;
        }
  });
  return std::make_tuple(values, places);
}
