// How elementwise kernels read and write: 16 bytes at a time, or in a dtype that is known only at run time.
#pragma once

#include <opwright/cuda.h>

namespace ow::detail {

template <class U>
constexpr abi::DType dtype_of = std::is_same_v<U, float>     ? abi::DType::float32
                                : std::is_same_v<U, double>  ? abi::DType::float64
                                : std::is_same_v<U, float16> ? abi::DType::float16
                                                             : abi::DType::bfloat16;

template <class U>
struct alignas(16) Vector {
  static constexpr int size = 16 / sizeof(U);
  U items[size];
};

// Going through uint4 keeps the compiler from splitting the access.
template <class U>
__device__ __forceinline__ Vector<U> load_vector(const void* data, int64_t offset) {
  return bits_as<Vector<U>>(*reinterpret_cast<const uint4*>(static_cast<const U*>(data) + offset));
}

template <class U>
__device__ __forceinline__ void store_vector(void* data, int64_t offset, const Vector<U>& vector) {
  *reinterpret_cast<uint4*>(static_cast<U*>(data) + offset) = bits_as<uint4>(vector);
}

// Calls visit(data) with the pointer cast to its floating-point dtype. False if the dtype is of another kind.
template <class Visit>
__device__ __forceinline__ bool with_floats(void* data, abi::DType dtype, Visit visit) {
  // clang-format off
  switch (dtype) {
    case abi::DType::float32: return visit(static_cast<float*>(data)), true;
    case abi::DType::float64: return visit(static_cast<double*>(data)), true;
    case abi::DType::float16: return visit(static_cast<float16*>(data)), true;
    case abi::DType::bfloat16: return visit(static_cast<bfloat16*>(data)), true;
    default: return false;
  }
  // clang-format on
}

// The same for every real dtype. torch's bool is a byte that holds 0 or 1.
template <class Visit>
__device__ __forceinline__ void with_reals(void* data, abi::DType dtype, Visit visit) {
  if (with_floats(data, dtype, visit)) return;
  // clang-format off
  switch (dtype) {
    case abi::DType::int8: return visit(static_cast<int8_t*>(data));
    case abi::DType::int16: return visit(static_cast<int16_t*>(data));
    case abi::DType::int32: return visit(static_cast<int32_t*>(data));
    case abi::DType::int64: return visit(static_cast<int64_t*>(data));
    case abi::DType::uint16: return visit(static_cast<uint16_t*>(data));
    case abi::DType::uint32: return visit(static_cast<uint32_t*>(data));
    case abi::DType::uint64: return visit(static_cast<uint64_t*>(data));
    default: return visit(static_cast<uint8_t*>(data));
  }
  // clang-format on
}

}  // namespace ow::detail
