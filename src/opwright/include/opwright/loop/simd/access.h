// Loads and stores of vectors. A lane that a mask turns off touches no memory, and loads as zero.
//
// The address of a vector is a plain pointer if its lanes are neighbours, or else one of the three types below.
#pragma once

#include <opwright/loop/simd/convert.h>

namespace ow::loop {

template <class S>
struct Reversed {
  S* first;
  OW_INLINE S* at(int lane) const { return first - lane; }
};

template <class S>
struct Strided {
  S* first;
  int64_t step;
  OW_INLINE S* at(int lane) const { return first + lane * step; }
};

template <class S, int N>
struct Indexed {
  S* base;
  Vec<int64_t, N> offsets;
};

// clang-format off
template <class S> OW_INLINE Reversed<S> reversed(S* first) { return {first}; }
template <class S> OW_INLINE Strided<S> strided(S* first, int64_t step) { return {first, step}; }
template <class S, int N> OW_INLINE Indexed<S, N> indexed(S* base, const Vec<int64_t, N>& at) { return {base, at}; }

// Stands for a mask whose lanes are all on.
struct AllOn {};
OW_INLINE AllOn low(AllOn) { return {}; }
OW_INLINE AllOn high(AllOn) { return {}; }
OW_INLINE AllOn reverse(AllOn) { return {}; }
// clang-format on

template <int N, class M>
OW_INLINE uint64_t lanes_on(const M& mask) {
  if constexpr (std::is_same_v<M, AllOn>) {
    return ~uint64_t(0) >> (64 - N);
  } else {
    return bits(mask);
  }
}

// Calls visit(lane) for each lane that is on, in order.
template <int N, class M, class Visit>
OW_INLINE void each_on(const M& mask, Visit visit) {
  if constexpr (std::is_same_v<M, AllOn>) {
#pragma GCC unroll 4
    for (int lane = 0; lane < N; ++lane) visit(lane);
  } else {
    for (uint64_t on = bits(mask); on; on &= on - 1) visit(__builtin_ctzll(on));
  }
}

template <class E, int N, int... I>
OW_INLINE OW_VECTOR reverse_register(const OW_VECTOR& x, Indices<I...>) {
  return shuffle<(N - 1 - I)...>(x, x);
}

OW_VECTOR_FUNCTION OW_VECTOR reverse(const OW_VECTOR& x) {
  if constexpr (is_split<N, E>) {
    return {reverse(x.high), reverse(x.low)};
  } else if constexpr (is_bit_mask<E>) {
    return convert<bool>(reverse(convert<int32_t>(x)));
  } else {
    return reverse_register(x, CountTo<N>());
  }
}

// One register of neighbours.

template <class E>
__attribute__((noinline)) void copy_lanes(E* to, const E* from, uint64_t on) {
  for (; on; on &= on - 1) __builtin_memcpy(to + __builtin_ctzll(on), from + __builtin_ctzll(on), sizeof(E));
}

// clang-format off
#define OW_BY_SIZE(INSTRUCTION) \
  if constexpr (sizeof(E) == 1) INSTRUCTION("vmovdqu8"); \
  if constexpr (sizeof(E) == 2) INSTRUCTION("vmovdqu16"); \
  if constexpr (sizeof(E) == 4) INSTRUCTION("vmovdqu32"); \
  if constexpr (sizeof(E) == 8) INSTRUCTION("vmovdqu64");
// clang-format on

template <class E, int N, class M>
OW_INLINE OW_VECTOR load_register(const E* data, const M& mask) {
  const auto* const whole = reinterpret_cast<const typename Register<E, N>::InMemory*>(data);
  [[maybe_unused]] Native<E, N> x;
  if constexpr (std::is_same_v<M, AllOn>) {
    return Native<E, N>(*whole);
#if defined(__AVX512F__)
  } else if constexpr (sizeof x >= 16) {
#define OW_LOAD(name) asm(name " %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(*whole), "Yk"(mask.native))
    OW_BY_SIZE(OW_LOAD)
#undef OW_LOAD
    return x;
#elif defined(__AVX2__)
  } else if constexpr (sizeof x >= 16 && sizeof(E) >= 4) {
    using Word = std::conditional_t<sizeof(E) == 4, int32_t, int64_t>;
    asm("vmaskmovps %1, %2, %0" : "=x"(x) : "m"(*whole), "x"(convert<Word>(as<int32_t>(mask)).native));
    return x;
#endif
  } else {
    if (all(mask)) return Native<E, N>(*whole);
    Items<E, N> items(OW_VECTOR(0));
    copy_lanes(items.items, data, bits(mask));
    return items.vector();
  }
}

template <class E, int N, class M>
OW_INLINE void store_register(E* data, const OW_VECTOR& x, const M& mask) {
  auto* const whole = reinterpret_cast<typename Register<E, N>::InMemory*>(data);
  if constexpr (std::is_same_v<M, AllOn>) {
    *whole = x.native;
#if defined(__AVX512F__)
  } else if constexpr (sizeof x >= 16) {
#define OW_STORE(name) asm(name " %1, %0%{%2%}" : "+m"(*whole) : "v"(x.native), "Yk"(mask.native))
    OW_BY_SIZE(OW_STORE)
#undef OW_STORE
#endif
  } else if (all(mask)) {
    *whole = x.native;
#if defined(__AVX2__) && !defined(__AVX512F__)
  } else if constexpr (sizeof x >= 16 && sizeof(E) >= 4) {
    using Word = std::conditional_t<sizeof(E) == 4, int32_t, int64_t>;
    asm("vmaskmovps %1, %2, %0" : "+m"(*whole) : "x"(x.native), "x"(convert<Word>(as<int32_t>(mask)).native));
#endif
  } else {
    copy_lanes(data, Items<E, N>(x).items, bits(mask));
  }
}
#undef OW_BY_SIZE

// Loads.

template <class E, int N, class S, class M = AllOn>
OW_INLINE OW_VECTOR load(S* data, const M& mask = {}) {
  if constexpr (is_split<N, E, S>) {
    return join(load<E, N / 2>(data, low(mask)), load<E, N / 2>(data + N / 2, high(mask)));
  } else {
    return from_storage<E, S, N>(load_register<Raw<S>, N>(reinterpret_cast<const Raw<S>*>(data), mask));
  }
}

template <class E, int N, class S, class M = AllOn>
OW_INLINE OW_VECTOR load(const Reversed<S>& address, const M& mask = {}) {
  return reverse(load<E, N>(address.at(N - 1), reverse(mask)));
}

#if defined(__AVX2__)
constexpr int gather_lanes = vector_bytes / 8;

// For elements of 4 or 8 bytes, which it moves as floats or doubles.
template <class E, int N, class M>
OW_INLINE OW_VECTOR gather(const E* base, const Vec<int64_t, N>& offsets, const M& mask) {
  if constexpr (N > gather_lanes) {
    return join(gather(base, offsets.low, low(mask)), gather(base, offsets.high, high(mask)));
  } else {
    using Real = std::conditional_t<sizeof(E) == 4, float, double>;
    const auto at = Native<long long, N>(offsets.native);
    const auto* const data = reinterpret_cast<const Real*>(base);
    Native<Real, N> x{};
#if defined(__AVX512F__)
    if constexpr (sizeof(E) == 4) x = __builtin_ia32_gatherdiv16sf(x, data, at, lanes_on<N>(mask), 4);
    if constexpr (sizeof(E) == 8) x = __builtin_ia32_gatherdiv8df(x, data, at, lanes_on<N>(mask), 8);
#else
    Vec<Real, N> on(-1);  // only the signs count
    if constexpr (!std::is_same_v<M, AllOn>) on = select(mask, on, Vec<Real, N>(0));
#if defined(__clang__)
    if constexpr (sizeof(E) == 4) x = __builtin_ia32_gatherq_ps256(x, data, at, on.native, 4);
    if constexpr (sizeof(E) == 8) x = __builtin_ia32_gatherq_pd256(x, data, at, on.native, 8);
#else
    if constexpr (sizeof(E) == 4) x = __builtin_ia32_gatherdiv4sf256(x, data, at, on.native, 4);
    if constexpr (sizeof(E) == 8) x = __builtin_ia32_gatherdiv4df(x, data, at, on.native, 8);
#endif
#endif
    return Native<E, N>(x);
  }
}
#endif

template <class E, int N, class S, class M = AllOn>
OW_INLINE OW_VECTOR load(const Indexed<S, N>& address, const M& mask = {}) {
#if defined(__AVX2__)
  if constexpr (sizeof(S) >= 4 && N >= gather_lanes)
    return convert<E>(gather<Raw<S>>(address.base, address.offsets, mask));
#endif
  const Items<int64_t, N> offsets(address.offsets);
  const auto* const base = reinterpret_cast<const Raw<S>*>(address.base);
  Items<Raw<S>, N> items(Vec<Raw<S>, N>(0));
  each_on<N>(mask, [&](int lane) { __builtin_memcpy(items.items + lane, base + offsets[lane], sizeof(S)); });
  return load<E, N>(reinterpret_cast<const S*>(items.items));
}

template <class E, int N, class S, class M = AllOn>
OW_INLINE OW_VECTOR load(const Strided<S>& address, const M& mask = {}) {
  return load<E, N>(indexed(address.first, ramp<N>(0, address.step)), mask);
}

// Stores. `Combine` joins each element with its lane. Lanes that reach one element do so in order.

template <class Combine, class S, class E, int N, class M = AllOn>
OW_INLINE void store(S* data, const OW_VECTOR& x, const M& mask = {}) {
  using C = Combined<S, E>;
  if constexpr (is_split<N, E, S>) {
    store<Combine>(data, low(x), low(mask)), store<Combine>(data + N / 2, high(x), high(mask));
  } else if constexpr (std::is_same_v<Combine, Assign>) {
    store_register(reinterpret_cast<Raw<S>*>(data), to_storage<S>(x), mask);
  } else {
    store<Assign>(data, Combine()(load<C, N>(data, mask), convert<C>(x)), mask);
  }
}

template <class Combine, class S, class E, int N, class M = AllOn>
OW_INLINE void store(const Reversed<S>& address, const OW_VECTOR& x, const M& mask = {}) {
  store<Combine>(address.at(N - 1), reverse(x), reverse(mask));
}

// Calls visit(element, its lane's value) for each lane that is on.
template <class Address, class E, int N, class M, class Visit>
OW_INLINE void each_element(Address address, const OW_VECTOR& x, const M& mask, Visit visit) {
  using Word = std::conditional_t<std::is_same_v<E, bool>, int32_t, E>;
  const Items<Word, N> items(convert<Word>(x));
  if constexpr (!std::is_class_v<Address>) {
    each_on<N>(mask, [&](int lane) { visit(address + lane, E(items[lane])); });
  } else {
    each_on<N>(mask, [&](int lane) { visit(address.at(lane), E(items[lane])); });
  }
}

template <class S, class E, int N, class M, class Visit>
OW_INLINE void each_element(const Indexed<S, N>& address, const OW_VECTOR& x, const M& mask, Visit visit) {
  struct {
    S* base;
    Items<int64_t, N> offsets;
    OW_INLINE S* at(int lane) const { return base + offsets[lane]; }
  } const listed{address.base, address.offsets};
  each_element(listed, x, mask, visit);
}

template <class Combine, class S, class E, int N, class M = AllOn>
OW_INLINE void store(const Strided<S>& address, const OW_VECTOR& x, const M& mask = {}) {
  each_element(address, x, mask, [](S* element, E value) { update<Combine>(element, value); });
}

template <class Combine, class S, class E, int N, class M = AllOn>
OW_INLINE void store(const Indexed<S, N>& address, const OW_VECTOR& x, const M& mask = {}) {
  each_element(address, x, mask, [](S* element, E value) { update<Combine>(element, value); });
}

}  // namespace ow::loop
