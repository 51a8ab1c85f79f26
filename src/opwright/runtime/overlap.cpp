#include "overlap.h"

namespace ow::runtime {
namespace {

const char* end_of(const Tensor& tensor) { return tensor.data + tensor.span() * item_bytes(tensor.dtype); }

// One bit for each `unit` bytes of a range of addresses.
class Marks {
 public:
  Marks(const char* begin, const char* end, int64_t unit)
      : begin_(begin), end_(end), unit_(unit), bits_((end - begin) / unit / 8 + 1, 0) {}

  // Whether any element of the tensor was marked already. Marks them if `mark` is set.
  bool visit(const Tensor& tensor, bool mark) { return visit(tensor, item_bytes(tensor.dtype), 0, tensor.data, mark); }

 private:
  bool visit(const Tensor& tensor, int64_t bytes, int64_t axis, const char* address, bool mark) {
    bool seen = false;
    if (axis < tensor.sizes.rank) {
      const int64_t step = tensor.strides[axis] * bytes;
      for (int64_t i = 0; i < (step ? tensor.sizes[axis] : 1) && !seen; ++i) {
        seen = visit(tensor, bytes, axis + 1, address + i * step, mark);
      }
      return seen;
    }
    for (const char* part = address; part < address + bytes; part += unit_) {
      if (part < begin_ || part >= end_) continue;
      const int64_t bit = (part - begin_) / unit_;
      seen |= bits_[bit / 8] >> bit % 8 & 1;
      bits_[bit / 8] |= mark << bit % 8;
    }
    return seen;
  }

  const char *begin_, *end_;
  int64_t unit_;
  std::string bits_;
};

}  // namespace

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  bool nested = true;  // every axis steps over all that the finer ones reach
  for (int64_t axis = 0; axis < tensor.sizes.rank; ++axis) {
    if (tensor.sizes[axis] == 1) continue;
    if (tensor.strides[axis] == 0) return true;
    int64_t reach = 0;
    for (int64_t other = 0; other < tensor.sizes.rank; ++other) {
      if (other != axis && tensor.strides[other] <= tensor.strides[axis]) {
        reach += (tensor.sizes[other] - 1) * tensor.strides[other];
      }
    }
    nested &= reach < tensor.strides[axis];
  }
  return !nested && Marks(tensor.data, end_of(tensor), item_bytes(tensor.dtype)).visit(tensor, true);
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.numel == 0 || b.numel == 0) return false;
  const char* begin = a.data > b.data ? a.data : b.data;
  const char* end = end_of(a) < end_of(b) ? end_of(a) : end_of(b);
  if (begin >= end) return false;
  if (a.data == b.data || (a.is_contiguous() && b.is_contiguous())) return true;
  const int64_t bytes = item_bytes(a.dtype);
  Marks marks(begin, end, bytes == item_bytes(b.dtype) && (a.data - b.data) % bytes == 0 ? bytes : 1);
  marks.visit(a, true);
  return marks.visit(b, false);
}

}  // namespace ow::runtime
