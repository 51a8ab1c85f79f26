// Local arrays and tapes that are not in registers. compiler/schedule/cuda/placement.py says which goes where.
#pragma once

#include <opwright/loop/cuda/access.h>

namespace ow::loop {

// The arrays of threads that run side by side are interleaved, so that a warp's accesses coalesce.
template <class S>
struct Array {
  S* data;
  uint32_t stride;

  __device__ S* operator+(int64_t i) const { return data + i * stride; }
};

// Every GPU since Volta gives a block 64 KiB. A large block may take up to twice that, where there is more.
inline bool fits_shared_memory(int64_t bytes, int threads) {
  if (bytes <= 64 * 1024) return true;
  if (bytes > 128 * 1024 || threads < 256) return false;
  int device = 0, capacity = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&capacity, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  return bytes <= capacity;
}

// Where one array of every task lies.
struct Slot {
  int64_t offset;  // in bytes: of the block's shared memory, or of the workspace for each task
  int64_t count;
  bool is_on_chip;
};

// Gives each array of a launch its slot, on the host.
template <class Team>
struct Layout {
  int64_t shared_bytes = Team::reduction_bytes, workspace_bytes = 0;

  template <class S>
  Slot for_team(int64_t count) {
    const int64_t size = bytes<S>(size_product(count, Team::tasks));
    if (!fits_shared_memory(shared_bytes + size, Team::block)) return in_workspace<S>(count, count);
    return {(shared_bytes += size) - size, count, true};
  }

  template <class S>
  Slot for_thread(int64_t count) {
    return in_workspace<S>(count, size_product(count, Team::threads));
  }

 private:
  template <class S>
  Slot in_workspace(int64_t count, int64_t for_task) {
    const int64_t size = bytes<S>(for_task);
    return {(workspace_bytes += size) - size, count, false};
  }
};

template <class S, int Axes, class Team>
__device__ Array<S> of_team(const Slot& slot, const Plan<Axes>& plan, const Task<Axes, Team>& task) {
  S* const all = reinterpret_cast<S*>(slot.is_on_chip ? ow::shared<char>() + slot.offset
                                                      : plan.workspace + slot.offset * plan.tasks);
  const int64_t own = slot.is_on_chip ? task.slot : task.number;
  return {all + own / Team::lanes * Team::lanes * slot.count + own % Team::lanes, Team::lanes};
}

template <class S, int Axes, class Team>
__device__ Array<S> of_thread(const Slot& slot, const Plan<Axes>& plan, const Task<Axes, Team>&) {
  S* const all = reinterpret_cast<S*>(plan.workspace + slot.offset * plan.tasks);
  return {all + (blockIdx.x * Team::block + threadIdx.x), uint32_t(plan.tasks * Team::threads)};
}

// A team's array whose size depends on data. It comes from a pool, since the host would have to wait to learn that
// size.
template <class S>
struct Pooled : Array<S> {
  int64_t capacity = 0;

  template <int Axes, class Team>
  __device__ void reserve(int64_t count, const Plan<Axes>& plan, const Task<Axes, Team>& task) {
    if (count <= capacity) return;
    count = loop::max(count, loop::min(2 * capacity, int64_t(too_many)));
    if (!task.rank) OW_TOUCH("pool", plan.pool_used, atomic, __LINE__);
    const unsigned long long size = bytes<S>(count), own = task.rank ? 0 : atomicAdd(plan.pool_used, size);
    const unsigned long long start = task.reduce(own, Add());
    if (start + size > uint64_t(plan.pool_bytes)) {
      fail(
          "the local arrays and tapes whose sizes depend on data need more than their %lld bytes, or a size is "
          "negative. Give their loops a bound that is a dimension, or use smaller batches.",
          plan.pool_bytes);
    }
    S* const larger = reinterpret_cast<S*>(plan.pool + start);
    for (int64_t i = task.rank; i < capacity; i += Team::threads)
      write<Assign>("pool", larger + i, read("pool", *this + i));
    task.sync();
    this->data = larger, this->stride = 1, capacity = count;
  }
};

// Zeroes the elements from `first`, `step` apart.
template <class S>
__device__ void clear(const char* name, const Array<S>& array, int64_t count, int first, int step, OW_LINE) {
  for (int64_t i = first; i < count; i += step, count_step()) write<Assign>(name, array + i, S(0), line);
}

template <class S>
__global__ void __launch_bounds__(256) clear_kernel(S* data, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * 256 + threadIdx.x;
  if (i < count) write<Assign>("arrays", data + i, S(0));
}

// An array outside any launch.
class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  ~Memory() { abi::host->release(owner_); }

  template <class S>
  S* reserve(int64_t count, bool is_zeroed, const char* failure) {
    if (count >= too_many) fail(failure);
    S* const data = static_cast<S*>(abi::host->acquire(&count, 1, sizeof(S), &owner_));
    if (is_zeroed) ow::launch(clear_kernel<S>, {(count + 255) / 256, 256}, data, count);
#if defined(OW_EMULATE)
    if (is_zeroed && abi::host->counter()) memset(data, 0, count * sizeof(S));  // a count may run only some blocks
#endif
    return data;
  }

 private:
  void* owner_ = nullptr;
};

}  // namespace ow::loop
