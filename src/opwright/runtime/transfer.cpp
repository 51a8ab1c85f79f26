#include "transfer.h"

#include <opwright/half.h>

// Only the loops marked `simd` are vectorised, which keeps the runtime quick to compile.
namespace ow::runtime {
namespace {

using abi::DType;

template <class S, class U>
void gather_any(S* block, const Patch& patch) {
  const U* run = reinterpret_cast<const U*>(patch.data);
  for (int64_t row = 0; row < patch.rows; ++row, run += patch.row_stride) {
    for (int64_t i = 0; i < patch.length; ++i) *block++ = S(run[i * patch.stride]);
  }
}

template <class S, class U>
void gather_floats(S* __restrict block, const Patch& patch) {
  const int64_t length = patch.length, stride = patch.stride;
  if (length < 8) return gather_any<S, U>(block, patch);
  const U* run = reinterpret_cast<const U*>(patch.data);
  for (int64_t row = 0; row < patch.rows; ++row, run += patch.row_stride, block += length) {
    if (stride == 0) {
      const S value = S(*run);
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) block[i] = value;
    } else if (stride == 1) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) block[i] = S(run[i]);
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
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) run[i] = acc_t<U>(block[i]);
  }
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
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < length; ++i) sum += block[i];
      *run += sum;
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
