// Barriers, shuffles, votes and warp reductions. They are macros, so that an error can say where threads are stuck.
#pragma once

#include <opwright/emulate/engine.h>
#include <string.h>

namespace ow::emulate {

enum class Shuffle { index, up, down, butterfly };

template <class V>
uint64_t lane_bits(V value) {
  static_assert(sizeof(V) <= 8, "a lane can offer up to 8 bytes");
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class V>
V lane_value(uint64_t bits) {
  V value;
  memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

// The warp is cut into segments of `width` lanes. A lane whose source is out of bounds keeps its own value.
inline int source_lane(Shuffle kind, int self, unsigned operand, int width) {
  const int first = self & -width, last = first + width - 1, step = int(operand % warpSize);
  switch (kind) {
    case Shuffle::index:
      return first + step % width;
    case Shuffle::up:
      return self - step >= first ? self - step : self;
    case Shuffle::down:
      return self + step <= last ? self + step : self;
    default:
      return (self ^ step) <= last ? self ^ step : self;
  }
}

template <class V>
V shuffle(Shuffle kind, const char* name, Site site, unsigned mask, V value, unsigned operand, int width = warpSize) {
  if (width < 1 || width > warpSize || (width & (width - 1))) trap("gave a width other than 1, 2, 4 ... 32", site);
  const int source = source_lane(kind, lane(), operand, width);
  const Lanes lanes = exchange(name, site, mask, lane_bits(value));
  // What an absent lane holds is undefined. All ones is NaN in every floating-point type, so using it shows.
  return lane_value<V>(lanes.present >> source & 1 ? lanes.values[source] : ~uint64_t(0));
}

inline unsigned lanes_holding(const Lanes& lanes, uint64_t value) {
  unsigned found = 0;
  for (int i = 0; i < warpSize; ++i) found |= unsigned((lanes.present >> i & 1) && lanes.values[i] == value) << i;
  return found;
}

inline unsigned ballot(const char* name, Site site, unsigned mask, int vote, bool sought = true) {
  return lanes_holding(exchange(name, site, mask, vote != 0), sought);
}

template <class V>
unsigned match_any(Site site, unsigned mask, V value) {
  return lanes_holding(exchange("__match_any_sync", site, mask, lane_bits(value)), lane_bits(value));
}

template <class V>
unsigned match_all(Site site, unsigned mask, V value, int* same) {
  const Lanes lanes = exchange("__match_all_sync", site, mask, lane_bits(value));
  *same = lanes_holding(lanes, lane_bits(value)) == lanes.present;
  return *same ? mask : 0;
}

template <class Combine, class V>
auto reduce(const char* name, Site site, Combine combine, unsigned mask, V value) {
  auto total = +value;
  static_assert(sizeof(total % 1) == 4, "warp reductions take 32-bit integers");
  const Lanes lanes = exchange(name, site, mask, lane_bits(total));
  for (int i = 0; i < warpSize; ++i) {
    if (i != lane() && (lanes.present >> i & 1)) total = combine(total, lane_value<decltype(total)>(lanes.values[i]));
  }
  return total;
}

struct WarpBarrier {
  Site site;
  void operator()(unsigned mask = ~0u) const { exchange("__syncwarp", site, mask, 0); }
};

}  // namespace ow::emulate

#define __syncthreads() void(ow::emulate::barrier(OW_SITE, false))
#define __syncthreads_count(...) ow::emulate::barrier(OW_SITE, int(__VA_ARGS__) != 0)
#define __syncthreads_or(...) int(ow::emulate::barrier(OW_SITE, int(__VA_ARGS__) != 0) != 0)
#define __syncthreads_and(...) int(ow::emulate::barrier(OW_SITE, int(__VA_ARGS__) == 0) == 0)
#define __syncwarp(...) ow::emulate::WarpBarrier{OW_SITE}(__VA_ARGS__)
#define __activemask() ow::emulate::active_lanes(OW_SITE)

#define OW_SHUFFLE(kind, name, ...) ow::emulate::shuffle(ow::emulate::Shuffle::kind, name, OW_SITE, __VA_ARGS__)
#define __shfl_sync(...) OW_SHUFFLE(index, "__shfl_sync", __VA_ARGS__)
#define __shfl_up_sync(...) OW_SHUFFLE(up, "__shfl_up_sync", __VA_ARGS__)
#define __shfl_down_sync(...) OW_SHUFFLE(down, "__shfl_down_sync", __VA_ARGS__)
#define __shfl_xor_sync(...) OW_SHUFFLE(butterfly, "__shfl_xor_sync", __VA_ARGS__)

#define __ballot_sync(...) ow::emulate::ballot("__ballot_sync", OW_SITE, __VA_ARGS__)
#define __any_sync(...) int(ow::emulate::ballot("__any_sync", OW_SITE, __VA_ARGS__) != 0)
#define __all_sync(...) int(ow::emulate::ballot("__all_sync", OW_SITE, __VA_ARGS__, false) == 0)
#define __match_any_sync(...) ow::emulate::match_any(OW_SITE, __VA_ARGS__)
#define __match_all_sync(...) ow::emulate::match_all(OW_SITE, __VA_ARGS__)

#define OW_REDUCE(name, result, ...) \
  ow::emulate::reduce(name, OW_SITE, [](auto a, auto b) { return result; }, __VA_ARGS__)
#define __reduce_add_sync(...) OW_REDUCE("__reduce_add_sync", unsigned(a) + unsigned(b), __VA_ARGS__)
#define __reduce_min_sync(...) OW_REDUCE("__reduce_min_sync", b < a ? b : a, __VA_ARGS__)
#define __reduce_max_sync(...) OW_REDUCE("__reduce_max_sync", a < b ? b : a, __VA_ARGS__)
#define __reduce_and_sync(...) OW_REDUCE("__reduce_and_sync", a& b, __VA_ARGS__)
#define __reduce_or_sync(...) OW_REDUCE("__reduce_or_sync", a | b, __VA_ARGS__)
#define __reduce_xor_sync(...) OW_REDUCE("__reduce_xor_sync", a ^ b, __VA_ARGS__)
