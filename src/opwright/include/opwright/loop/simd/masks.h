// Comparisons of vectors, and what is done with the masks that they give.
#pragma once

#include <opwright/loop/simd/vector.h>

namespace ow::loop {

template <int N>
using Mask = Vec<bool, N>;

// Bit i is set if lane i is on.
template <int N>
OW_INLINE uint64_t bits(const Mask<N>& mask) {
  if constexpr (is_split<N, bool>) {
    return bits(mask.low) | bits(mask.high) << N / 2;
  } else if constexpr (is_bit_mask<typename Mask<N>::Element>) {
    return mask.native;
#if defined(__AVX__)
  } else if constexpr (N == 8) {
    return __builtin_ia32_movmskps256(as<float>(mask).native);
#endif
#if defined(__SSE__)
  } else if constexpr (N == 4) {
    return __builtin_ia32_movmskps(as<float>(mask).native);
#endif
  } else {
    uint64_t found = 0;
    for (int lane = 0; lane < N; ++lane) found |= mask.native[lane] & 1 << lane;
    return found;
  }
}

template <int N>
OW_INLINE Mask<N> operator!(const Mask<N>& mask) {
  return mask ^ Mask<N>(true);
}

template <int N>
OW_INLINE bool any(const Mask<N>& mask) {
  if constexpr (is_split<N, bool>) {
    return any(mask.low | mask.high);
  } else {
    return bits(mask) != 0;
  }
}

template <int N>
OW_INLINE bool all(const Mask<N>& mask) {
  if constexpr (is_split<N, bool>) {
    return all(mask.low & mask.high);
  } else {
    return bits(mask) == (1u << N) - 1;
  }
}

template <int N, class Combine>
OW_INLINE bool reduce(const Mask<N>& mask, Combine) {
  return std::is_same_v<Combine, And> ? all(mask) : any(mask);
}

// The values are x86's.
enum Relation { equal = 0, less = 1, less_or_equal = 2, unequal = 4 };

template <Relation R, class E, int N>
OW_INLINE Mask<N> compare(const OW_VECTOR& x, const OW_VECTOR& y) {
  if constexpr (std::is_same_v<E, bool>) {
    return R == equal ? !(x ^ y) : x ^ y;
  } else if constexpr (is_split<N, E>) {
    return join(compare<R>(x.low, y.low), compare<R>(x.high, y.high));
  } else {
    const auto a = x.native, b = y.native;
#if defined(__AVX512F__)
    Mask<N> mask;
#define OW_COMPARE(name) asm(name " %3, %2, %1, %0" : "=k"(mask.native) : "v"(a), "v"(b), "i"(int(R)))
    if constexpr (std::is_same_v<E, float>) OW_COMPARE("vcmpps");
    if constexpr (std::is_same_v<E, double>) OW_COMPARE("vcmppd");
    if constexpr (std::is_same_v<E, int32_t>) OW_COMPARE("vpcmpd");
    if constexpr (std::is_same_v<E, int64_t>) OW_COMPARE("vpcmpq");
#undef OW_COMPARE
    return mask;
#else
    const auto wide = R == equal ? a == b : R == less ? a < b : R == less_or_equal ? a <= b : a != b;
    return __builtin_convertvector(wide, Native<bool, N>);
#endif
  }
}

// clang-format off
OW_VECTOR_FUNCTION Mask<N> operator==(const OW_VECTOR& a, const OW_VECTOR& b) { return compare<equal>(a, b); }
OW_VECTOR_FUNCTION Mask<N> operator!=(const OW_VECTOR& a, const OW_VECTOR& b) { return compare<unequal>(a, b); }
OW_VECTOR_FUNCTION Mask<N> operator<(const OW_VECTOR& a, const OW_VECTOR& b) { return compare<less>(a, b); }
OW_VECTOR_FUNCTION Mask<N> operator<=(const OW_VECTOR& a, const OW_VECTOR& b) { return compare<less_or_equal>(a, b); }

// Integers have no NaN to look for.
template <int N> OW_INLINE Vec<int64_t, N> max(const Vec<int64_t, N>& a, const Vec<int64_t, N>& b) { return above(a, b); }
template <int N> OW_INLINE Vec<int64_t, N> min(const Vec<int64_t, N>& a, const Vec<int64_t, N>& b) { return below(a, b); }
// clang-format on

OW_VECTOR_FUNCTION OW_VECTOR select(const Mask<N>& mask, const OW_VECTOR& x, const OW_VECTOR& y) {
  if constexpr (std::is_same_v<E, bool>) {
    return (mask & x) | ((!mask) & y);
  } else if constexpr (is_split<N, E>) {
    return {select(low(mask), x.low, y.low), select(high(mask), x.high, y.high)};
  } else {
#if defined(__AVX512F__)
    Native<E, N> chosen;
#define OW_BLEND(name) asm(name " %1, %2, %0%{%3%}" : "=v"(chosen) : "v"(x.native), "v"(y.native), "Yk"(mask.native))
    if constexpr (sizeof(E) == 4) OW_BLEND("vblendmps");
    if constexpr (sizeof(E) == 8) OW_BLEND("vblendmpd");
#undef OW_BLEND
    return chosen;
#else
    using Word = std::conditional_t<sizeof(E) == 4, int32_t, int64_t>;
    return __builtin_convertvector(mask.native, Native<Word, N>) < 0 ? x.native : y.native;
#endif
  }
}

// ramp(first, 1) < end
template <int N>
OW_INLINE Mask<N> lanes_less(int64_t first, int64_t end) {
  const uint64_t count = end <= first ? 0 : uint64_t(end) - uint64_t(first);
  return lane_numbers<int32_t, N>(CountTo<N>()) < Vec<int32_t, N>(count < N ? int32_t(count) : N);
}

OW_VECTOR_FUNCTION E first_lane(const Mask<N>& mask, const OW_VECTOR& x) {
  const int lane = __builtin_ctzll(bits(mask));
  if constexpr (std::is_same_v<E, bool>) {
    return bits(x) >> lane & 1;
  } else {
    return Items<E, N>(x)[lane];
  }
}

// It is also false where a sum of huge lanes overflows.
OW_VECTOR_FUNCTION bool all_finite(const OW_VECTOR& x) {
  if constexpr (is_split<N, E>) {
    return all_finite(x.low + x.high);
  } else {
    return !any(loop::isnan(x - x));
  }
}

OW_VECTOR_FUNCTION Mask<N> signbit(const OW_VECTOR& x) {
  using Word = std::make_signed_t<math::Bits<E>>;
  return as<Word>(x) < Vec<Word, N>(0);
}

}  // namespace ow::loop
