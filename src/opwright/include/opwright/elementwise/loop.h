// The CPU loop of an elementwise function, shaped so that compilers vectorise it. It needs the flags in
// codegen/flags.py.
#pragma once

#include <opwright/elementwise/angles.h>
#include <opwright/elementwise/evaluate.h>
#include <opwright/elementwise/pairs.h>

namespace ow {
namespace detail {

using math::vector_bytes;

// Vector code for wider dual numbers than this, as in most third derivatives, takes too long to compile.
constexpr int max_vector_width = 20;

// Whole strips of this many elements leave no remainder, for which the compiler would add a scalar copy of the body.
constexpr int strip = 32;

template <int, class S>
using Array = S*;

template <class F, class S, class Scalars, int... I, int... O>
OW_INLINE void evaluate_at(int64_t i, S* const* data, Scalars scalars, uint64_t present, Indices<I...>, Indices<O...>) {
  const S in[] = {data[I][i]...};
  S out[F::outputs];
  evaluate<F>(in, out, scalars, present);
  ((data[F::inputs + O][i] = out[O]), ...);
}

template <class F, class Scalars, int... I, int... O>
OW_INLINE void evaluate_at(int64_t i, Pair* const* data, Scalars scalars, uint64_t present, Indices<I...>,
                           Indices<O...>) {
  const float low_in[] = {data[I][i].low()...}, high_in[] = {data[I][i].high()...};
  float low_out[F::outputs], high_out[F::outputs];
  evaluate<F>(low_in, low_out, scalars, present);
  evaluate<F>(high_in, high_out, scalars, present);
  (data[F::inputs + O][i].set(low_out[O], high_out[O]), ...);
}

#if defined(__clang__)
template <class F, class S, class Scalars>
OW_INLINE void evaluate_all(int64_t count, S* const* data, Scalars scalars, uint64_t present) {
#pragma clang loop vectorize(enable) vectorize_width(vector_bytes / sizeof(S)) \
    interleave_count(vector_bytes == 64 ? 2 : 4)
  for (int64_t i = 0; i < count; ++i) {
    evaluate_at<F>(i, data, scalars, present, IndicesTo<F::inputs>(), IndicesTo<F::outputs>());
  }
}
#else
// A math function is one long chain of dependent instructions, so only several vectors at once keep a processor busy.
// g++ has no setting for that, but takes as many elements at a time as a vector holds of the loop's narrowest type.
// So the loop also reads a type of this size, and throws the result away. It reads the last input, which for a
// gradient is the cotangent, and so is needed in any case.
template <class S>
constexpr int pace_bytes = sizeof(S) / (vector_bytes == 64 ? 2 : 4);

template <int bytes>
OW_INLINE auto read_narrow(const void* data, int64_t i) {
  const auto read = [&](auto value) {
    __builtin_memcpy(&value, static_cast<const char*>(data) + i * bytes, bytes);
    return value;
  };
  if constexpr (bytes == 1)
    return read(uint8_t());
  else if constexpr (bytes == 2)
    return read(uint16_t());
  else
    return read(uint32_t());
}

template <class F, class S, class Scalars>
OW_INLINE void evaluate_paced(int64_t count, S* const* data, Scalars scalars, uint64_t present) {
  constexpr int narrow = pace_bytes<S>;
  decltype(read_narrow<narrow>(data, 0)) ignored = 0;
  bool failed = false;
  // g++ turns complex branches into selects only in an `omp simd` loop, or directly inside one. This one runs once, so
  // it has no iterations that could depend on each other.
  int64_t once = 1;
  asm("" : "+r"(once));
#pragma omp simd
  for (int64_t turn = 0; turn < once; ++turn) {
    // An exception that left that loop would end the process. Where the body cannot throw, this compiles to nothing.
    try {
      for (int64_t i = 0; i < count; ++i) {
        // Mixed types would keep g++ from vectorising across a loop in the body. Wide dual numbers are work enough.
        if constexpr (integers<F> == 0 && width<F> <= 5) ignored |= read_narrow<narrow>(data[F::inputs - 1], i);
        evaluate_at<F>(i, data, scalars, present, IndicesTo<F::inputs>(), IndicesTo<F::outputs>());
      }
    } catch (...) {
      failed = true;
      abi::host->hold();
    }
  }
  asm volatile("" : : "r"(ignored));
  if (failed) abi::host->rethrow();
}

// Whether each int parameter is 2 or more, and fits an int.
template <uint64_t integers>
OW_INLINE bool all_plural(const abi::Scalar* scalars) {
  if constexpr (integers == 0) {
    return true;
  } else {
    if ((integers & 1) != 0 && (scalars->integer < 2 || scalars->integer > INT32_MAX)) return false;
    return all_plural<integers / 2>(scalars + 1);
  }
}

template <class F, class S, class Scalars>
OW_INLINE void evaluate_all(int64_t count, S* const* data, Scalars scalars, uint64_t present) {
  // g++ vectorises across a loop in the body only where it knows that this loop runs at all. In this copy it does.
  if constexpr (constexpr uint64_t which = integers<F>; which != 0) {
    if (all_plural<which>(&scalars[0])) return evaluate_paced<F>(count, data, scalars, present);
  }
  evaluate_paced<F>(count, data, scalars, present);
}
#endif

template <class F, class S, class Scalars>
OW_INLINE void evaluate_singly(int64_t count, S* const* data, Scalars scalars, uint64_t present) {
  for (int64_t i = 0; i < count; ++i) {
    evaluate_at<F>(i, data, scalars, present, IndicesTo<F::inputs>(), IndicesTo<F::outputs>());
    asm volatile("");  // keeps the vectoriser away
  }
}

// codegen/rewrite/shortcuts.py defines OW_SHORT_ANGLES and OW_BLOCKS, each for a body that allows it.
#if defined(OW_SHORT_ANGLES)
template <class F, class S>
constexpr bool takes_short_angles = math::has_fma && sizeof(S) == sizeof(float) && width<F> <= max_vector_width;
#else
template <class F, class S>
constexpr bool takes_short_angles = false;
#endif

#if defined(OW_BLOCKS)
template <class F, class S, int... K, int... I, int... O>
OW_INLINE void evaluate_blocks(int64_t count, S* const* data, const abi::Scalar* scalars, uint64_t present,
                               Indices<K...>, Indices<I...>, Indices<O...>) {
  using Block = math::Block<S, K...>;
  for (int64_t i = 0; i < count; i += Block::size) {
    const Block in[] = {Block::load(data[I] + i)...};
    Block out[F::outputs];
    evaluate<F>(in, out, scalars, present);
    (out[O].store(data[F::inputs + O] + i), ...);
  }
}

// A block holds the low halves of some pairs, and then their high halves.
template <class F, int... K, int... I, int... O>
OW_INLINE void evaluate_blocks(int64_t count, Pair* const* data, const abi::Scalar* scalars, uint64_t present,
                               Indices<K...>, Indices<I...>, Indices<O...>) {
  using Block = math::Block<float, K..., (sizeof...(K) + K)...>;
  using Words = math::Block<uint32_t, K...>;
  for (int64_t i = 0; i < count; i += Words::size) {
    const auto load = [&](const Pair* pairs) {
      const Words words = Words::load(reinterpret_cast<const uint32_t*>(pairs + i));
      return Block::of(words.parts[K] << 16 ..., words.parts[K] & Pair::upper...);
    };
    const auto store = [&](const Block& block, Pair* pairs) {
      alignas(vector_bytes) float values[Block::size];
      block.store(values);
#pragma omp simd
      for (int j = 0; j < Words::size; ++j) pairs[i + j].set(values[j], values[Words::size + j]);
    };
    const Block in[] = {load(data[I])...};
    Block out[F::outputs];
    evaluate<F>(in, out, scalars, present);
    (store(out[O], data[F::inputs + O]), ...);
  }
}

template <class F, class S>
OW_INLINE void evaluate_blocks(int64_t count, S* const* data, const abi::Scalar* scalars, uint64_t present) {
  // As many vectors as a strip has, and as leave the dual numbers room in the registers.
  constexpr int most = strip * sizeof(S) / vector_bytes, wanted = width<F> == 1 ? 4 : width<F> <= 4 ? 2 : 1;
  evaluate_blocks<F>(count, data, scalars, present, IndicesTo<(wanted < most ? wanted : most)>(),
                     IndicesTo<F::inputs>(), IndicesTo<F::outputs>());
}
// A loop with no int parameter to count to is unrolled, and vectorises as it is.
template <class F>
constexpr bool takes_blocks = integers<F> != 0;
#else
template <class F>
void evaluate_blocks(...);
template <class F>
constexpr bool takes_blocks = false;
#endif

// That no output overlaps another array is all that the compiler is promised. No pragma may say that elements are
// independent: they share the body's local arrays, which the lanes of a vector would then overwrite for each other.
// Returns false if an angle was too large for the short way.
template <class F, class S, int... K>
OW_FLATTENED bool evaluate_disjoint(int64_t count, const abi::Scalar* __restrict scalars, uint64_t present,
                                    Array<K, S> __restrict... each) {
  S* const arrays[] = {each...};
  count &= -strip;
  if constexpr (width<F> > max_vector_width) {
    evaluate_singly<F>(count, arrays, scalars, present);
  } else if constexpr (takes_blocks<F>) {
    evaluate_blocks<F>(count, arrays, scalars, present);
  } else if constexpr (takes_short_angles<F, S>) {
    uint32_t too_large = 0;
    evaluate_all<F>(count, arrays, angles::Scalars<math::OnTrust>{scalars, {&too_large}}, present);
    return !too_large;
  } else {
    evaluate_all<F>(count, arrays, scalars, present);
  }
  return true;
}

template <class F, class S, int... K>
OW_INLINE void evaluate_arrays(int64_t count, void* const* data, const abi::Scalar* scalars, uint64_t present,
                               Indices<K...>) {
  // In runs, so that read_narrow finds its values in the first-level cache, and a huge angle costs little.
  constexpr int64_t run = 2048;
  for (int64_t first = 0; first < count; first += run) {
    const int64_t length = count - first < run ? count - first : run;
    S* const arrays[] = {static_cast<S*>(data[K]) + first...};
    if constexpr (takes_short_angles<F, S>) {
      try {
        if (evaluate_disjoint<F, S, K...>(length, scalars, present, arrays[K]...)) continue;
      } catch (...) {  // a wrong sine may have become an integer divisor
      }
      evaluate_singly<F>(length, arrays, angles::Scalars<math::OneByOne>{scalars, {}}, present);
    } else {
      evaluate_disjoint<F, S, K...>(length, scalars, present, arrays[K]...);
    }
  }
}

}  // namespace detail

// An abi::Loop. S is float, double or Pair. `count` must be a multiple of 32.
template <class F, class S>
void loop(int64_t count, void* const* data, const abi::Scalar* scalars, uint64_t present) {
  static_assert(F::inputs + F::outputs <= abi::max_operands, "this derivative has too many inputs and outputs");
  detail::evaluate_arrays<F, S>(count, data, scalars, present, detail::IndicesTo<F::inputs + F::outputs>());
}

// An abi::Mend.
template <class F, class S>
void mend_element(const void* in, void* out, const abi::Scalar* scalars, uint64_t present) {
  mend<F>(static_cast<const S*>(in), static_cast<S*>(out), scalars, present);
}

// The loop over pairs of bfloat16, or null. A body may loop over an int parameter, and g++ vectorises across one such
// loop but not across two.
template <class F>
constexpr abi::Loop* pair_loop() {
  if constexpr (detail::integers<F> == 0 || detail::takes_blocks<F>) {
    return loop<F, detail::Pair>;
  } else {
    return nullptr;
  }
}

}  // namespace ow
