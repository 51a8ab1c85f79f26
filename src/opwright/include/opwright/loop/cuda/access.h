// Reads and writes of memory. The emulator can count them, by the buffer's name and the line of the access.
#pragma once

#include <opwright/loop/cuda/tasks.h>

#if defined(OW_EMULATE)
#define OW_LINE int line = __builtin_LINE()
#define OW_TOUCH(name, address, kind, line) ow::emulate::touch(name, address, ow::emulate::Touch::kind, line)
#else
#define OW_LINE int line = 0
#define OW_TOUCH(name, address, kind, line) (void(name), void(line))
#endif

namespace ow::loop {

// For an integer that is known to fit. nvcc then computes it, and what is made of it, in 32 bits.
OW_INLINE int64_t narrow(int64_t number) { return int32_t(number); }

// Ends an iteration of an innermost loop.
OW_INLINE void count_step() {
#if defined(OW_EMULATE)
  ++emulate::steps;
#endif
}

template <class S>
OW_INLINE S read(const char* name, const S* element, OW_LINE) {
  OW_TOUCH(name, element, read, line);
  return *element;
}

template <class Combine, class S, class E>
OW_INLINE void write(const char* name, S* element, E value, OW_LINE) {
  if constexpr (std::is_same_v<Combine, Assign>) {
    *element = value;
  } else {
    OW_TOUCH(name, element, read, line);
    update<Combine>(element, value);
  }
  OW_TOUCH(name, element, write, line);
}

template <class Combine, class S, class E>
__device__ void write_atomically(const char* name, S* element, E value, OW_LINE) {
  if (std::is_same_v<Combine, Add> && value == 0) return;  // as most terms are behind a cut-off or a mask
  OW_TOUCH(name, element, atomic, line);
  if constexpr (std::is_same_v<Combine, Add>) {
    detail::device_atomic_add(element, S(value));
  } else {
    detail::device_atomic_replace(element, S(value), [](S given, S held) {
      const S result = Combine()(held, given);
      return result != held && (result == result || held == held);
    });
  }
}

// Up to 16 bytes of a run of N elements, which one instruction moves.
template <class S, int N>
struct Packet {
  static_assert((N & (N - 1)) == 0, "a run must be a whole number of packets");
  static constexpr int size = N * sizeof(S) < 16 ? N : 16 / sizeof(S), bytes = size * sizeof(S);
  using Word =
      std::conditional_t<bytes == 16, uint4,
                         std::conditional_t<bytes == 8, uint2, std::conditional_t<bytes == 4, uint32_t, uint16_t>>>;

  S items[size];

  OW_INLINE static bool fits(const S* run, int64_t count) {
    return count >= N && reinterpret_cast<uintptr_t>(run) % bytes == 0;
  }
};

// Copies the first `count` of N neighbouring elements into registers.
template <int N, class E, class S>
OW_INLINE void read_run(const char* name, E* own, const S* run, int64_t count, OW_LINE) {
  using P = Packet<S, N>;
  if (P::fits(run, count)) {
#pragma unroll
    for (int first = 0; first < N; first += P::size) {
      const auto* word = reinterpret_cast<const typename P::Word*>(run + first);
      OW_TOUCH(name, word, read, -line);
      const P packet = detail::bits_as<P>(typename P::Word(*word));
#pragma unroll
      for (int i = 0; i < P::size; ++i) own[first + i] = E(packet.items[i]);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) own[i] = i < count ? E(read(name, run + i, line)) : E(0);
  }
}

template <int N, class E, class S>
OW_INLINE void write_run(const char* name, const E* own, S* run, int64_t count, OW_LINE) {
  using P = Packet<S, N>;
  if (P::fits(run, count)) {
#pragma unroll
    for (int first = 0; first < N; first += P::size) {
      P packet;
#pragma unroll
      for (int i = 0; i < P::size; ++i) packet.items[i] = S(own[first + i]);
      auto* word = reinterpret_cast<typename P::Word*>(run + first);
      OW_TOUCH(name, word, write, -line);
      *word = detail::bits_as<typename P::Word>(packet);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) write<Assign>(name, run + i, own[i], line);
    }
  }
}

// The same for elements that are `stride` apart. Left alone, nvcc would keep a pointer to each of them in registers.
template <class S>
OW_INLINE S* advance(S* element, int64_t stride) {
#if defined(__CUDA_ARCH__)
  asm volatile("" : "+l"(element));
  __builtin_assume(__isGlobal(element));
#endif
  return element + stride;
}

template <int N, class E, class S>
OW_INLINE void read_column(const char* name, E* own, const S* element, int64_t count, int64_t stride, OW_LINE) {
#pragma unroll
  for (int i = 0; i < N; ++i, element = advance(element, stride))
    own[i] = i < count ? E(read(name, element, line)) : E(0);
}

template <int N, class E, class S>
OW_INLINE void write_column(const char* name, const E* own, S* element, int64_t count, int64_t stride, OW_LINE) {
#pragma unroll
  for (int i = 0; i < N; ++i, element = advance(element, stride)) {
    if (i < count) write<Assign>(name, element, own[i], line);
  }
}

}  // namespace ow::loop
