#include "plan.h"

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

// Cuts the axes that need no copies first. Among those, SIMD wants long rows, so the fastest axis is last.
void cut(abi::Tasks& tasks, Budget budget) {
  int32_t order[abi::max_axes], count = 0;
  for (int32_t axis = 0; axis < tasks.axes; ++axis) {
    tasks.chunks[axis] = 1;
    if (axis != tasks.fastest) order[count++] = axis;
  }
  if (tasks.fastest >= 0) order[count++] = tasks.fastest;
  tasks.total = 1;
  for (bool needs_copies : {false, true}) {
    for (int32_t i = 0; i < count; ++i) {
      const int32_t axis = order[i];
      if ((bytes_per_chunk(tasks, axis) > 0) == needs_copies) cut_axis(tasks, axis, budget);
    }
  }
}

}  // namespace

void plan_for_cpu(abi::Tasks& tasks, int64_t bytes) {
  constexpr double operations_per_task = 1 << 18, operations_per_copied_byte = 4;
  constexpr int64_t max_tasks = 256, max_copies = 32;
  const double operations = item_count(tasks) * tasks.operations;
  const int64_t memory = least(most(mebibyte, bytes / 8), operations / operations_per_copied_byte);
  cut(tasks, {most(1, least(max_tasks, operations / operations_per_task)), max_copies, memory});
}

}  // namespace ow::runtime
