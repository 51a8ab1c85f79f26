// Runs the tasks of one launch: it gives them their memory, and merges their copies of what they share.
#include <string.h>

#include "call.h"
#include "plan.h"

namespace ow::runtime {
namespace {

template <class Word>
void fill(void* data, int64_t count, uint64_t bits) {
  parallel_for(count, 1 << 16, [&](int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) static_cast<Word*>(data)[i] = Word(bits);
  });
}

// Returns the memory of the copies after the first.
Tensor make_copies(Call& call, const abi::Tasks& tasks, abi::Share& share) {
  for (int32_t axis = 0; axis < tasks.axes && share.data && !share.atomic; ++axis) {
    if (!(share.axes >> axis & 1)) continue;
    share.steps[axis] = share.copies;
    share.copies *= copies_along(tasks, share, axis);
  }
  if (share.copies == 1) return Tensor();
  const int64_t count = (share.copies - 1) * share.numel;
  Tensor memory = call.allocate_scratch({&count, 1}, share.item_bytes);
  share.others = memory.data;
  if (call.target() != Target::cpu) {
    if (!share.assigns) fill_with_zeros(memory);
  } else {
    const auto by_size = share.item_bytes == 8   ? fill<uint64_t>
                         : share.item_bytes == 4 ? fill<uint32_t>
                                                 : fill<uint8_t>;
    by_size(share.others, count, share.identity);
  }
  return memory;
}

void merge_copies(const abi::Share& share) {
  parallel_for(share.copies > 1 ? share.numel : 0, (1 << 16) / share.copies, [&](int64_t begin, int64_t end) {
    for (int64_t copy = 0; copy + 1 < share.copies; ++copy) {
      share.merge(static_cast<char*>(share.data) + begin * share.item_bytes,
                  static_cast<char*>(share.others) + (copy * share.numel + begin) * share.item_bytes, end - begin);
    }
  });
}

void run_on_cuda(Call& call, abi::Tasks& tasks, void (*run)(int64_t, int64_t, void*), void* state) {
  if (tasks.workspace_bytes >= int64_t(1) << 50) fail({"out of memory for a local array, or its size is negative."});
  const int64_t one = 1;
  Tensor pool, used, workspace;
  if (tasks.has_pool) {
    pool = call.allocate_scratch({&tasks.pool_bytes, 1}, 1);
    used = call.allocate_scratch({&one, 1}, sizeof *tasks.pool_used);
    fill_with_zeros(used);
    tasks.pool = pool.data, tasks.pool_used = reinterpret_cast<unsigned long long*>(used.data);
  }
  if (tasks.workspace_bytes) {
    workspace = call.allocate_scratch({&tasks.total, 1}, tasks.workspace_bytes);
    tasks.workspace = workspace.data;
  }
  run(0, tasks.total, state);
}

}  // namespace

void launch(const abi::Work& work, abi::Tasks& tasks, void (*run)(int64_t, int64_t, void*), void* state) {
  for (int32_t axis = 0; axis < tasks.axes; ++axis) {
    if (tasks.counts[axis] <= 0) return;
  }
  Call& call = *Call::active;
  const bool on_cpu = call.target() == Target::cpu;
  (on_cpu ? plan_for_cpu : plan_for_cuda)(tasks, work.bytes);
  Array<Tensor> copies;
  if (tasks.share_count) copies.resize(tasks.share_count);
  for (int32_t s = 0; s < tasks.share_count; ++s) copies[s] = make_copies(call, tasks, tasks.shares[s]);
  if (!on_cpu) return run_on_cuda(call, tasks, run, state);
  parallel_for(tasks.total, 1, run, state);
  for (int32_t s = 0; s < tasks.share_count; ++s) merge_copies(tasks.shares[s]);
}

}  // namespace ow::runtime
