// Keeps long sums in memory accurate on the CPU. See compiler/lower/long_sums.py.
#pragma once

#include <opwright/loop/operations.h>

namespace ow::loop {

// The parts of sums that have been moved aside, in doubles. The runtime holds them, by the address of each element.
class Spills {
 public:
  Spills() = default;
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

  OW_INLINE uint32_t random() const { return state_ >> 16; }

  // Moves the element aside if it has grown large beside the term that was just added to it.
  template <class S, class E>
  OW_INLINE void offer(S* element, E term) {
    if (math::abs(*element) > 16 * math::abs(term)) table_ = abi::host->spill(table_, element, sizeof(S));
  }

  OW_INLINE void settle() {
    void* const table = table_;
    table_ = nullptr;
    if (table) abi::host->settle(table, true);
  }

 private:
  void* table_ = nullptr;
  int32_t countdown_ = 128;
  uint32_t state_ = 0;
};

}  // namespace ow::loop
