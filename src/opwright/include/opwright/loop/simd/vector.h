// A vector of any power of two of lanes. One that a register cannot hold is a pair of halves.
#pragma once

#include <opwright/loop/operations.h>

namespace ow::loop {

using math::vector_bytes;

// Without AVX-512's mask registers, a lane of a mask is 32 bits that are all ones or all zeros.
template <class E>
using Lane = std::conditional_t<std::is_same_v<E, bool>, int32_t, E>;

// Whether N lanes of any of these types take more than one register.
template <int N, class... E>
constexpr bool is_split = ((N * sizeof(Lane<E>) > vector_bytes) || ...);

template <class E, int N>
struct Register {
  typedef Lane<E> Type __attribute__((vector_size(N * sizeof(Lane<E>))));
  typedef Lane<E> InMemory __attribute__((vector_size(N * sizeof(Lane<E>)), aligned(sizeof(Lane<E>)), may_alias));
};
template <class E, int N>
using Native = typename Register<E, N>::Type;

template <class E, int N, bool = is_split<N, E>>
struct Vec {
  using Element = E;
  static constexpr int lanes = N;
  Native<E, N> native;

  Vec() = default;
  OW_INLINE Vec(Native<E, N> native) : native(native) {}
  // Subtracting keeps the sign of a zero.
  OW_INLINE explicit Vec(E x) : native((std::is_same_v<E, bool> ? -Lane<E>(x) : Lane<E>(x)) - Native<E, N>{}) {}
};

template <class E, int N>
struct Vec<E, N, true> {
  using Element = E;
  static constexpr int lanes = N;
  Vec<E, N / 2> low, high;

  Vec() = default;
  OW_INLINE Vec(const Vec<E, N / 2>& low, const Vec<E, N / 2>& high) : low(low), high(high) {}
  OW_INLINE explicit Vec(E x) : low(x), high(low) {}
};

#if defined(__AVX512F__)
template <int N>
struct Vec<bool, N, false> {
  using Element = bool;
  static constexpr int lanes = N;
  static constexpr uint16_t full = (1 << N) - 1;
  uint16_t native;  // a bit for each lane

  Vec() = default;
  OW_INLINE explicit Vec(bool x) : native(x ? full : 0) {}
  static OW_INLINE Vec of(uint16_t bits) {
    Vec mask;
    mask.native = bits;
    return mask;
  }
};
template <class E>
constexpr bool is_bit_mask = std::is_same_v<E, bool>;
#else
template <class E>
constexpr bool is_bit_mask = false;
#endif

#define OW_VECTOR_FUNCTION  \
  template <class E, int N> \
  OW_INLINE
#define OW_VECTOR Vec<E, N>

template <int... I>
struct Indices {};
template <int N, int... I>
struct CountTo : CountTo<N - 1, N - 1, I...> {};
template <int... I>
struct CountTo<0, I...> : Indices<I...> {};

// The lanes with these numbers. Those of b are numbered after those of a.
template <int... I, class E, int N>
OW_INLINE Vec<E, sizeof...(I)> shuffle(const OW_VECTOR& a, const OW_VECTOR& b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a.native, b.native, I...);
#else
  return Native<E, sizeof...(I)>{(I < N ? a : b).native[I % N]...};
#endif
}

template <int First, class E, int N, int... I>
OW_INLINE Vec<E, sizeof...(I)> slice(const OW_VECTOR& a, const OW_VECTOR& b, Indices<I...>) {
  return shuffle<(First + I)...>(a, b);
}

OW_VECTOR_FUNCTION Vec<E, N / 2> low(const OW_VECTOR& x) {
  if constexpr (is_split<N, E>) {
    return x.low;
  } else if constexpr (is_bit_mask<E>) {
    return Vec<E, N / 2>::of(x.native & Vec<E, N / 2>::full);
  } else {
    return slice<0>(x, x, CountTo<N / 2>());
  }
}

OW_VECTOR_FUNCTION Vec<E, N / 2> high(const OW_VECTOR& x) {
  if constexpr (is_split<N, E>) {
    return x.high;
  } else if constexpr (is_bit_mask<E>) {
    return Vec<E, N / 2>::of(x.native >> N / 2);
  } else {
    return slice<N / 2>(x, x, CountTo<N / 2>());
  }
}

OW_VECTOR_FUNCTION Vec<E, 2 * N> join(const OW_VECTOR& low, const OW_VECTOR& high) {
  if constexpr (is_split<2 * N, E>) {
    return {low, high};
  } else if constexpr (is_bit_mask<E> && N == 8) {
    Vec<E, 16> both;
    asm("kunpckbw %1, %2, %0" : "=k"(both.native) : "k"(low.native), "k"(high.native));
    return both;
  } else if constexpr (is_bit_mask<E>) {
    return Vec<E, 2 * N>::of(low.native | high.native << N);
  } else {
    return slice<0>(low, high, CountTo<2 * N>());
  }
}

// The same bits as lanes of another type of that size.
template <class To, class E, int N>
OW_INLINE Vec<To, N> as(const OW_VECTOR& x) {
  if constexpr (is_split<N, E>) {
    return {as<To>(x.low), as<To>(x.high)};
  } else {
    return Native<To, N>(x.native);
  }
}

// clang-format off
#define OW_BINARY(name, expression) \
  OW_VECTOR_FUNCTION OW_VECTOR name(const OW_VECTOR& x, const OW_VECTOR& y) { \
    if constexpr (is_split<N, E>) { \
      return {name(x.low, y.low), name(x.high, y.high)}; \
    } else { \
      const auto a = x.native, b = y.native; \
      OW_VECTOR result; \
      result.native = expression; \
      return result; \
    } \
  }
OW_BINARY(operator+, a + b) OW_BINARY(operator-, a - b) OW_BINARY(operator*, a * b) OW_BINARY(operator/, a / b)
OW_BINARY(operator&, a & b) OW_BINARY(operator|, a | b) OW_BINARY(operator^, a ^ b)
OW_BINARY(above, a < b ? b : a) OW_BINARY(below, b < a ? b : a)
OW_BINARY(shl, a << (b & 63)) OW_BINARY(shr, a >> (b & 63))
OW_BINARY(ushr, (Native<E, N>(Native<uint64_t, N>(a) >> Native<uint64_t, N>(b & 63))))
#undef OW_BINARY
    // clang-format on

    OW_VECTOR_FUNCTION OW_VECTOR operator-(const OW_VECTOR& x) {
  if constexpr (is_split<N, E>) {
    return {-x.low, -x.high};
  } else {
    return -x.native;
  }
}

OW_VECTOR_FUNCTION OW_VECTOR abs(const OW_VECTOR& x) {
  using Bits = math::Bits<E>;
  return as<E>(as<Bits>(x) & Vec<Bits, N>(~math::sign_bit<E>));
}

// The lanes as an array, for code that takes them one at a time.
template <class E, int N>
struct Items {
  alignas(N * sizeof(E) < vector_bytes ? N * sizeof(E) : vector_bytes) E items[N];

  Items() = default;
  OW_INLINE Items(const OW_VECTOR& x) { write(items, x); }
  OW_INLINE E operator[](int lane) const { return items[lane]; }
  OW_INLINE OW_VECTOR vector() const { return read<N>(items); }

  template <int M>
  static OW_INLINE void write(E* data, const Vec<E, M>& x) {
    if constexpr (is_split<M, E>) {
      write(data, x.low), write(data + M / 2, x.high);
    } else {
      *reinterpret_cast<typename Register<E, M>::InMemory*>(data) = x.native;
    }
  }
  template <int M>
  static OW_INLINE Vec<E, M> read(const E* data) {
    if constexpr (is_split<M, E>) {
      return {read<M / 2>(data), read<M / 2>(data + M / 2)};
    } else {
      return Native<E, M>(*reinterpret_cast<const typename Register<E, M>::InMemory*>(data));
    }
  }
};

// A scalar function on each lane. This is for those that have no vector code, such as an integer division.
template <class R, int N, class Function, class... E>
OW_INLINE Vec<R, N> each_lane(Function function, const Vec<E, N>&... x) {
  Items<R, N> result;
  [&](const Items<E, N>&... items) __attribute__((always_inline)) {
    for (int lane = 0; lane < N; ++lane) result.items[lane] = function(items[lane]...);
  }(x...);
  return result.vector();
}

// The same for the branch-free functions of math/, which become vector code that gives the scalar code's bits.
template <class R, int N, class Function, class... E>
OW_INLINE Vec<R, N> all_lanes(Function function, const Vec<E, N>&... x) {
  Items<R, N> result;
  [&](const Items<E, N>&... items) __attribute__((always_inline)) {
#pragma omp simd
    for (int lane = 0; lane < N; ++lane) result.items[lane] = function(items[lane]...);
  }(x...);
  return result.vector();
}

OW_VECTOR_FUNCTION OW_VECTOR mad(const OW_VECTOR& x, const OW_VECTOR& y, const OW_VECTOR& z) {
  if constexpr (is_split<N, E>) {
    return {mad(x.low, y.low, z.low), mad(x.high, y.high, z.high)};
  } else if constexpr (!math::has_fma) {
    return x * y + z;
  } else {
    [[maybe_unused]] const auto a = x.native, b = y.native, c = z.native;
#if __has_builtin(__builtin_elementwise_fma)
    return __builtin_elementwise_fma(a, b, c);
#else
#if defined(__AVX512F__)
    if constexpr (sizeof a == 64 && N == 16) return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
    if constexpr (sizeof a == 64 && N == 8) return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
#endif
#if defined(__FMA__)
    if constexpr (sizeof a == 32 && N == 8) return __builtin_ia32_vfmaddps256(a, b, c);
    if constexpr (sizeof a == 32 && N == 4) return __builtin_ia32_vfmaddpd256(a, b, c);
    if constexpr (sizeof a == 16 && N == 4) return __builtin_ia32_vfmaddps(a, b, c);
    if constexpr (sizeof a == 16 && N == 2) return __builtin_ia32_vfmaddpd(a, b, c);
#else
    return all_lanes<E, N>([](E p, E q, E r) { return math::fma(p, q, r); }, x, y, z);
#endif
#endif
  }
}

template <class E, int N, int First = 0, int... I>
OW_INLINE OW_VECTOR lane_numbers(Indices<I...>) {
  if constexpr (is_split<N, E>) {
    return {lane_numbers<E, N / 2, First>(CountTo<N / 2>()), lane_numbers<E, N / 2, First + N / 2>(CountTo<N / 2>())};
  } else {
    return Native<E, N>{E(First + I)...};
  }
}

template <int N>
OW_INLINE Vec<int64_t, N> ramp(int64_t base, int64_t step) {
  return Vec<int64_t, N>(base) + Vec<int64_t, N>(step) * lane_numbers<int64_t, N>(CountTo<N>());
}

// The last K lanes of `before`, and then the first of x.
template <int K, class E, int N>
OW_INLINE OW_VECTOR slide(const OW_VECTOR& before, const OW_VECTOR& x) {
  if constexpr (!is_split<N, E>) {
    return slice<N - K>(before, x, CountTo<N>());
  } else if constexpr (K <= N / 2) {
    return {slide<K>(before.high, x.low), slide<K>(x.low, x.high)};
  } else {
    return {slide<K - N / 2>(before.low, before.high), slide<K - N / 2>(before.high, x.low)};
  }
}

template <int M, class E, int N>
OW_INLINE Vec<E, M> fold(const OW_VECTOR& x) {
  if constexpr (M == N) {
    return x;
  } else {
    return fold<M>(low(x) + high(x));
  }
}

template <int Distance, class E, int N, class Combine, int... I>
OW_INLINE E reduce_register(const OW_VECTOR& x, Combine combine, Indices<I...> lanes) {
  if constexpr (Distance == 0) {
    return x.native[0];
  } else {
    return reduce_register<Distance / 2>(combine(x, shuffle<(I ^ Distance)...>(x, x)), combine, lanes);
  }
}

// Combines the lanes in a fixed order.
template <class E, int N, class Combine>
OW_INLINE E reduce(const OW_VECTOR& x, Combine combine) {
  if constexpr (N * sizeof(E) > 16) {
    return reduce(combine(low(x), high(x)), combine);
  } else {
    return reduce_register<N / 2>(x, combine, CountTo<N>());
  }
}

}  // namespace ow::loop
