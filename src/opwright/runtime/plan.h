// Cuts a nest of parallel loops into tasks. Only shapes decide the cut, so no result depends on the number of threads.
#pragma once

#include <opwright/loop/nest.h>

namespace ow::runtime {

// Each sets the chunks and the total of `tasks`, whose counts are all positive. `bytes` is the size of all the call's
// tensors, which bounds the memory for copies and local arrays.
void plan_for_cpu(abi::Tasks& tasks, int64_t bytes);
// It also sets the team, the size of the pool, and which shares are atomic.
void plan_for_cuda(abi::Tasks& tasks, int64_t bytes);

// See abi::Work::launch.
void launch(const abi::Work& work, abi::Tasks& tasks, void (*run)(int64_t, int64_t, void*), void* state);

}  // namespace ow::runtime
