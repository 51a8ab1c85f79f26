// Cuts a nest of parallel loops into tasks for a GPU, and decides which shared sums are atomic.
#include "error.h"
#include "plan.h"
#include "torch_abi.h"

namespace ow::runtime {
namespace {

// torch's C interface does not tell, so Python does. A program with no Python gets no atomics.
bool must_be_deterministic() {
  uint64_t stack[1] = {};
  return torch_call_dispatcher("opwright::_is_deterministic", "", stack, torch_version) != 0 || (stack[0] & 0xff);
}

class CudaPlan {
 public:
  CudaPlan(abi::Tasks& tasks, int64_t bytes) : tasks_(tasks), bytes_(bytes) {
    const int64_t memory = larger(64 << 20, bytes);
    tasks.pool_bytes = tasks.has_pool ? 2 * memory : 0;
    max_tasks_ = smaller(max_threads / tasks.team, memory / larger(1, tasks.workspace_bytes));
    if (tasks.has_pool) max_tasks_ = smaller(max_tasks_, tasks.pool_bytes / pool_bytes_per_task);
  }

  void choose() {
    tasks_.turns = tasks_.takes_turns && must_be_deterministic() ? tasks_.team : 1;
    choose_chunks();
    for (int32_t s = 0; s < tasks_.share_count; ++s) tasks_.shares[s].assigns = can_assign(tasks_.shares[s]);
  }

 private:
  void choose_chunks() {
    // Each copy is zeroed, read, written and read again, so the copies get a small part of the call's bytes.
    while (cut(larger(4 << 20, bytes_ / 16)), is_held_back_by_copies()) {
      if (cut_for_assigning(bytes_ / 4)) return;
      if (must_be_deterministic()) return cut(larger(256 << 20, bytes_));
      largest_with_copies()->atomic = true;
    }
  }

  // With `busy_threads` an H100 nears its bandwidth. Copies are made for up to twice as many.
  static constexpr int64_t max_threads = 1 << 22, busy_threads = 1 << 16, pool_bytes_per_task = 1 << 14;

  static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
  static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
  static bool has_copies(const abi::Share& share) { return share.data && !share.atomic; }

  int64_t unit(int32_t axis) const { return axis == tasks_.fastest ? tasks_.lanes : 1; }
  int64_t most_chunks(int32_t axis) const { return ((tasks_.counts[axis] - 1) / unit(axis) + 1) * unit(axis); }

  bool needs_copies(int32_t axis) const {
    for (int32_t s = 0; s < tasks_.share_count; ++s) {
      if (has_copies(tasks_.shares[s]) && tasks_.shares[s].axes >> axis & 1) return true;
    }
    return false;
  }

  // Of the copies after the first, as the axes are cut now.
  double copy_bytes(const abi::Share& share) const {
    double copies = has_copies(share);
    for (int32_t axis = 0; axis < tasks_.axes; ++axis) copies *= copies_along(tasks_, share, axis);
    return copies ? (copies - 1) * share.numel * share.item_bytes : 0;
  }

  // Of all shares, if this axis had so many chunks.
  double copy_bytes_with(int32_t axis, int64_t chunks) {
    const int64_t kept = tasks_.chunks[axis];
    double bytes = 0;
    tasks_.chunks[axis] = chunks;
    for (int32_t s = 0; s < tasks_.share_count; ++s) bytes += copy_bytes(tasks_.shares[s]);
    tasks_.chunks[axis] = kept;
    return bytes;
  }

  void set_chunks(int32_t axis, int64_t chunks) {
    tasks_.total = tasks_.total / tasks_.chunks[axis] * chunks;
    tasks_.chunks[axis] = chunks;
  }

  // As many chunks as the axis and the limit on tasks allow, up to `wanted`.
  int64_t allowed(int32_t axis, int64_t wanted) const {
    const int64_t room = max_tasks_ / (tasks_.total / tasks_.chunks[axis]) / unit(axis) * unit(axis);
    return larger(tasks_.chunks[axis], smaller(smaller(wanted, most_chunks(axis)), room));
  }

  // Cuts in full the axes that need no copies, the fastest first. Then doubles the others while that pays.
  void cut(int64_t budget) {
    tasks_.total = 1;
    for (int32_t axis = 0; axis < tasks_.axes; ++axis) tasks_.total *= tasks_.chunks[axis] = unit(axis);
    for (int32_t i = tasks_.axes; i >= 0; --i) {
      const int32_t axis = i == tasks_.axes ? tasks_.fastest : i;
      if (axis >= 0 && !needs_copies(axis)) set_chunks(axis, allowed(axis, INT64_MAX));
    }
    while (tasks_.total * tasks_.team < 2 * busy_threads && double_cheapest_axis(budget)) {
    }
  }

  bool double_cheapest_axis(double budget) {
    int32_t cheapest = -1;
    for (int32_t axis = 0; axis < tasks_.axes; ++axis) {
      const int64_t chunks = allowed(axis, 2 * tasks_.chunks[axis]);
      const double bytes = copy_bytes_with(axis, chunks);
      if (chunks > tasks_.chunks[axis] && bytes <= budget) cheapest = axis, budget = bytes;
    }
    if (cheapest >= 0) set_chunks(cheapest, allowed(cheapest, 2 * tasks_.chunks[cheapest]));
    return cheapest >= 0;
  }

  bool can_assign(const abi::Share& share) const {
    for (int32_t axis = 0; axis < tasks_.axes; ++axis) {
      const int64_t whole = share.across_lanes ? most_chunks(axis) : tasks_.counts[axis];
      if (share.axes >> axis & 1 && tasks_.chunks[axis] != whole) return false;
    }
    return has_copies(share) && share.is_written_once;
  }

  // A copy that is assigned is only written and read, so such copies may be larger. Returns whether all can be.
  bool cut_for_assigning(double budget) {
    for (int32_t axis = 0; axis < tasks_.axes; ++axis) set_chunks(axis, allowed(axis, INT64_MAX));
    for (int32_t s = 0; s < tasks_.share_count; ++s) {
      if (has_copies(tasks_.shares[s]) && !can_assign(tasks_.shares[s])) return false;
      budget -= copy_bytes(tasks_.shares[s]);
    }
    return budget >= 0;
  }

  bool is_held_back_by_copies() const {
    for (int32_t axis = 0; axis < tasks_.axes && tasks_.total * tasks_.team < busy_threads; ++axis) {
      if (needs_copies(axis) && allowed(axis, INT64_MAX) > tasks_.chunks[axis]) return true;
    }
    return false;
  }

  abi::Share* largest_with_copies() const {
    abi::Share* largest = nullptr;
    for (abi::Share* share = tasks_.shares; share < tasks_.shares + tasks_.share_count; ++share) {
      if (has_copies(*share) && (!largest || share->numel > largest->numel)) largest = share;
    }
    return largest;
  }

  abi::Tasks& tasks_;
  const int64_t bytes_;
  int64_t max_tasks_;
};

}  // namespace

void plan_for_cuda(abi::Tasks& tasks, int64_t bytes) { CudaPlan(tasks, bytes).choose(); }

}  // namespace ow::runtime
