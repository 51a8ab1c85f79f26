#include "plan.h"

#include "error.h"
#include "torch_abi.h"

namespace ow::runtime {
namespace {

constexpr int64_t mebibyte = 1 << 20;

int64_t least(int64_t a, double b) { return b < double(a) ? int64_t(b) : a; }
int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

int64_t power_of_two_within(int64_t count) {
  while (count & (count - 1)) count &= count - 1;
  return count;
}

double item_count(const abi::Tasks& tasks) {
  double count = 1;
  for (int32_t axis = 0; axis < tasks.axes; ++axis) count *= tasks.counts[axis];
  return count;
}

// Of one copy; or 0 if it has no copies.
int64_t copy_bytes(const abi::Share& share) { return share.data && !share.atomic ? share.numel * share.item_bytes : 0; }

// The memory for copies that each further chunk along this axis takes, given how the other axes are cut.
int64_t bytes_per_chunk(const abi::Tasks& tasks, int32_t axis) {
  int64_t bytes = 0;
  for (int32_t s = 0; s < tasks.share_count; ++s) {
    const abi::Share& share = tasks.shares[s];
    int64_t copies = share.axes >> axis & 1;
    for (int32_t other = 0; other < tasks.axes; ++other) copies *= share.axes >> other & 1 ? tasks.chunks[other] : 1;
    bytes += copies * copy_bytes(share);
  }
  return bytes;
}

// What is left to spend on cutting.
struct Budget {
  int64_t tasks, copies, copy_bytes;
};

void cut_axis(abi::Tasks& tasks, int32_t axis, Budget& budget) {
  const int64_t bytes = bytes_per_chunk(tasks, axis), unit = axis == tasks.fastest ? tasks.unit : 1;
  int64_t chunks = budget.tasks;
  if (bytes) chunks = least(least(chunks, budget.copies), 1 + budget.copy_bytes / bytes);
  // A power of two divides evenly among most numbers of threads.
  chunks = most(1, least(power_of_two_within(chunks), (tasks.counts[axis] - 1) / unit + 1));
  tasks.chunks[axis] = chunks;
  tasks.total *= chunks;
  budget.tasks /= chunks;
  budget.copies /= bytes ? chunks : 1;
  budget.copy_bytes -= (chunks - 1) * bytes;
}

// Cuts the axes that need no copies first. Among those, a CPU wants long rows, so it cuts the fastest axis last, and a
// GPU wants neighbouring threads on neighbouring items, so it cuts that axis first.
void cut(abi::Tasks& tasks, Budget budget, bool fastest_first) {
  int32_t order[abi::max_axes], count = 0;
  for (int32_t axis = 0; axis < tasks.axes; ++axis) {
    tasks.chunks[axis] = 1;
    if (axis != tasks.fastest) order[count++] = axis;
  }
  if (tasks.fastest >= 0) order[count++] = tasks.fastest;
  tasks.total = 1;
  for (bool needs_copies : {false, true}) {
    for (int32_t i = 0; i < count; ++i) {
      const int32_t axis = order[fastest_first ? count - 1 - i : i];
      if ((bytes_per_chunk(tasks, axis) > 0) == needs_copies) cut_axis(tasks, axis, budget);
    }
  }
}

abi::Share* largest_with_copies(const abi::Tasks& tasks) {
  abi::Share* largest = nullptr;
  for (int32_t s = 0; s < tasks.share_count; ++s) {
    if (copy_bytes(tasks.shares[s]) > (largest ? copy_bytes(*largest) : 0)) largest = tasks.shares + s;
  }
  return largest;
}

// torch's C interface does not tell, so Python does. A program with no Python gets no atomics.
bool must_be_deterministic() {
  uint64_t stack[1] = {};
  return torch_call_dispatcher("opwright::_is_deterministic", "", stack, torch_version) != 0 || (stack[0] & 0xff);
}

}  // namespace

void plan_for_cpu(abi::Tasks& tasks, int64_t bytes) {
  constexpr double operations_per_task = 1 << 18, operations_per_copied_byte = 4;
  constexpr int64_t max_tasks = 256, max_copies = 32;
  const double operations = item_count(tasks) * tasks.operations;
  const int64_t memory = least(most(mebibyte, bytes / 8), operations / operations_per_copied_byte);
  cut(tasks, {most(1, least(max_tasks, operations / operations_per_task)), max_copies, memory}, false);
}

void plan_for_cuda(abi::Tasks& tasks, int64_t bytes) {
  constexpr int64_t max_threads = 1 << 20, busy_threads = 1 << 15, max_copies = 4096, pool_bytes_per_task = 1 << 14;
  const double items = item_count(tasks);
  const bool has_few_long_items = items < 2048 && tasks.operations > 16384;
  tasks.team = !tasks.has_team ? 1 : has_few_long_items ? 256 : 32;

  const int64_t memory = most(64 * mebibyte, bytes);
  tasks.pool_bytes = tasks.has_pool ? 2 * memory : 0;
  int64_t max_tasks = least(max_threads / tasks.team, memory / most(1, tasks.workspace_bytes));
  if (tasks.has_pool) max_tasks = least(max_tasks, tasks.pool_bytes / pool_bytes_per_task);
  const Budget budget{most(1, max_tasks), max_copies, most(8 * mebibyte, bytes / 8)};

  // Where memory for copies leaves the GPU idle, the largest share becomes atomic, and so on.
  const int64_t enough = least(least(busy_threads / tasks.team, budget.tasks), items);
  for (bool has_asked = false;; has_asked = true) {
    cut(tasks, budget, true);
    abi::Share* const largest = largest_with_copies(tasks);
    if (2 * tasks.total > enough || !largest || (!has_asked && must_be_deterministic())) return;
    largest->atomic = true;
  }
}

}  // namespace ow::runtime
