// What the generated code of a loop operator needs on CUDA.
#pragma once

#include <opwright/loop/cuda/arrays.h>
#include <opwright/loop/cuda/shares.h>

namespace ow::loop {

__device__ inline void claim(int64_t* owner, int64_t item, bool only_adds, const char* clash) {
  if (read("owners", owner) == item) return;  // only this item writes that number
  OW_TOUCH("owners", owner, atomic, __LINE__);
  for (int64_t seen = 0;;) {
    const unsigned long long next = next_owner(seen, item, only_adds, clash);
    const int64_t found = atomicCAS(reinterpret_cast<unsigned long long*>(owner), (unsigned long long)seen, next);
    if (found == seen) return;
    seen = found;
  }
}

// A kernel on a GPU cannot be interrupted.
OW_INLINE void poll() {
#if !defined(__CUDA_ARCH__)
  abi::host->poll();
#endif
}

template <class Team, class... Parameters, class... Arguments>
void start(void (*kernel)(Parameters...), const abi::Tasks& tasks, const Layout<Team>& layout, Arguments... arguments) {
  ow::launch(kernel, {(tasks.total + Team::tasks - 1) / Team::tasks, Team::block, layout.shared_bytes}, arguments...);
}

// Calls `run` once the runtime has cut the nest into tasks, unless there are none.
template <class Run>
void launch(const abi::Work& work, abi::Tasks& tasks, Run run) {
  work.launch(work, tasks, [](int64_t, int64_t, void* state) { (*static_cast<Run*>(state))(); }, &run);
}

}  // namespace ow::loop
