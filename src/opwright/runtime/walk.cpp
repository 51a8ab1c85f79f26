// Feeds a compiled loop with contiguous blocks of the compute type. Operands that are not that already pass through
// buffers that stay in the first-level cache, so that nothing is ever copied whole. Long rows that are all bfloat16 go
// as they lie to the loop over pairs, if there is one.
#include "walk.h"

#include <string.h>

#include "mending.h"
#include "transfer.h"

namespace ow::runtime {
namespace {

constexpr int64_t lanes = 32;  // a loop's count is a multiple of this
constexpr int64_t max_block = 1024;
constexpr int64_t buffer_bytes = 64 << 10;
constexpr int64_t grain = 16384;  // elements that are worth a thread
constexpr int64_t max_tasks = 64;
constexpr int64_t checked_block = 8192;
constexpr int64_t broadcast_block = 512;  // filling a longer buffer for each row would hold up the stores of results
constexpr int64_t tile_rows = 16;         // floats in a cache line

int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// The part of a walk that one task does.
struct Region {
  int64_t sizes[max_dims];
  char* data[abi::max_operands];  // for a summed output, doubles to add to

  explicit Region(const Walk& walk) {
    for (int32_t axis = 0; axis < walk.rank; ++axis) sizes[axis] = walk.sizes[axis];
    for (int32_t i = 0; i < walk.count; ++i) data[i] = walk.operands[i].data;
  }
};

int64_t element_bytes(const Walk::Operand& operand) { return operand.summed ? 8 : item_bytes(operand.dtype); }

template <class S>
class Blocks {
 public:
  Blocks(const Walk& walk, const Region& region, const abi::Entry& entry)
      : walk_(walk),
        region_(region),
        entry_(entry),
        paired_(entry.pairs && lies_as(DType::bfloat16)),
        in_place_(paired_ || lies_as(walk.compute)),
        capacity_(smaller(max_block, buffer_bytes / sizeof(S) / walk.count / lanes * lanes)) {
    for (int32_t i = 0; i < walk.count; ++i) {
      bytes_[i] = element_bytes(walk.operands[i]);
      patches_[i].data = nullptr;
      in_place_ &= region.data[i] != nullptr;
      const Walk::Operand& operand = walk.operands[i];
      const bool is_broadcast = i < walk.inputs && operand.strides[0] == 0;
      by_rows_ &= region.data[i] && operand.dtype == walk.compute && !operand.summed &&
                  (is_broadcast || operand.strides[0] == 1);
      transposed_ |= region.data[i] && walk.operands[i].strides[0] >= tile_rows && walk.operands[i].strides[1] == 1;
      if (i < walk.inputs && !region.data[i]) memset(buffer(i), 0, capacity_ * sizeof(S));
    }
  }

  // Elements are numbered with the fastest axis first.
  void run(int64_t begin, int64_t end) {
    const int64_t* sizes = region_.sizes;
    int64_t index[max_dims];
    for (int64_t axis = 0, rest = begin; axis < walk_.rank; rest /= sizes[axis++]) index[axis] = rest % sizes[axis];
    for (int64_t left = end - begin; left > 0;) {
      // Long rows go one by one, so that they can be used in place. Short ones go together.
      int64_t length = smaller(sizes[0] - index[0], left), rows = 1;
      const int64_t whole_rows = index[0] ? 0 : smaller(left / sizes[0], sizes[1] - index[1]);
      if (transposed_ && whole_rows >= tile_rows && length * tile_rows > capacity_) {
        step_by_tiles(index, rows = tile_rows);
      } else if (by_rows_ && whole_rows > 1 && length % lanes == 0 && length >= broadcast_block &&
                 broadcast_block <= capacity_) {
        step_by_rows(index, rows = whole_rows);
      } else {
        if (whole_rows && length <= capacity_ && length < (length % lanes ? 384 : 128)) {
          rows = smaller(capacity_ / length, whole_rows);
          if (rows > lanes) rows -= rows % lanes;
        } else {
          if (!in_place_) length = smaller(length, capacity_);
          if (const int64_t unit = lanes << paired_; length > unit) length -= length % unit;
        }
        step(index, length, rows);
      }
      left -= length * rows;
      if ((index[0] += length) < sizes[0]) continue;
      index[0] = 0;
      index[1] += rows;
      for (int32_t axis = 1; axis + 1 < walk_.rank && index[axis] == sizes[axis]; ++axis) {
        index[axis] = 0;
        ++index[axis + 1];
      }
    }
  }

 private:
  S* buffer(int32_t i) { return buffers_ + i * capacity_; }

  // Whether the rows of every operand that exists are plain arrays of this dtype.
  bool lies_as(DType dtype) const {
    for (int32_t i = 0; i < walk_.count; ++i) {
      const Walk::Operand& operand = walk_.operands[i];
      if (region_.data[i] && (operand.dtype != dtype || operand.summed || operand.strides[0] != 1)) return false;
    }
    return true;
  }

  // Whole rows, a few columns at a time, so that a transposed input is not fetched anew for each row.
  void step_by_tiles(int64_t* index, int64_t rows) {
    const int64_t width = capacity_ / rows, size = region_.sizes[0];
    for (; index[0] < size; index[0] += width) step(index, smaller(width, size - index[0]), rows);
    index[0] = 0;
  }

  // Whole rows that lie in place, but for inputs that are one value for each row. Cheap bodies feel any more work here.
  void step_by_rows(const int64_t* index, int64_t rows) {
    const int32_t count = walk_.count;
    const int64_t size = region_.sizes[0], block = in_place_ ? size : broadcast_block;
    S* starts[abi::max_operands];
    int64_t steps[abi::max_operands];  // from one block to the next
    void* data[abi::max_operands];
    for (int32_t i = 0; i < count; ++i) {
      starts[i] = reinterpret_cast<S*>(region_.data[i]) + offset_of(i, index);
      steps[i] = block * walk_.operands[i].strides[0];
      patches_[i].data = nullptr;
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int32_t i = 0; i < count; ++i) {
        S* const start = starts[i] + row * walk_.operands[i].strides[1];
        data[i] = steps[i] ? start : repeat(*start, buffer(i));
      }
      for (int64_t left = size;; left -= block) {
        evaluate<S>(entry_.loop, smaller(block, left), data);
        if (left <= block) break;
        for (int32_t i = 0; i < count; ++i) data[i] = static_cast<S*>(data[i]) + steps[i];
      }
    }
  }

  static S* repeat(S value, S* values) {
#pragma omp simd
    for (int64_t j = 0; j < broadcast_block; ++j) values[j] = value;
    return values;
  }

  int64_t offset_of(int32_t i, const int64_t* index) const {
    int64_t offset = 0;
    for (int32_t axis = 0; axis < walk_.rank; ++axis) offset += index[axis] * walk_.operands[i].strides[axis];
    return offset;
  }

  // `count` values of U at each of `data`. A derivative goes in parts, so that those to be checked are in the cache.
  template <class U>
  void evaluate(abi::Loop* loop, int64_t count, void* const* data) {
    constexpr int64_t together = sizeof(U) == 2 ? 2 : 1;
    if (!entry_.signature->order) return loop(count / together, data, walk_.scalars, walk_.present);
    void* part[abi::max_operands];
    for (int64_t first = 0; first < count; first += checked_block) {
      const int64_t length = smaller(checked_block, count - first);
      for (int32_t i = 0; i < walk_.count; ++i) part[i] = static_cast<U*>(data[i]) + first;
      loop(length / together, part, walk_.scalars, walk_.present);
      if (has_left_range()) mend_non_finite<U>(walk_, entry_.mend, part, length);
    }
  }

  void step(const int64_t* index, int64_t length, int64_t rows) {
    const int64_t count = length * rows, padded = (count + lanes - 1) / lanes * lanes;
    const bool pairs = paired_ && rows == 1 && length % (2 * lanes) == 0;
    const DType taken = pairs ? DType::bfloat16 : walk_.compute;
    void* data[abi::max_operands];
    for (int32_t i = 0; i < walk_.count; ++i) {
      data[i] = buffer(i);
      if (!region_.data[i]) continue;
      const Walk::Operand& operand = walk_.operands[i];
      const int64_t offset = offset_of(i, index);
      const Patch patch{region_.data[i] + offset * bytes_[i], length, rows, operand.strides[0], operand.strides[1]};
      Patch& held = patches_[i];
      if (operand.dtype == taken && !operand.summed && count == padded && patch.stride == 1 &&
          (rows == 1 || patch.row_stride == length)) {
        data[i] = patch.data;
      } else if (i >= walk_.inputs) {
        held = patch;
      } else if (held.data != patch.data || held.length != length || held.rows != rows) {  // a broadcast repeats
        S* const block = buffer(i);
        gather(block, held = patch, operand.dtype);
        // Real values as padding, since a body may not end or may trap on others.
        for (int64_t j = count; j < padded; ++j) block[j] = block[0];
      }
    }
    if (pairs) return evaluate<bfloat16>(entry_.pairs, count, data);
    evaluate<S>(entry_.loop, padded, data);
    for (int32_t i = walk_.inputs; i < walk_.count; ++i) {
      if (!region_.data[i] || data[i] != buffer(i)) continue;
      const Walk::Operand& operand = walk_.operands[i];
      operand.summed ? accumulate(buffer(i), patches_[i]) : scatter(buffer(i), patches_[i], operand.dtype);
    }
  }

  const Walk& walk_;
  const Region& region_;
  const abi::Entry& entry_;
  const bool paired_;        // long rows go to the loop over pairs of bfloat16
  bool in_place_;            // no operand needs a buffer for a long row, so such a row needs no dividing
  bool by_rows_ = true;      // the operands suit step_by_rows
  bool transposed_ = false;  // some operand runs along the second axis
  const int64_t capacity_;
  int64_t bytes_[abi::max_operands];
  Patch patches_[abi::max_operands];  // what each buffer holds
  alignas(64) S buffers_[buffer_bytes / sizeof(S)];
};

void run_region(const Walk& walk, const Region& region, const abi::Entry& entry, int64_t begin, int64_t end) {
  if (entry.signature->order) clear_range_flags();
  if (walk.compute == DType::float32) return Blocks<float>(walk, region, entry).run(begin, end);
  Blocks<double>(walk, region, entry).run(begin, end);
}

// Tasks divide one axis. A summed output that does not move along it needs a copy for each task.
struct Division {
  int32_t axis;
  int64_t tasks;

  int64_t copies(const Walk::Operand& operand) const { return operand.strides[axis] ? 1 : tasks; }
};

// It depends on the shapes alone, so that sums are the same for any number of threads.
Division divide(const Walk& walk) {
  Division best{0, 0};
  for (int32_t axis = walk.rank - 1; axis >= 0 && best.tasks < max_tasks / 4; --axis) {
    int64_t copied = 0;
    for (int32_t i = walk.inputs; i < walk.count; ++i) {
      if (walk.operands[i].summed && !walk.operands[i].strides[axis]) copied += walk.operands[i].numel;
    }
    int64_t tasks = smaller(smaller(walk.sizes[axis] / (axis ? 1 : 256), walk.numel / grain), max_tasks);
    if (copied) tasks = smaller(tasks, walk.numel / 32 / copied);
    if (tasks > best.tasks) best = {axis, tasks};
  }
  return best.tasks ? best : Division{0, 1};
}

void run_with_sums(Call& call, const Walk& walk, const abi::Entry& entry) {
  const Division division = divide(walk);
  Region whole(walk);
  for (int32_t i = walk.inputs; i < walk.count; ++i) {
    if (!walk.operands[i].summed) continue;
    const int64_t count = walk.operands[i].numel * division.copies(walk.operands[i]);
    whole.data[i] = static_cast<char*>(memset(call.scratch({&count, 1}, 8), 0, count * 8));
  }
  parallel_for(division.tasks, 1, [&](int64_t first, int64_t last) {
    const int64_t size = walk.sizes[division.axis], unit = division.axis ? 1 : lanes;
    const auto start = [&](int64_t task) {
      return task == division.tasks ? size : int64_t(__int128(size / unit) * task / division.tasks) * unit;
    };
    for (int64_t task = first; task < last; ++task) {
      Region region = whole;
      region.sizes[division.axis] = start(task + 1) - start(task);
      for (int32_t i = 0; i < walk.count; ++i) {
        const Walk::Operand& operand = walk.operands[i];
        const int64_t stride = operand.strides[division.axis];
        if (!region.data[i]) continue;
        region.data[i] +=
            (operand.summed && !stride ? task * operand.numel : start(task) * stride) * element_bytes(operand);
      }
      run_region(walk, region, entry, 0, walk.numel / size * region.sizes[division.axis]);
    }
  });
  for (int32_t i = walk.inputs; i < walk.count; ++i) {
    const Walk::Operand& operand = walk.operands[i];
    if (!operand.summed) continue;
    const double* sums = reinterpret_cast<double*>(whole.data[i]);
    const int64_t others = division.copies(operand) - 1;
    accumulate(sums + operand.numel, {whole.data[i], operand.numel, others, 1, 0});
    scatter(sums, {operand.data, operand.numel, 1, 1, 0}, operand.dtype);
  }
}

}  // namespace

void run_on_cpu(Call& call, const Walk& walk, const abi::Entry& entry) {
  for (int32_t i = walk.inputs; i < walk.count; ++i) {
    if (walk.operands[i].summed) return run_with_sums(call, walk, entry);
  }
  const Region region(walk);
  // Threads part at whole blocks, so that they share no cache line.
  parallel_for((walk.numel + max_block - 1) / max_block, grain / max_block, [&](int64_t begin, int64_t end) {
    run_region(walk, region, entry, begin * max_block, smaller(end * max_block, walk.numel));
  });
}

}  // namespace ow::runtime
