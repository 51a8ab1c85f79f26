// The order in which emulated blocks, and the threads of a block, get their turn.
#pragma once

#include <stdint.h>

namespace ow::emulate {

// A permutation of [0, count) that takes no memory, since a grid can be huge.
class Order {
 public:
  // `schedule` is 0 for forward, -1 for reverse, or a seed. Each `round` of one seed gives another shuffle.
  Order(int64_t schedule, uint64_t count, uint64_t round)
      : schedule_(schedule), count_(count), key_(mix(mix(uint64_t(schedule)) + round)) {
    while (half_bits_ < 32 && uint64_t(1) << 2 * half_bits_ < count) ++half_bits_;
  }

  uint64_t operator[](uint64_t turn) const {
    if (schedule_ <= 0) return schedule_ == 0 ? turn : count_ - 1 - turn;
    // Repeating a permutation of a larger range until it lands in this one is a permutation too.
    do turn = scramble(turn);
    while (turn >= count_);
    return turn;
  }

 private:
  static uint64_t mix(uint64_t x) {
    for (int i = 0; i < 2; ++i) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15u + 1;
    return x ^ x >> 32;
  }

  // A Feistel network.
  uint64_t scramble(uint64_t x) const {
    const uint64_t mask = (uint64_t(1) << half_bits_) - 1;
    uint64_t left = x >> half_bits_, right = x & mask;
    for (uint64_t pass = 0; pass < 4; pass += 2) {
      left ^= mix(key_ + 4 * right + pass) & mask;
      right ^= mix(key_ + 4 * left + pass + 1) & mask;
    }
    return left << half_bits_ | right;
  }

  int64_t schedule_;
  uint64_t count_, key_;
  int half_bits_ = 1;
};

}  // namespace ow::emulate
