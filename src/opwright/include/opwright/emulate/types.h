// CUDA's keywords, vector types and built-in variables, for a host compiler.
#pragma once

#define __host__
#define __device__
#define __global__
#define __constant__
#define __managed__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time, and all its threads are fibers of the host thread that launched it.
#define __shared__ thread_local

// A vector is aligned as on the GPU: to its whole size if it has 2 or 4 items, but to no more than 16.
#define OW_VECTORS(name, Item)                                                           \
  struct name##1 { Item x; };                                                            \
  struct alignas(2 * sizeof(Item)) name##2 { Item x, y; };                               \
  struct name##3 { Item x, y, z; };                                                      \
  struct alignas(sizeof(Item) < 4 ? 4 * sizeof(Item) : 16) name##4 { Item x, y, z, w; }; \
  inline name##1 make_##name##1(Item x) { return {x}; }                                  \
  inline name##2 make_##name##2(Item x, Item y) { return {x, y}; }                       \
  inline name##3 make_##name##3(Item x, Item y, Item z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(Item x, Item y, Item z, Item w) { return {x, y, z, w}; }

OW_VECTORS(char, signed char)
OW_VECTORS(uchar, unsigned char)
OW_VECTORS(short, short)
OW_VECTORS(ushort, unsigned short)
OW_VECTORS(int, int)
OW_VECTORS(uint, unsigned)
OW_VECTORS(long, long)
OW_VECTORS(ulong, unsigned long)
OW_VECTORS(longlong, long long)
OW_VECTORS(ulonglong, unsigned long long)
OW_VECTORS(float, float)
OW_VECTORS(double, double)
#undef OW_VECTORS

struct dim3 {
  unsigned x, y, z;

  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 sizes) : x(sizes.x), y(sizes.y), z(sizes.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

inline thread_local uint3 threadIdx, blockIdx;
inline thread_local dim3 blockDim, gridDim;
inline constexpr int warpSize = 32;
