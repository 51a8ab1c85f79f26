// Two neighbouring bfloat16 values as one 32-bit word. Each is the upper half of a float, so a loop over such words
// converts with shifts and masks, and never moves a value from one vector lane to another.
#pragma once

#include <opwright/math/bits.h>

namespace ow::detail {

struct Pair {
  static constexpr uint32_t upper = 0xffff0000u;

  uint16_t halves[2];

  OW_INLINE float low() const { return math::from_bits(word() << 16); }
  OW_INLINE float high() const { return math::from_bits(word() & upper); }

  OW_INLINE void set(float low, float high) {
    const uint32_t both = round_to_bfloat16(low) >> 16 | (round_to_bfloat16(high) & upper);
    __builtin_memcpy(halves, &both, sizeof both);
  }

 private:
  OW_INLINE uint32_t word() const {
    uint32_t both;
    __builtin_memcpy(&both, halves, sizeof both);
    return both;
  }
};

}  // namespace ow::detail
