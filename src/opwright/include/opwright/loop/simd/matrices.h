// Transposes and products of matrices, in blocks of registers. compiler/operations.py describes them as actions.
//
// An array of vectors is a matrix whose rows are N lanes long. `on` has a bit for each lane that takes part.
#pragma once

#include <opwright/loop/cpu.h>

#define OW_UNROLLED _Pragma("GCC unroll 16") for

namespace ow::loop {

// The lanes of type E that one register holds, or N if that is less.
template <class E, int N>
constexpr int register_lanes = is_split<N, E> ? vector_bytes / sizeof(E) : N;

template <int N>
OW_INLINE Mask<N> mask_of(uint64_t on) {
  if constexpr (is_bit_mask<typename Mask<N>::Element>) {
    return Mask<N>::of(on & Mask<N>::full);
  } else {
    using Words = Vec<int32_t, N>;
    return (Words(int32_t(on)) & shl(Words(1), lane_numbers<int32_t, N>(CountTo<N>()))) != Words(0);
  }
}

// Each step swaps the blocks of this size that lie off the diagonal.
template <int Size, class E, int N, int... I>
OW_INLINE void transpose(OW_VECTOR (&rows)[N], Indices<I...> lanes) {
  if constexpr (Size > 0) {
    OW_UNROLLED(int i = 0; i < N; ++i) {
      if (i & Size) continue;
      const OW_VECTOR a = rows[i], b = rows[i + Size];
      rows[i] = shuffle<(I & Size ? N + I - Size : I)...>(a, b);
      rows[i + Size] = shuffle<(I & Size ? N + I : I + Size)...>(a, b);
    }
    transpose<Size / 2>(rows, lanes);
  }
}

// Joins to[j * to_step + i] with from[i * from_step + j], for each i and j whose bits are set.
// Returns the sum of what it read, by which a caller can tell whether all was finite.
template <class Combine, class E, int L, class To, class From>
OW_INLINE Vec<E, L> transpose_tile(To* to, int64_t to_step, const From* from, int64_t from_step, uint64_t is,
                                   uint64_t js) {
  const Mask<L> along_from = mask_of<L>(js), along_to = mask_of<L>(is);
  Vec<E, L> rows[L];
  OW_UNROLLED(int i = 0; i < L; ++i)
  rows[i] = is >> i & 1 ? load<E, L>(from + i * from_step, along_from) : Vec<E, L>(0);
  Vec<E, L> sums[2] = {rows[0], rows[1]};
  OW_UNROLLED(int i = 2; i < L; ++i) sums[i % 2] = sums[i % 2] + rows[i];
  transpose<L / 2>(rows, CountTo<L>());
  OW_UNROLLED(int j = 0; j < L; ++j) {
    if (js >> j & 1) store<Combine>(to + j * to_step, rows[j], along_to);
  }
  return sums[0] + sums[1];
}

OW_INLINE uint64_t first_bits(int64_t count) { return count >= 64 ? ~uint64_t(0) : (uint64_t(1) << count) - 1; }

// Asks the cache for the tile that is needed a little later: in the next rows if these are short, or else in these.
template <int N, int L, class S>
OW_INLINE void prefetch_tile(const S* first, int64_t step, int64_t count) {
  const S* const ahead = first + (count > 1024 ? 128 : max(N * step, 1024L));
  if (step < L) {
    for (int64_t i = 0; i < L * step; i += 64 / sizeof(S)) prefetch<1>(ahead + i);
  } else {
    OW_UNROLLED(int i = 0; i < L; ++i) prefetch<1>(ahead + i * step);
  }
}

// array[k * width + lane] = tensor[lane * step + k], for k < count
template <int N, class E, class S>
__attribute__((noinline)) void transpose_in(E* array, int64_t width, const S* tensor, int64_t step, int64_t count,
                                            uint64_t on) {
  constexpr int L = register_lanes<E, N>;
  for (int64_t k = 0; k < count; k += L) {
    for (int lane = 0; lane < N; lane += L) {
      prefetch_tile<N, L>(tensor + lane * step + k, step, count);
      transpose_tile<Assign, E, L>(array + k * width + lane, width, tensor + lane * step + k, step, on >> lane,
                                   first_bits(count - k));
    }
  }
}

// The reverse. With `spills`, the elements are moved aside when that is due. Returns whether all was finite.
template <class Combine, int N, class E, class S>
__attribute__((noinline)) bool transpose_out(const E* array, int64_t width, S* tensor, int64_t step, int64_t count,
                                             uint64_t on, Spills<S>* spills = nullptr) {
  constexpr int L = register_lanes<E, N>;
  Vec<E, L> sum(0);
  for (int64_t k = 0; k < count; k += L) {
    for (int lane = 0; lane < N; lane += L) {
      prefetch_tile<N, L>(tensor + lane * step + k, step, count);
      sum = sum + transpose_tile<Combine, E, L>(tensor + lane * step + k, step, array + k * width + lane, width,
                                                first_bits(count - k), on >> lane);
    }
  }
  for (on = spills && spills->is_due() ? on : 0; on; on &= on - 1)
    spills->move(tensor + __builtin_ctzll(on) * step, count);
  return all_finite(sum);
}

constexpr int product_chunk = 256;  // terms that are summed plainly; see compiler/lower/long_sums.py

// J rows of a product. A RowStep of 1 is known here, and 0 stands for `row_step`.
template <int J, int RowStep, int N, class E, class S>
OW_INLINE void multiply_rows(E* c, const S* w, int64_t row_step, int64_t column_step, const E* b, int64_t columns) {
  OW_VECTOR sums[J];
  OW_UNROLLED(int j = 0; j < J; ++j) sums[j] = OW_VECTOR(0), store<Assign>(c + j * N, sums[j]);
  for (int64_t first = 0; first < columns; first += product_chunk) {
    const int64_t count = min(columns - first, int64_t(product_chunk));
    const E* tile = reinterpret_cast<const E*>(w + first * column_step);
    int64_t down = RowStep ? RowStep : row_step, across = column_step;
    alignas(64) E packed[std::is_same_v<S, E> ? 1 : J * product_chunk];
    if constexpr (!std::is_same_v<S, E>) {  // converted a vector at a time
      const S* const source = w + first * column_step;
      const int64_t outer = RowStep ? count : J, inner = RowStep ? J : count;
      const int64_t outer_step = RowStep ? column_step : row_step, inner_step = RowStep ? 1 : column_step;
      for (int64_t o = 0; o < outer; ++o) {
        if (inner_step == 1) {
#pragma omp simd
          for (int64_t i = 0; i < inner; ++i) packed[o * inner + i] = E(source[o * outer_step + i]);
        } else {
          for (int64_t i = 0; i < inner; ++i) packed[o * inner + i] = E(source[o * outer_step + i * inner_step]);
        }
      }
      tile = packed, down = RowStep ? 1 : count, across = RowStep ? J : 1;
    }
    for (int64_t k = 0; k < count; ++k, tile += across) {
      const OW_VECTOR column = load<E, N>(b + (first + k) * N);
      OW_UNROLLED(int j = 0; j < J; ++j) sums[j] = mad(OW_VECTOR(tile[j * down]), column, sums[j]);
    }
    OW_UNROLLED(int j = 0; j < J; ++j) {
      const OW_VECTOR before = load<E, N>(c + j * N), total = before + sums[j];
      store<Assign>(c + j * N, total);
      if (count == product_chunk) sums[j] = select(loop::isfinite(total), before - total + sums[j], OW_VECTOR(0));
    }
  }
}

// c[j] = the sum over k of w[j * row_step + k * column_step] * b[k]
template <int N, class E, class S>
__attribute__((noinline)) void multiply(E* c, const S* w, int64_t row_step, int64_t column_step, const E* b,
                                        int64_t rows, int64_t columns) {
  constexpr int registers = N / register_lanes<E, N>, J = registers > 1 ? (vector_bytes == 64 ? 16 : 8) / registers : 8;
  int64_t j = 0;
  for (; j + J <= rows; j += J) {
    if (row_step == 1) {
      multiply_rows<J, 1, N>(c + j * N, w + j, 1, column_step, b, columns);
    } else {
      multiply_rows<J, 0, N>(c + j * N, w + j * row_step, row_step, column_step, b, columns);
    }
  }
  for (; j < rows; ++j) multiply_rows<1, 0, N>(c + j * N, w + j * row_step, row_step, column_step, b, columns);
}

// J rows of an outer product, K columns wide. Row `lane` of the tile holds that lane of K vectors.
template <int J, int K, int N, class E, class M>
OW_INLINE void outer_add_rows(E* w, int64_t row_step, const E* a, const E* tile, uint64_t on, const M& columns) {
  Vec<E, K> sums[J];
  OW_UNROLLED(int j = 0; j < J; ++j) sums[j] = Vec<E, K>(0);
  for (; on; on &= on - 1) {
    const int lane = __builtin_ctzll(on);
    const Vec<E, K> row = load<E, K>(tile + lane * K);
    OW_UNROLLED(int j = 0; j < J; ++j) sums[j] = mad(Vec<E, K>(a[j * N + lane]), row, sums[j]);
  }
  OW_UNROLLED(int j = 0; j < J; ++j) store<Add>(w + j * row_step, sums[j], columns);
}

template <int J, int K, int N, class E>
OW_INLINE void outer_add_tiles(E* w, int64_t row_step, const E* a, const E* b, int64_t rows, int64_t columns,
                               uint64_t on) {
  constexpr int L = register_lanes<E, N>;
  alignas(64) E tile[N * K];
  for (int64_t k = 0; k < columns; k += K) {
    for (int i = 0; i < K; i += L) {
      const uint64_t filled = first_bits(max(columns - k - i, 0L));
      for (int lane = 0; lane < N; lane += L) {
        transpose_tile<Assign, E, L>(tile + lane * K + i, K, b + (k + i) * N + lane, N, filled, ~uint64_t(0));
      }
    }
    const Mask<K> inside = lanes_less<K>(k, columns);
    int64_t j = 0;
    for (; j + J <= rows; j += J) outer_add_rows<J, K, N>(w + j * row_step + k, row_step, a + j * N, tile, on, inside);
    for (; j < rows; ++j) outer_add_rows<1, K, N>(w + j * row_step + k, row_step, a + j * N, tile, on, inside);
  }
}

// w[j * row_step + k] += the sum over the lanes of a[j] * b[k]
template <int N, class E>
__attribute__((noinline)) void outer_add(E* w, int64_t row_step, const E* a, const E* b, int64_t rows, int64_t columns,
                                         uint64_t on, Spills<E>* spills = nullptr) {
  constexpr int one = vector_bytes / sizeof(E), wide = (vector_bytes == 64 ? 4 : 2) * one;
  if (2 * columns <= wide) {
    outer_add_tiles<8, one, N>(w, row_step, a, b, rows, columns, on);
  } else {
    outer_add_tiles<4, wide, N>(w, row_step, a, b, rows, columns, on);
  }
  for (int64_t j = spills && spills->is_due() ? 0 : rows; j < rows; ++j) spills->move(w + j * row_step, columns);
}

}  // namespace ow::loop

#undef OW_UNROLLED
