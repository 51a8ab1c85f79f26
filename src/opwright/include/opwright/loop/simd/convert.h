// Conversions between vectors: among the types of values, and to and from those that tensors are stored in.
#pragma once

#include <opwright/loop/simd/masks.h>

namespace ow::loop {

// The type that holds the bits of an element of type S.
template <class S>
using Raw = std::conditional_t<std::is_class_v<S>, uint16_t, std::remove_const_t<S>>;

#if defined(__AVX512F__)
constexpr bool converts_int64 = true;
#else
constexpr bool converts_int64 = false;
#endif

// Within one register. g++ 12 would widen and narrow each half of the register apart, or each lane.
template <class To, class E, int N>
OW_INLINE Vec<To, N> cast(const OW_VECTOR& x) {
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (N * (sizeof(E) > sizeof(To) ? sizeof(E) : sizeof(To)) == vector_bytes) {
    Native<To, N> y;
#define OW_CAST(From_, To_, name)                                      \
  if constexpr (std::is_same_v<E, From_> && std::is_same_v<To, To_>) { \
    asm(name " %1, %0" : "=v"(y) : "v"(x.native));                     \
    return y;                                                          \
  }
    OW_CAST(uint16_t, uint32_t, "vpmovzxwd")
    OW_CAST(uint8_t, int32_t, "vpmovzxbd")
    OW_CAST(int32_t, int64_t, "vpmovsxdq")
    OW_CAST(int32_t, double, "vcvtdq2pd")
    OW_CAST(float, double, "vcvtps2pd")
#if defined(__AVX512F__)
    OW_CAST(uint32_t, uint16_t, "vpmovdw")
    OW_CAST(float, int64_t, "vcvttps2qq")
#endif
#undef OW_CAST
  }
#endif
  return __builtin_convertvector(x.native, Native<To, N>);
}

template <class To, class E, int N>
__attribute__((noinline, cold)) void convert_items(const Items<E, N>& from, Items<To, N>& to) {
  for (int lane = 0; lane < N; ++lane) to.items[lane] = convert<To>(from[lane]);
}

template <class To, class E, int N>
OW_INLINE Vec<To, N> convert_each(const OW_VECTOR& x) {
  Items<To, N> converted;
  convert_items<To, E, N>(x, converted);
  return converted.vector();
}

template <class To, class E, int N>
OW_INLINE Vec<To, N> cast_all(const OW_VECTOR& x) {
  if constexpr (is_split<N, E, To>) {
    return join(cast_all<To>(low(x)), cast_all<To>(high(x)));
  } else {
    return cast<To>(x);
  }
}

// It gives the same as the scalar `convert`.
template <class To, class E, int N>
OW_INLINE Vec<To, N> convert(const OW_VECTOR& x) {
  if constexpr (std::is_same_v<To, E>) {
    return x;
  } else if constexpr (std::is_same_v<To, bool>) {
    if constexpr (sizeof(E) < 4) {
      return convert<bool>(cast_all<int32_t>(x));
    } else {
      return x != OW_VECTOR(0);
    }
  } else if constexpr (std::is_same_v<E, bool>) {
    using Word = std::conditional_t<sizeof(To) < 4, int32_t, To>;
    return convert<To>(select(x, Vec<Word, N>(1), Vec<Word, N>(0)));
  } else if constexpr (std::is_same_v<To, int64_t> && std::is_floating_point_v<E>) {
    if (all(abs(x) < OW_VECTOR(0x1p31))) return cast_all<int64_t>(cast_all<int32_t>(x));
    return convert_each<To>(x);
  } else if constexpr (std::is_same_v<E, int64_t> && std::is_floating_point_v<To>) {
    if constexpr (converts_int64) return convert<To>(cast_all<double>(x));
    const Vec<int32_t, N> narrow = cast_all<int32_t>(x);
    return all(cast_all<int64_t>(narrow) == x) ? cast_all<To>(narrow) : convert_each<To>(x);
  } else {
    return cast_all<To>(x);
  }
}

// The values of the elements of type S that have these bits.
template <class E, class S, int N>
OW_INLINE OW_VECTOR from_storage(const Vec<Raw<S>, N>& raw) {
  using Stored = std::remove_const_t<S>;
  if constexpr (std::is_same_v<Stored, bfloat16>) {
    return convert<E>(as<float>(cast_all<uint32_t>(raw) * Vec<uint32_t, N>(1 << 16)));
#if defined(__F16C__)
  } else if constexpr (std::is_same_v<Stored, float16> && N >= 8) {
    Native<float, N> wide;
    asm("vcvtph2ps %1, %0" : "=v"(wide) : "v"(raw.native));
    return convert<E>(Vec<float, N>(wide));
#endif
  } else if constexpr (std::is_same_v<Stored, float16>) {
    return convert<E>(all_lanes<float, N>([](uint16_t bits) { return detail::Float16Format::widen(bits); }, raw));
  } else {
    return convert<E>(raw);
  }
}

template <class S, class E, int N>
OW_INLINE Vec<Raw<S>, N> to_storage(const OW_VECTOR& value) {
  if constexpr (std::is_class_v<S>) {
    const Vec<float, N> x = convert<float>(value);
    if constexpr (std::is_same_v<S, bfloat16>) {  // as detail::round_to_bfloat16
      const Native<uint32_t, N> word = as<uint32_t>(x).native;
      const Vec<uint32_t, N> rounded = (word + 0x7fffu + (word >> 16 & 1)) >> 16;
      return cast<uint16_t>(select(x != x, Vec<uint32_t, N>(0x7fc0), rounded));
#if defined(__F16C__)
    } else if constexpr (N >= 8) {
      Native<uint16_t, N> narrow;
      asm("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x.native));
      return narrow;
#endif
    } else {
      return all_lanes<uint16_t, N>([](float each) { return detail::Float16Format::narrow(each); }, x);
    }
  } else {
    return convert<S>(value);
  }
}

}  // namespace ow::loop
