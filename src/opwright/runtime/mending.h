// A second, careful try at the elementwise derivatives that are not finite; see elementwise/dual.h.
#pragma once

#include <fenv.h>
#include <opwright/half.h>

#include "walk.h"

namespace ow::runtime {

// The processor notes for free whether this thread's arithmetic has made a NaN or an infinity, or has underflowed.
constexpr int range_flags = FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO | FE_UNDERFLOW;

inline bool has_left_range() { return fetestexcept(range_flags); }

inline void clear_range_flags() {
  if (has_left_range()) feclearexcept(range_flags);  // which is much slower than asking
}

template <class U>
bool all_finite(const U* values, int64_t count) {
  int32_t found = 0;
#pragma omp simd reduction(| : found)
  for (int64_t j = 0; j < count; ++j) found |= acc_t<U>(values[j]) * 0 != 0;
  return !found;
}

// `data` has `count` values of U for each operand.
template <class U>
void mend_non_finite(const Walk& walk, abi::Mend* mend, void* const* data, int64_t count) {
  const auto at = [&](int32_t i, int64_t j) { return static_cast<U*>(data[i]) + j; };
  const auto is_sound = [&](int64_t first, int64_t length) {
    for (int32_t i = walk.inputs; i < walk.count; ++i) {
      if (walk.operands[i].data && !all_finite(at(i, first), length)) return false;
    }
    return true;
  };
  if (is_sound(0, count)) return;
  if (!mend) Call::active->ask_for_code(walk.code, ", in its careful variant");
  acc_t<U> values[abi::max_operands];
  for (int64_t j = 0; j < count; ++j) {
    if (is_sound(j, 1)) continue;
    for (int32_t i = 0; i < walk.count; ++i) values[i] = *at(i, j);
    mend(values, values + walk.inputs, walk.scalars, walk.present);
    for (int32_t i = walk.inputs; i < walk.count; ++i) *at(i, j) = U(values[i]);
  }
}

}  // namespace ow::runtime
