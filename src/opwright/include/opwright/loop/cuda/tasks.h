// Which task a thread works on, and how the threads of its team work together.
#pragma once

#include <opwright/cuda.h>
#include <opwright/loop/operations.h>

namespace ow::loop {

constexpr int warp_threads = 32;

// `Threads` run each task. With one lane they are neighbours. With 32, each warp has one thread of each of 32 tasks.
template <int Threads, int Lanes>
struct Team {
  static_assert(Lanes == 1 || Lanes == warp_threads);
  static constexpr int threads = Threads, lanes = Lanes;
  static constexpr bool is_block = Threads > 1 && Threads* Lanes > warp_threads;  // it waits as the whole block
  static constexpr int block = is_block ? Threads * Lanes : 128;
  static constexpr int tasks = block / Threads;  // in a block
  // Reductions pass through the first bytes of the block's shared memory.
  static constexpr int reduction_bytes = !is_block ? 0 : 8 * (Lanes > 1 ? block : warp_threads);
};

// What a kernel needs of abi::Tasks.
template <int Axes>
struct Plan {
  int64_t counts[Axes], chunks[Axes], tasks, pool_bytes;
  int32_t turns;
  char *workspace, *pool;
  unsigned long long* pool_used;

  explicit Plan(const abi::Tasks& all)
      : tasks(all.total),
        pool_bytes(all.pool_bytes),
        turns(all.turns),
        workspace(all.workspace),
        pool(all.pool),
        pool_used(all.pool_used) {
    for (int i = 0; i < Axes; ++i) counts[i] = all.counts[i], chunks[i] = all.chunks[i];
  }
};

// Along each axis a task takes `size` items, `step` apart, from `first`. So neighbouring tasks have neighbouring items.
template <int Axes, class Team>
struct Task {
  int64_t number, first[Axes], size[Axes], step[Axes];
  int rank, slot;  // of this thread in its team, and of the team in its block

  __device__ Task(const Plan<Axes>& plan, int fastest) {
    rank = threadIdx.x / Team::lanes % Team::threads;
    slot = threadIdx.x / (Team::lanes * Team::threads) * Team::lanes + threadIdx.x % Team::lanes;
    uint32_t rest = blockIdx.x * Team::tasks + slot;
    number = rest;
#pragma unroll
    for (int i = Axes; i >= 0; --i) {
      const int axis = i == Axes ? fastest : i == fastest ? -1 : i;
      if (axis < 0) continue;
      const uint32_t chunks = uint32_t(plan.chunks[axis]), own = rest % chunks;
      first[axis] = own, step[axis] = chunks, rest /= chunks;
      // Tasks that run side by side take as many items as the first of them.
      const uint32_t leader = i == Axes ? own - own % Team::lanes : own;
      const int64_t count = plan.counts[axis];
      size[axis] = count <= chunks ? 1
                   : count >> 32   ? (count - leader - 1) / chunks + 1
                                   : (uint32_t(count) - leader - 1) / chunks + 1;
    }
  }

  // The team's threads within this warp.
  __device__ static unsigned mask() {
    constexpr int width = Team::threads < warp_threads ? Team::threads : warp_threads;
    return ~0u >> (warp_threads - width) << (threadIdx.x % warp_threads / width * width);
  }

  // Orders the team's reads and writes.
  __device__ static void sync() {
    if constexpr (Team::is_block) {
      __syncthreads();
    } else if constexpr (Team::threads > 1) {
      __syncwarp(mask());
    }
  }

  // The value of the team's thread `source`, which is in this warp.
  template <class E>
  __device__ static E shuffle(E own, int source) {
    using S = std::conditional_t<std::is_same_v<E, bool>, int, E>;
    constexpr int width = Team::threads < warp_threads ? Team::threads : warp_threads;
    return E(__shfl_sync(mask(), S(own), source, width));
  }

  // Combines one value from each thread of the team, in a fixed order. All of them get the same bits.
  template <class E, class Combine>
  __device__ E reduce(E own, Combine combine) const {
    using S = std::conditional_t<std::is_same_v<E, bool>, int, E>;
    constexpr int near = Team::lanes > 1 ? 1 : Team::threads < warp_threads ? Team::threads : warp_threads;
    S value = across<near>(S(own), combine, mask());
    if constexpr (Team::is_block) {
      S* const parts = ow::shared<S>();
      sync();
      if (rank % near == 0) parts[rank / near * Team::lanes + slot] = value;
      sync();
      if constexpr (Team::lanes == 1) {
        constexpr int warps = Team::threads / warp_threads;
        value = across<warps>(parts[rank % warps], combine, ~0u);
      } else {
        value = parts[slot];
        for (int i = 1; i < Team::threads; ++i) value = combine(value, parts[i * Team::lanes + slot]);
      }
    }
    return value;
  }

  // The same among each `width` neighbouring threads of a warp.
  template <int width, class S, class Combine>
  __device__ static S across(S value, Combine combine, unsigned mask) {
#pragma unroll
    for (int distance = width / 2; distance; distance /= 2) {
      value = combine(value, S(__shfl_xor_sync(mask, value, distance)));
    }
    // Other operations prefer their first argument at a tie.
    return width == 1 || std::is_same_v<Combine, Add> ? value : S(__shfl_sync(mask, value, 0, width));
  }
};

}  // namespace ow::loop
