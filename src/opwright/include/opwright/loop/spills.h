// Keeps long sums in memory accurate on the CPU. See compiler/lower/long_sums.py.
#pragma once

#include <opwright/loop/simd/access.h>

namespace ow::loop {

// The parts of sums that have been moved aside, in doubles. The runtime holds them, by the address of each element.
//
// An addition only notes its element. A call in an inner loop, even one that seldom runs, would cost the loop its
// registers, so `drain` moves the noted elements after that loop.
template <class S>
class Spills {
 public:
  OW_INLINE Spills() {}
  Spills(const Spills&) = delete;
  OW_INLINE ~Spills() {
    if (table_) abi::host->settle(table_, false);
  }

  // True about once in 128 additions. The gaps vary, so that no pattern of indices can keep an element from its turn.
  OW_INLINE bool is_due(int32_t additions = 1) {
    if (__builtin_expect((countdown_ -= additions) > 0, 1)) return false;
    state_ = state_ * 1664525u + 1013904223u;
    countdown_ = 64 + (state_ >> 25);
    return true;
  }

  OW_INLINE uint32_t random() const { return state_ >> 8; }

  // Bit i of `lanes` stands for first[i]. Once there is no room, a note replaces one at random, or is dropped.
  OW_INLINE void note(S* first, uint64_t lanes) {
    const uint32_t slot = noted_ < room ? noted_ : random() % (noted_ + 1);
    if (lanes && slot < room) notes_[slot] = {first, lanes};
    noted_ += lanes != 0;
  }

  OW_INLINE void drain() {
    if (__builtin_expect(noted_ != 0, 0)) move_noted();
  }

  void move(S* first, int64_t count) {
    for (int64_t i = 0; i < count; i += 64) {
      table_ = abi::host->spill(table_, first + i, ~uint64_t(0) >> (64 - min(count - i, 64L)), sizeof(S));
    }
  }

  OW_INLINE void settle() {
    void* const table = table_;
    table_ = nullptr, noted_ = 0;
    if (table) abi::host->settle(table, true);
  }

 private:
  __attribute__((noinline, cold)) void move_noted() {
    for (uint32_t i = 0; i < min(noted_, room); ++i) {
      table_ = abi::host->spill(table_, notes_[i].first, notes_[i].lanes, sizeof(S));
    }
    noted_ = 0;
  }

  static constexpr uint32_t room = 128;
  struct {
    S* first;
    uint64_t lanes;
  } notes_[room];
  void* table_ = nullptr;
  int32_t countdown_ = 128;
  uint32_t state_ = 0, noted_ = 0;
};

// Whether a sum has grown large beside the term that was just added to it.
template <class V>
OW_INLINE auto dwarfs(const V& sum, const V& term) {
  return (V(256) * abs(term) < abs(sum)) & (term != V(0));
}

// Each of these follows an addition that spills.
template <class S, class E, class = std::enable_if_t<std::is_arithmetic_v<E>>>
OW_INLINE void offer(Spills<S>& spills, S* element, E term) {
  if (spills.is_due()) spills.note(element, dwarfs(*element, S(term)));
}

template <class S, class E, int N, class M = AllOn>
OW_INLINE void offer(Spills<S>& spills, S* first, const OW_VECTOR& terms, const M& mask = {}) {
  if (spills.is_due()) spills.note(first, bits(dwarfs(load<E, N>(first, mask), terms)));
}

template <class S, class E, int N, class M = AllOn>
OW_INLINE void offer(Spills<S>& spills, const Reversed<S>& address, const OW_VECTOR& terms, const M& mask = {}) {
  offer(spills, address.at(N - 1), reverse(terms), reverse(mask));
}

// All lanes may add to one element, so each counts, and one of them has its turn.
template <class S, class E, int N, class M = AllOn>
OW_INLINE void offer(Spills<S>& spills, const Indexed<S, N>& address, const OW_VECTOR& terms, const M& mask = {}) {
  if (!spills.is_due(N)) return;
  const int lane = spills.random() % N;
  S* const element = address.base + Items<int64_t, N>(address.offsets)[lane];
  spills.note(element, (lanes_on<N>(mask) >> lane & 1) && dwarfs(*element, S(Items<E, N>(terms)[lane])));
}

template <class S, class E, int N, class M = AllOn>
OW_INLINE void offer(Spills<S>& spills, const Strided<S>& address, const OW_VECTOR& terms, const M& mask = {}) {
  offer(spills, indexed(address.first, ramp<N>(0, address.step)), terms, mask);
}

}  // namespace ow::loop
