#include "transfer.h"

#include <opwright/half.h>

// Only the loops marked `simd` are vectorised, which keeps the runtime quick to compile.
namespace ow::runtime {
namespace {

using abi::DType;

// Each converts a leading part of a run with the processor's own instructions, and returns its length.
template <class From, class To>
int64_t convert_natively(const From*, To*, int64_t) {
  return 0;
}

// Compilers do not find these instructions by themselves, and <immintrin.h> would add half again to the build.
#if defined(__F16C__) && defined(__has_builtin)
#if __has_builtin(__builtin_ia32_vcvtph2ps256) && __has_builtin(__builtin_ia32_vcvtps2ph256)
typedef short Halves __attribute__((vector_size(16), aligned(2), may_alias));
typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));

int64_t convert_natively(const float16* from, float* to, int64_t length) {
  for (int64_t i = 0; i + 8 <= length; i += 8) {
    *reinterpret_cast<Floats*>(to + i) = __builtin_ia32_vcvtph2ps256(*reinterpret_cast<const Halves*>(from + i));
  }
  return length & -8;
}

int64_t convert_natively(const float* from, float16* to, int64_t length) {
  constexpr int to_nearest = 0;
  for (int64_t i = 0; i + 8 <= length; i += 8) {
    const Floats values = *reinterpret_cast<const Floats*>(from + i);
    *reinterpret_cast<Halves*>(to + i) = __builtin_ia32_vcvtps2ph256(values, to_nearest);
  }
  return length & -8;
}
#endif
#endif

template <class S, class U>
void gather_any(S* block, const Patch& patch) {
  const U* run = reinterpret_cast<const U*>(patch.data);
  for (int64_t row = 0; row < patch.rows; ++row, run += patch.row_stride) {
    for (int64_t i = 0; i < patch.length; ++i) *block++ = S(run[i * patch.stride]);
  }
}

typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));

#if defined(__clang__)
#define OW_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t Positions __attribute__((vector_size(32)));
#define OW_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Positions{__VA_ARGS__})
#endif

// Transposes 8 by 8 values in registers: first single values, then pairs of them, then fours.
template <class U>
void transpose_square(float* __restrict to, int64_t to_stride, const U* from, int64_t from_stride) {
  Eight a[8], b[8];
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    float values[8];
    const int64_t done = convert_natively(from + i * from_stride, values, 8);
#pragma omp simd
    for (int j = done; j < 8; ++j) values[j] = float(from[i * from_stride + j]);
    a[i] = *reinterpret_cast<const Eight*>(values);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    b[i] = OW_SHUFFLE(a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    b[i + 1] = OW_SHUFFLE(a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const int first = i / 2 * 4 + i % 2;
    a[2 * i] = OW_SHUFFLE(b[first], b[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    a[2 * i + 1] = OW_SHUFFLE(b[first], b[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    *reinterpret_cast<Eight*>(to + i * to_stride) = OW_SHUFFLE(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    *reinterpret_cast<Eight*>(to + (i + 4) * to_stride) = OW_SHUFFLE(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

// The patch has at least 8 rows and columns. The last square along each side overlaps the one before it.
template <class U>
void gather_transposed(float* __restrict block, const Patch& patch) {
  const int64_t length = patch.length, rows = patch.rows, stride = patch.stride;
  for (int64_t next = 0; next < length; next += 8) {
    const int64_t column = next + 8 > length ? length - 8 : next;
    const U* columns = reinterpret_cast<const U*>(patch.data) + column * stride;
    // The processor cannot follow this many streams by itself.
    for (int64_t i = 0; i < 8; ++i) __builtin_prefetch(columns + i * stride + 2 * rows, 0, 2);
    for (int64_t next_row = 0; next_row < rows; next_row += 8) {
      const int64_t row = next_row + 8 > rows ? rows - 8 : next_row;
      transpose_square(block + row * length + column, length, columns + row, stride);
    }
  }
}

// Four columns at a time, so that each cache line is used up at once, and several are on their way.
template <class U>
void gather_transposed(double* __restrict block, const Patch& patch) {
  const int64_t length = patch.length, stride = patch.stride;
  for (int64_t next = 0; next < length; next += 4) {
    const int64_t first = next + 4 > length ? length - 4 : next;
    const U* columns = reinterpret_cast<const U*>(patch.data) + first * stride;
    for (int64_t row = 0; row < patch.rows; ++row) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < 4; ++i) block[row * length + first + i] = double(columns[i * stride + row]);
    }
  }
}

template <class S, class U>
void gather_floats(S* __restrict block, const Patch& patch) {
  const int64_t length = patch.length, stride = patch.stride;
  if (length < 8) return gather_any<S, U>(block, patch);
  if (patch.row_stride == 1 && patch.rows >= 8 && stride > 2) return gather_transposed<U>(block, patch);
  const U* run = reinterpret_cast<const U*>(patch.data);
  for (int64_t row = 0; row < patch.rows; ++row, run += patch.row_stride, block += length) {
    if (stride == 0) {
      const S value = S(*run);
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) block[i] = value;
    } else if (stride == 1) {
      const int64_t done = convert_natively(run, block, length);
#pragma omp simd
      for (int64_t i = done; i < length; ++i) block[i] = S(run[i]);
    } else if (stride == 2) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) block[i] = S(run[2 * i]);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) block[i] = S(run[i * stride]);
    }
  }
}

template <class S, class U, bool vectorised>
constexpr auto pick() {
  if constexpr (vectorised) {
    return gather_floats<S, U>;
  } else {
    return gather_any<S, U>;
  }
}

// Any byte but zero is true.
struct Truth {
  uint8_t byte;
  operator float() const { return byte != 0; }
};

template <class S, class U>
void scatter_floats(const S* __restrict block, const Patch& patch) {
  const bool dense = patch.row_stride == patch.length;
  const int64_t length = dense ? patch.length * patch.rows : patch.length, rows = dense ? 1 : patch.rows;
  U* run = reinterpret_cast<U*>(patch.data);
  for (int64_t row = 0; row < rows; ++row, run += patch.row_stride, block += length) {
    const int64_t done = convert_natively(block, run, length);
#pragma omp simd
    for (int64_t i = done; i < length; ++i) run[i] = acc_t<U>(block[i]);
  }
}

// Four parts at a time, since each addition to the sum must wait for the one before.
template <class S>
double sum_of(const S* values, int64_t length) {
  const int64_t part = length / 4;
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < part; ++i) {
    sum += (double(values[i]) + values[part + i]) + (double(values[2 * part + i]) + values[3 * part + i]);
  }
  for (int64_t i = 4 * part; i < length; ++i) sum += values[i];
  return sum;
}

}  // namespace

template <class S>
void gather(S* block, const Patch& patch, DType dtype) {
  constexpr bool wide = sizeof(S) == 8;
  // Mixing double with a narrower float is rare enough to stay scalar.
  static constexpr void (*functions[])(S*, const Patch&) = {
      pick<S, float, !wide>(), pick<S, double, wide>(), pick<S, float16, !wide>(), pick<S, bfloat16, !wide>(),
      gather_any<S, int8_t>,   gather_any<S, int16_t>,  gather_any<S, int32_t>,    gather_any<S, int64_t>,
      gather_any<S, uint8_t>,  gather_any<S, uint16_t>, gather_any<S, uint32_t>,   gather_any<S, uint64_t>,
      gather_any<S, Truth>,
  };
  const bool even = patch.row_stride == patch.stride * patch.length;
  functions[int(dtype)](block, even ? Patch{patch.data, patch.length * patch.rows, 1, patch.stride, 0} : patch);
}

template <class S>
void scatter(const S* block, const Patch& patch, DType dtype) {
  static constexpr void (*functions[])(const S*, const Patch&) = {
      scatter_floats<S, float>, scatter_floats<S, double>, scatter_floats<S, float16>, scatter_floats<S, bfloat16>};
  functions[int(dtype)](block, patch);
}

template <class S>
void accumulate(const S* __restrict block, const Patch& patch) {
  const int64_t length = patch.length;
  double* run = reinterpret_cast<double*>(patch.data);
  for (int64_t row = 0; row < patch.rows; ++row, run += patch.row_stride, block += length) {
    if (patch.stride) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) run[i] += block[i];
    } else {
      *run += sum_of(block, length);
    }
  }
}

template void gather(float*, const Patch&, DType);
template void gather(double*, const Patch&, DType);
template void scatter(const float*, const Patch&, DType);
template void scatter(const double*, const Patch&, DType);
template void accumulate(const float*, const Patch&);
template void accumulate(const double*, const Patch&);

}  // namespace ow::runtime
