// What the generated code of a loop operator needs on CUDA. One task is run by a team: a thread, a warp or a block.
#pragma once

#include <opwright/cuda.h>
#include <opwright/loop/operations.h>

namespace ow::loop {

constexpr int block_threads = 256, warp_threads = 32;

// What a kernel needs of abi::Tasks.
template <int Axes>
struct Plan {
  int64_t counts[Axes], chunks[Axes], tasks, pool_bytes;
  int32_t team;
  char *workspace, *pool;
  unsigned long long* pool_used;

  explicit Plan(const abi::Tasks& all)
      : tasks(all.total),
        pool_bytes(all.pool_bytes),
        team(all.team),
        workspace(all.workspace),
        pool(all.pool),
        pool_used(all.pool_used) {
    for (int i = 0; i < Axes; ++i) counts[i] = all.counts[i], chunks[i] = all.chunks[i];
  }
};

// Along each axis a task takes `size` items, `step` apart, from `first`. So neighbouring tasks have neighbouring items.
template <int Axes, bool HasTeam>
struct Task {
  int64_t number, first[Axes], size[Axes], step[Axes];
  int rank, team;  // this thread, of so many

  __device__ Task(const Plan<Axes>& plan, int fastest) : team(HasTeam ? plan.team : 1) {
    const uint32_t thread = blockIdx.x * block_threads + threadIdx.x;
    uint32_t rest = thread / team;
    number = rest, rank = thread % team;
#pragma unroll
    for (int i = Axes; i >= 0; --i) {
      const int axis = i == Axes ? fastest : i == fastest ? -1 : i;
      if (axis < 0) continue;
      step[axis] = plan.chunks[axis];
      first[axis] = rest % uint32_t(step[axis]), rest /= uint32_t(step[axis]);
      size[axis] = step[axis] == plan.counts[axis] ? 1 : trip_count(first[axis], plan.counts[axis], step[axis]);
    }
  }

  // Orders the team's reads and writes.
  __device__ void sync() const {
    if (team > warp_threads) {
      __syncthreads();
    } else if (HasTeam) {
      __syncwarp();
    }
  }

  // Combines one value from each thread of the team, in a fixed order. All of them get the same bits.
  template <class E, class Combine>
  __device__ E reduce(E own, Combine combine) const {
    using S = std::conditional_t<std::is_same_v<E, bool>, int, E>;
    S value = own;
    if (team == 1) return own;
    for (int distance = warp_threads / 2; distance; distance /= 2) {
      value = combine(value, S(__shfl_xor_sync(~0u, value, distance)));
    }
    value = __shfl_sync(~0u, value, 0);
    if (team == warp_threads) return value;
    S* const warps = ow::shared<S>();
    __syncthreads();
    if (rank % warp_threads == 0) warps[rank / warp_threads] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < block_threads / warp_threads; ++warp) value = combine(value, warps[warp]);
    return value;
  }
};

// What a kernel needs of abi::Share.
template <class S, int Axes>
struct Shared {
  S *data, *others;
  int64_t numel, steps[Axes];
  bool atomic;

  explicit Shared(const abi::Share& share)
      : data(static_cast<S*>(share.data)),
        others(static_cast<S*>(share.others)),
        numel(share.numel),
        atomic(share.atomic) {
    for (int i = 0; i < Axes; ++i) steps[i] = share.steps[i];
  }

  template <class Task>
  __device__ S* copy(const Task& task) const {
    int64_t number = 0;
    for (int i = 0; i < Axes; ++i) number += task.first[i] * steps[i];
    return number ? others + (number - 1) * numel : data;
  }

  template <class Combine, class E>
  __device__ void update(S* element, E value) const {
    if constexpr (!std::is_same_v<Combine, Add>) {
      detail::device_atomic_replace(element, S(value), [](S given, S held) {
        const S result = Combine()(held, given);
        return result != held && (result == result || held == held);
      });
    } else if (atomic) {
      detail::device_atomic_add(element, S(value));
    } else {
      *element += value;
    }
  }
};

// Only sums get copies. The result of any other update does not depend on the order.
template <class Combine, class S>
abi::Share share(S* data, int64_t numel, uint32_t axes, S) {
  return {data, numel, sizeof(S), axes, !std::is_same_v<Combine, Add>, 0, nullptr};
}

// A local array. Where each thread has its own, they are interleaved, so that a warp's accesses coalesce.
template <class S>
struct Array {
  S* data;
  int64_t stride;

  __device__ S& operator[](int64_t i) const { return data[i * stride]; }
  __device__ S* operator+(int64_t i) const { return data + i * stride; }
};

// Takes the task's part of the workspace for one array, and moves `next` past that of all tasks.
template <class S, int Axes, bool HasTeam>
__device__ Array<S> take(char*& next, int64_t count, const Plan<Axes>& plan, const Task<Axes, HasTeam>& task) {
  S* const all = reinterpret_cast<S*>(next);
  next += bytes<S>(count) * plan.tasks;
  return HasTeam ? Array<S>{all + task.number * count, 1} : Array<S>{all + task.number, plan.tasks};
}

// An array whose size depends on data. It comes from a pool, since the host would have to wait to learn that size.
template <class S>
struct Pooled : Array<S> {
  int64_t capacity = 0;

  template <int Axes, bool HasTeam>
  __device__ void reserve(int64_t count, const Plan<Axes>& plan, const Task<Axes, HasTeam>& task) {
    if (count <= capacity) return;
    count = loop::max(count, loop::min(2 * capacity, int64_t(too_many)));
    const unsigned long long size = bytes<S>(count), own = task.rank ? 0 : atomicAdd(plan.pool_used, size);
    const unsigned long long start = task.reduce(own, Add());
    if (start + size > uint64_t(plan.pool_bytes)) {
      fail(
          "the local arrays and tapes whose sizes depend on data need more than their %lld bytes, or a size is "
          "negative. Give their loops a bound that is a dimension, or use smaller batches.",
          plan.pool_bytes);
    }
    S* const larger = reinterpret_cast<S*>(plan.pool + start);
    for (int64_t i = task.rank; i < capacity; i += task.team) larger[i] = this->data[i];
    task.sync();
    this->data = larger, this->stride = 1, capacity = count;
  }
};

template <class Elements, class Task>
__device__ void clear(Elements& array, int64_t count, const Task& task) {
  task.sync();
  for (int64_t i = task.rank; i < count; i += task.team) array[i] = 0;
  task.sync();
}

template <class S>
__global__ void __launch_bounds__(block_threads) clear_kernel(S* data, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * block_threads + threadIdx.x;
  if (i < count) data[i] = 0;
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
    if (is_zeroed)
      ow::launch(clear_kernel<S>, {(count + block_threads - 1) / block_threads, block_threads}, data, count);
    return data;
  }

 private:
  void* owner_ = nullptr;
};

__device__ inline void claim(int64_t* owner, int64_t item, bool only_adds, const char* clash) {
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

// A block sums 32 elements over the other copies, in a fixed order, and adds that to the first.
template <class S>
__global__ void __launch_bounds__(block_threads) sum_kernel(S* data, const S* others, int64_t numel, int64_t count) {
  constexpr int groups = block_threads / warp_threads;
  S* const parts = ow::shared<S>();
  const int64_t element = int64_t(blockIdx.x) * warp_threads + threadIdx.x % warp_threads;
  S total = 0;
  for (int64_t copy = threadIdx.x / warp_threads; copy < count && element < numel; copy += groups) {
    total += others[copy * numel + element];
  }
  parts[threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.x >= warp_threads || element >= numel) return;
  for (int group = 1; group < groups; ++group) total += parts[group * warp_threads + threadIdx.x];
  data[element] += total;
}

template <class S>
void sum_copies(const abi::Share& share) {
  if (share.copies < 2) return;
  const int64_t blocks = (share.numel + warp_threads - 1) / warp_threads;
  ow::launch(sum_kernel<S>, {blocks, block_threads, block_threads * sizeof(S)}, static_cast<S*>(share.data),
             static_cast<const S*>(share.others), share.numel, share.copies - 1);
}

template <class... Parameters, class... Arguments>
void start(void (*kernel)(Parameters...), const abi::Tasks& tasks, Arguments... arguments) {
  const int64_t blocks = (tasks.total * tasks.team + block_threads - 1) / block_threads;
  ow::launch(kernel, {blocks, block_threads, block_threads / warp_threads * sizeof(double)}, arguments...);
}

// Calls `run` once the runtime has cut the nest into tasks, unless there are none.
template <class Run>
void launch(const abi::Work& work, abi::Tasks& tasks, Run run) {
  work.launch(work, tasks, [](int64_t, int64_t, void* state) { (*static_cast<Run*>(state))(); }, &run);
}

}  // namespace ow::loop
