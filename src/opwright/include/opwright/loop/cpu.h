// What the generated code of a loop operator needs on the CPU: tasks, local arrays, and vectors.
#pragma once

#include <opwright/loop/simd/access.h>
#include <opwright/loop/simd/division.h>
#include <opwright/loop/spills.h>
#include <stddef.h>

namespace ow::loop {

// The items of one task: along each axis, `size` from `first`.
template <int Axes>
struct Task {
  int64_t chunk[Axes], first[Axes], size[Axes];

  __attribute__((noinline)) Task(const abi::Tasks& tasks, int64_t number) {
    for (int i = Axes - 1; i >= 0; --i) {
      const int64_t unit = i == tasks.fastest ? tasks.unit : 1, units = (tasks.counts[i] - 1) / unit + 1;
      const int64_t least = units / tasks.chunks[i], longer = units % tasks.chunks[i];
      chunk[i] = number % tasks.chunks[i];
      number /= tasks.chunks[i];
      first[i] = (chunk[i] * least + min(chunk[i], longer)) * unit;
      size[i] = min((least + (chunk[i] < longer)) * unit, tasks.counts[i] - first[i]);
    }
  }

  template <class S>
  S* copy(const abi::Share& share) const {
    int64_t number = 0;
    for (int i = 0; i < Axes; ++i) number += chunk[i] * share.steps[i];
    return number ? static_cast<S*>(share.others) + (number - 1) * share.numel : static_cast<S*>(share.data);
  }
};

template <class Combine, class S>
void merge(void* into, const void* from, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) update<Combine>(static_cast<S*>(into) + i, static_cast<const S*>(from)[i]);
}

template <class Combine, class S>
abi::Share share(S* data, int64_t numel, uint32_t axes, S identity) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &identity, sizeof identity);
  return {data, numel, sizeof(S), axes, false, bits, merge<Combine, S>};
}

template <class Run>
void launch(const abi::Work& work, abi::Tasks& tasks, Run run) {
  const auto range = [](int64_t first, int64_t end, void* state) { (*static_cast<Run*>(state))(first, end); };
  work.launch(work, tasks, range, &run);
}

// The memory of one local array or tape. A thread keeps it from one item to the next.
class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  ~Memory() { abi::host->release(owner_); }

  // Keeps the contents.
  template <class S>
  OW_INLINE S* reserve(int64_t count, const char* failure) {
    if (__builtin_expect(uint64_t(count) * sizeof(S) > capacity_ || count >= too_many, 0)) {
      grow(count, sizeof(S), failure);
    }
    return static_cast<S*>(__builtin_assume_aligned(data_, 64));
  }

 private:
  __attribute__((noinline)) void grow(int64_t count, size_t item_bytes, const char* failure) {
    const size_t wanted = size_t(count) * item_bytes, bytes = wanted > 2 * capacity_ ? wanted : 2 * capacity_;
    if (count >= too_many) fail(failure);
    const int64_t one = 1;
    void* owner;
    void* const data = abi::host->acquire(&one, 1, bytes, &owner);
    if (capacity_) __builtin_memcpy(data, data_, capacity_);
    abi::host->release(owner_);
    owner_ = owner, data_ = data, capacity_ = bytes;
  }

  void *owner_ = nullptr, *data_ = nullptr;
  size_t capacity_ = 0;
};

template <class S>
OW_INLINE void clear(S* data, int64_t count) {
  if (count) __builtin_memset(data, 0, count * sizeof(S));
}

// Asks the second-level cache for N elements. It cannot fault, so they may lie outside the tensor.
template <int N, class S>
OW_INLINE void prefetch(const S* first) {
#pragma GCC unroll 8
  for (int i = 0; i < N; i += 64 / sizeof(S)) __builtin_prefetch(first + i, 0, 2);
}

[[noreturn]] __attribute__((cold, noinline)) inline void retry() {
  abi::host->retry();
  __builtin_unreachable();
}

template <class S>
void retry_unless_finite(const S* data, int64_t count) {
  const auto range = [](int64_t begin, int64_t end, void* state) {
    using E = acc_t<S>;
    constexpr int N = vector_bytes / sizeof(E);
    const S* const items = static_cast<const S*>(state);
    for (; begin + N <= end; begin += N) {
      if (!all_finite(load<E, N>(items + begin))) retry();
    }
    if (!all_finite(load<E, N>(items + begin, lanes_less<N>(begin, end)))) retry();
  };
  abi::host->parallel_for(count, 1 << 17, range, const_cast<S*>(data));
}

OW_INLINE void claim(int64_t* owner, int64_t item, bool only_adds, const char* clash) {
  int64_t seen = __atomic_load_n(owner, __ATOMIC_RELAXED), next;
  do next = next_owner(seen, item, only_adds, clash);
  while (next != seen && !__atomic_compare_exchange_n(owner, &seen, next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

template <class Address, int N, class M = AllOn>
OW_INLINE void claim(const Address& owners, const Vec<int64_t, N>& items, bool only_adds, const char* clash,
                     const M& mask = {}) {
  each_element(owners, items, mask, [&](int64_t* owner, int64_t item) { claim(owner, item, only_adds, clash); });
}

}  // namespace ow::loop
