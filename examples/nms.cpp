#include <opwright/kernel.h>

#include <algorithm>

template <class T>
T overlap(const T* a, const T* b) {
  const T width = std::max<T>(0, std::min(a[2], b[2]) - std::max(a[0], b[0]));
  const T height = std::max<T>(0, std::min(a[3], b[3]) - std::max(a[1], b[1]));
  const T areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
  return width * height / (areas - width * height);
}

template <class T>
void nms_cpu(ow::In<T, 2> boxes, ow::In<T, 1> scores, double threshold, ow::Out<int64_t, 1> keep) {
  const int64_t n = boxes.size(0);
  const auto order = ow::scratch<int64_t>(n);
  for (int64_t i = 0; i < n; ++i) {
    OW_CHECK(!isnan(scores(i)), "scores must not be NaN");
    order(i) = i;
  }
  std::stable_sort(order.data(), order.data() + n, [&](int64_t a, int64_t b) { return scores(a) > scores(b); });

  int64_t count = 0;
  for (int64_t i = 0; i < n; ++i) {
    const auto covers = [&](int64_t kept) { return overlap(&boxes(kept, 0), &boxes(order(i), 0)) > threshold; };
    if (std::none_of(keep.data(), keep.data() + count, covers)) keep(count++) = order(i);
  }
  keep.truncate(count);
}
