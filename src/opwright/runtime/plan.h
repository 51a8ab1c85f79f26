// Cuts a nest of parallel loops into tasks. Only shapes decide the cut, so no result depends on the number of threads.
#pragma once

#include <opwright/loop/nest.h>

namespace ow::runtime {

// Each sets the chunks and the total of `tasks`, whose counts are all positive. `bytes` is the size of all the call's
// tensors, which bounds the memory for copies and local arrays.
void plan_for_cpu(abi::Tasks& tasks, int64_t bytes);
// It also sets the turns, the size of the pool, and which shares are atomic.
void plan_for_cuda(abi::Tasks& tasks, int64_t bytes);

// The share has the product of these over all axes as its number of copies.
inline int64_t copies_along(const abi::Tasks& tasks, const abi::Share& share, int32_t axis) {
  if (!(share.axes >> axis & 1)) return 1;
  return tasks.chunks[axis] / (share.across_lanes && axis == tasks.fastest ? tasks.lanes : 1);
}

// See abi::Work::launch.
void launch(const abi::Work& work, abi::Tasks& tasks, void (*run)(int64_t, int64_t, void*), void* state);

}  // namespace ow::runtime
