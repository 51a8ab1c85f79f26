// The twin of register/overlap.py, which explains the method. Tests hold both to the addresses themselves.
#include "overlap.h"

namespace ow::runtime {
namespace {

int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a < 0 ? -a : a; }

int64_t modulo(__int128 value, int64_t period) { return (value % period + period) % period; }

// The x for which value * x is 1, modulo `period`. The two have no common factor.
int64_t inverse(int64_t value, int64_t period) {
  value %= period;
  return value <= 1 ? value : period - (__int128(inverse(period, value)) * period - 1) / value;
}

// Steps, each with the most times that it may be taken, longest first.
class Steps {
 public:
  void add(int64_t step, int64_t most) {
    if (!step || !most) return;
    int at = 0;
    while (at < count_ && terms_[at].step > step) ++at;
    if (at == count_ || terms_[at].step != step) {
      for (int i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
      terms_[at] = {step, 0};
    }
    terms_[at].most += most;
  }

  // Adds the steps between the tensor's units of `unit` bytes.
  void add(const Tensor& tensor, int64_t unit) {
    const int64_t width = item_bytes(tensor.dtype) / unit;
    add(1, width - 1);
    for (int64_t axis = 0; axis < tensor.sizes.rank; ++axis) {
      if (tensor.sizes[axis] > 1) add(tensor.strides[axis] * width, tensor.sizes[axis] - 1);
    }
  }

  int64_t reach(int first = 0) const {
    int64_t sum = 0;
    for (int i = first; i < count_; ++i) sum += terms_[i].step * terms_[i].most;
    return sum;
  }

  // Tries each count of the longest step that leaves the others a total within their reach and on their grid.
  bool can_sum_to(int64_t total, int first = 0) const {
    if (first == count_ || total < 0) return total == 0;
    const auto [step, most] = terms_[first];
    int64_t grid = 0;
    for (int i = first + 1; i < count_; ++i) grid = gcd(grid, terms_[i].step);
    if (!grid) grid = step;
    const int64_t common = gcd(step, grid), period = grid / common, excess = total - reach(first + 1);
    if (total % common) return false;
    const int64_t least = excess > 0 ? (excess + step - 1) / step : 0;
    int64_t count = least + modulo(__int128(total / common) * inverse(step / common, period) - least, period);
    for (; count <= most && count <= total / step; count += period) {
      if (can_sum_to(total - step * count, first + 1)) return true;
    }
    return false;
  }

 private:
  struct {
    int64_t step, most;
  } terms_[2 * max_dims + 1];
  int count_ = 0;
};

}  // namespace

// Two elements meet if steps along the coarsest axis in which they differ are undone by steps along finer ones.
bool overlaps_itself(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  for (int64_t axis = 0; axis < tensor.sizes.rank; ++axis) {
    const int64_t stride = tensor.strides[axis];
    if (tensor.sizes[axis] == 1) continue;
    Steps steps;
    for (int64_t other = 0; other < tensor.sizes.rank; ++other) {
      const bool is_finer = tensor.strides[other] < stride || (tensor.strides[other] == stride && other > axis);
      if (is_finer) steps.add(tensor.strides[other], 2 * (tensor.sizes[other] - 1));
    }
    const int64_t total = steps.reach() / 2 - stride;
    steps.add(stride, tensor.sizes[axis] - 2);
    if (steps.can_sum_to(total)) return true;
  }
  return false;
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.numel == 0 || b.numel == 0) return false;
  const int64_t distance = b.data - a.data, unit = gcd(gcd(item_bytes(a.dtype), item_bytes(b.dtype)), distance);
  Steps steps;
  steps.add(b, unit);
  const int64_t total = distance / unit + steps.reach();
  steps.add(a, unit);
  return steps.can_sum_to(total);
}

}  // namespace ow::runtime
