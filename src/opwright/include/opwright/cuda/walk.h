// An abi::Iteration in the form that a kernel takes: small enough for its parameters, and with no division in it.
#pragma once

#include <opwright/cuda.h>

namespace ow::detail {

// Divides any number below 2^63 by multiplying (Granlund and Montgomery, 1994).
struct Divisor {
  uint64_t value, magic;
  uint32_t short_magic;
  int32_t shift;

  static Divisor of(uint64_t value) {
    int32_t shift = 0;
    while (uint64_t(1) << shift < value) ++shift;
    const uint64_t fraction = uint64_t((__uint128_t((uint64_t(1) << shift) - value) << 64) / value);
    return {value, fraction + 1, uint32_t(fraction >> 32) + 1, shift};
  }

  __device__ __forceinline__ uint64_t divide(uint64_t n) const { return (__umul64hi(n, magic) + n) >> shift; }
  // For a number and a divisor below 2^31.
  __device__ __forceinline__ uint32_t divide(uint32_t n) const { return (__umulhi(n, short_magic) + n) >> shift; }
};

// How the vector kernel reaches one operand.
enum class Access : uint8_t {
  single,  // one element of any dtype, which is broadcast; or none, if the operand is absent
  native,  // one vector
  wide,    // two vectors of floats, beside operands of a half type
};

inline int item_bytes(abi::DType dtype) {
  using D = abi::DType;
  if (dtype == D::float64 || dtype == D::int64 || dtype == D::uint64) return 8;
  if (dtype == D::float32 || dtype == D::int32 || dtype == D::uint32) return 4;
  return dtype == D::int8 || dtype == D::uint8 || dtype == D::boolean ? 1 : 2;
}

constexpr int max_scalars = 16;

template <int operands>
struct Walk {
  // Older GPUs and drivers allow 4 KiB of parameters. Axes that do not fit are looped over on the host.
  static constexpr int room = (4096 - 256 - 24 * operands) / (8 * operands + int(sizeof(Divisor)));
  static constexpr int max_rank = room < abi::max_rank ? room : abi::max_rank;

  int64_t numel;
  int32_t rank, turns;
  uint64_t present;
  bool is_short;  // every index and every offset is below 2^31
  void* data[operands];
  abi::DType dtypes[operands];
  Access access[operands];
  abi::Scalar scalars[max_scalars];
  Divisor sizes[max_rank];
  int64_t strides[max_rank][operands], steps[operands];

  // Whether operand k is contiguous along the fastest axis, with each such row at a multiple of 16 bytes.
  bool has_aligned_rows(int k) const {
    uint64_t bits = reinterpret_cast<uintptr_t>(data[k]) | uint64_t(steps[k] * item_bytes(dtypes[k]));
    for (int axis = 1; axis < rank; ++axis) bits |= uint64_t(strides[axis][k] * item_bytes(dtypes[k]));
    return strides[0][k] == 1 && bits % 16 == 0;
  }

  // Where each operand keeps the element of this index.
  __device__ __forceinline__ void locate(int64_t index, int64_t (&offsets)[operands]) const {
    is_short ? locate_in(uint32_t(index), offsets) : locate_in(uint64_t(index), offsets);
  }

  template <class Index>
  __device__ __forceinline__ void locate_in(Index index, int64_t (&offsets)[operands]) const {
    Index found[operands] = {};
    int axis = 0;
#pragma unroll 1
    for (; axis < rank - 1; ++axis) {
      const Index outer = sizes[axis].divide(index), position = index - outer * Index(sizes[axis].value);
#pragma unroll
      for (int k = 0; k < operands; ++k) found[k] += position * Index(strides[axis][k]);
      index = outer;
    }
#pragma unroll
    for (int k = 0; k < operands; ++k) offsets[k] = Index(found[k] + index * Index(strides[axis][k]));
  }
};

// Calls visit(walk) for each part of the iteration. Only one with very many operands and axes has more than one.
template <int operands, class Visit>
void for_each_walk(const abi::Iteration& iteration, Visit visit) {
  Walk<operands> walk{};
  static_assert(sizeof walk <= 4096);
  walk.rank = iteration.rank < walk.max_rank ? iteration.rank : walk.max_rank;
  walk.numel = 1;
  walk.turns = iteration.turns;
  walk.present = iteration.present;
  for (int i = 0; iteration.scalars && i < max_scalars; ++i) walk.scalars[i] = iteration.scalars[i];
  for (int axis = 0; axis < walk.rank; ++axis) {
    walk.numel *= iteration.sizes[axis];
    walk.sizes[axis] = Divisor::of(iteration.sizes[axis]);
  }
  walk.is_short = walk.numel >> 31 == 0;
  for (int k = 0; k < operands; ++k) {
    int64_t last = 0;
    for (int axis = 0; axis < walk.rank && iteration.operands[k].data; ++axis)
      last += (iteration.sizes[axis] - 1) * iteration.operands[k].strides[axis];
    walk.is_short &= last >> 31 == 0;
  }
  for (int64_t part = 0; part < iteration.numel / walk.numel; ++part) {
    for (int k = 0; k < operands; ++k) {
      const abi::Operand& operand = iteration.operands[k];
      if (!operand.data) continue;
      int64_t offset = 0;
      for (int64_t axis = walk.rank, rest = part; axis < iteration.rank; rest /= iteration.sizes[axis++]) {
        offset += rest % iteration.sizes[axis] * operand.strides[axis];
      }
      for (int axis = 0; axis < walk.rank; ++axis) walk.strides[axis][k] = operand.strides[axis];
      walk.data[k] = static_cast<char*>(operand.data) + offset * item_bytes(operand.dtype);
      walk.dtypes[k] = operand.dtype;
      walk.steps[k] = operand.step;
    }
    visit(walk);
  }
}

}  // namespace ow::detail
