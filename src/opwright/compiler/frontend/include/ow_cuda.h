// Stands in for CUDA's headers: launches, vector types, atomics, warps, math intrinsics and the runtime's calls.

#define CUDA_VERSION 12000
#define CUDART_VERSION 12000
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_PI_F 3.141592654f
#define CUDART_PI M_PI

// `combine` is "add", "max", "min", or "" to replace. It gives the old value.
template <class V>
V __ow_atomic(V* address, ow::Same<V> value, const char* combine);
void __ow_barrier();
template <class V>
V* __ow_exchange();
void __ow_allocate_into(void** pointer, size_t bytes);
int __ow_thread();  // its number in the block

// Half types hold the compute type, as float does.
typedef _Float16 __half, half;
typedef __bf16 __nv_bfloat16, nv_bfloat16;

#define OW_VECTORS(name, V)                                                     \
  struct name##1 { V x; };                                                      \
  struct alignas(2 * sizeof(V)) name##2 { V x, y; };                            \
  struct name##3 { V x, y, z; };                                                \
  struct alignas(sizeof(V) < 4 ? 4 * sizeof(V) : 16) name##4 { V x, y, z, w; }; \
  inline name##2 make_##name##2(V x, V y) { return {x, y}; }                    \
  inline name##3 make_##name##3(V x, V y, V z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(V x, V y, V z, V w) { return {x, y, z, w}; }
// clang-format off
OW_VECTORS(float, float) OW_VECTORS(double, double) OW_VECTORS(int, int) OW_VECTORS(uint, unsigned)
OW_VECTORS(uchar, unsigned char) OW_VECTORS(short, short) OW_VECTORS(long, long) OW_VECTORS(longlong, long long)
    // clang-format on

    struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 all) : x(all.x), y(all.y), z(all.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
constexpr int warpSize = 32;

// The runtime. There is one memory and one stream, and nothing fails.
typedef struct CUstream_st* cudaStream_t;
typedef enum cudaError { cudaSuccess } cudaError_t;
enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
typedef struct CUevent_st* cudaEvent_t;
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
// Each stands for its own value.
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMinor = 0,
  cudaDevAttrComputeCapabilityMajor = 8,
  cudaDevAttrWarpSize = 32,
  cudaDevAttrMultiProcessorCount = 108,
  cudaDevAttrMaxThreadsPerBlock = 1024,
  cudaDevAttrMaxThreadsPerMultiProcessor = 2048,
  cudaDevAttrMaxSharedMemoryPerBlock = 49152,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 166912,
  cudaDevAttrMaxGridDimX = INT_MAX
};
struct cudaDeviceProp {
  int major = 8, minor = 0, warpSize = 32, multiProcessorCount = 108;
  int maxThreadsPerBlock = 1024, maxThreadsPerMultiProcessor = 2048;
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {INT_MAX, 65535, 65535};
  size_t sharedMemPerBlock = 49152;
};
int cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = nullptr);
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = nullptr);
void __ow_launch(const void* kernel, void** arguments, dim3 grid, dim3 block, size_t shared);
template <class Kernel>
cudaError_t cudaLaunchKernel(Kernel* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0,
                             cudaStream_t = nullptr) {
  return __ow_launch((const void*)kernel, arguments, grid, block, shared), cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) { return *value = which, cudaSuccess; }
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int threads, size_t) {
  return *blocks = ow::math::min(32, cudaDevAttrMaxThreadsPerMultiProcessor / threads), cudaSuccess;
}

#define OW_SUCCEEDS(name)         \
  template <class... A>           \
  cudaError_t name(const A&...) { \
    return cudaSuccess;           \
  }
// clang-format off
OW_SUCCEEDS(cudaGetLastError) OW_SUCCEEDS(cudaPeekAtLastError) OW_SUCCEEDS(cudaDeviceSynchronize) OW_SUCCEEDS(cudaFree)
OW_SUCCEEDS(cudaStreamSynchronize) OW_SUCCEEDS(cudaSetDevice) OW_SUCCEEDS(cudaGetDevice)
OW_SUCCEEDS(cudaFuncSetAttribute) OW_SUCCEEDS(cudaStreamCreate) OW_SUCCEEDS(cudaStreamDestroy)
OW_SUCCEEDS(cudaStreamWaitEvent) OW_SUCCEEDS(cudaEventCreate) OW_SUCCEEDS(cudaEventRecord)
OW_SUCCEEDS(cudaEventSynchronize) OW_SUCCEEDS(cudaEventElapsedTime) OW_SUCCEEDS(cudaEventDestroy)
    // clang-format on
    inline const char* cudaGetErrorString(cudaError_t) {
  return "no error";
}
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp*, int) { return cudaSuccess; }
template <class V>
cudaError_t cudaMalloc(V** to, size_t bytes) {
  return *to = malloc(bytes), cudaSuccess;
}
inline cudaError_t cudaMalloc(void** to, size_t bytes) { return __ow_allocate_into(to, bytes), cudaSuccess; }
template <class V>
cudaError_t cudaMemset(V* to, int byte, size_t bytes) {
  return memset(to, byte, bytes), cudaSuccess;
}
template <class V>
cudaError_t cudaMemsetAsync(V* to, int byte, size_t bytes, cudaStream_t = nullptr) {
  return cudaMemset(to, byte, bytes);
}
template <class V, class... A>
cudaError_t cudaMemcpy(V* to, const V* from, size_t bytes, A...) {
  return memcpy(to, from, bytes), cudaSuccess;
}
template <class V, class... A>
cudaError_t cudaMemcpyAsync(V* to, const V* from, size_t bytes, A...) {
  return cudaMemcpy(to, from, bytes);
}
template <class Symbol, class V>
cudaError_t cudaMemcpyToSymbol(Symbol& symbol, const V* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind = cudaMemcpyDefault) {
  return cudaMemcpy(reinterpret_cast<V*>(&symbol) + ow::elements<V>(offset), from, bytes);
}

// Atomics.
template <class V>
V atomicAdd(V* address, ow::Same<V> value) {
  return __ow_atomic(address, value, "add");
}
template <class V>
V atomicSub(V* address, ow::Same<V> value) {
  return __ow_atomic(address, -value, "add");
}
template <class V>
V atomicMax(V* address, ow::Same<V> value) {
  return __ow_atomic(address, value, "max");
}
template <class V>
V atomicMin(V* address, ow::Same<V> value) {
  return __ow_atomic(address, value, "min");
}
template <class V>
V atomicExch(V* address, ow::Same<V> value) {
  return __ow_atomic(address, value, "");
}
template <class V>
V atomicAdd_block(V* address, ow::Same<V> value) {
  return __ow_atomic(address, value, "add");
}
template <class V>
V atomicOr(V* address, ow::Same<V> value) {
  return __ow_atomic(address, *address | value, "");
}
template <class V>
V atomicAnd(V* address, ow::Same<V> value) {
  return __ow_atomic(address, *address & value, "");
}
template <class V>
V atomicCAS(V* address, ow::Same<V> expected, ow::Same<V> value) {
  return __ow_atomic(address, *address == expected ? value : *address, "");
}
inline void __threadfence() {}
inline void __threadfence_block() {}

// Barriers, shuffles and votes.
#define __syncthreads __ow_barrier
inline void __syncwarp(unsigned = 0) { __ow_barrier(); }

namespace ow {

// The value of another thread of the block.
template <class V>
V value_of(V value, int thread) {
  V* const all = __ow_exchange<V>();
  all[__ow_thread()] = value;
  __ow_barrier();
  return all[thread];
}

// The sum of a number over the threads from `first` up to `first + count`. One that does not take part gives zero.
inline long sum_over(long value, int first, int count) {
  long *const all = __ow_exchange<long>(), sum = 0;
  all[__ow_thread()] = value;
  __ow_barrier();
  for (int i = 0; i < count; ++i) sum += all[first + i];
  __ow_barrier();
  all[__ow_thread()] = 0;
  return sum;
}

}  // namespace ow

template <class V>
V __shfl_sync(unsigned, V value, int lane, int width = 32) {
  return ow::value_of(value, __ow_thread() / width * width + (lane & (width - 1)));
}
template <class V>
V __shfl_down_sync(unsigned, V value, int by, int width = 32) {
  return ow::value_of(value, __ow_thread() + (__ow_thread() % width + by < width ? by : 0));
}
template <class V>
V __shfl_up_sync(unsigned, V value, int by, int width = 32) {
  return ow::value_of(value, __ow_thread() - (__ow_thread() % width >= by ? by : 0));
}
template <class V>
V __shfl_xor_sync(unsigned, V value, int bits, int width = 32) {
  const int own = __ow_thread(), other = own ^ (bits & 31);
  return ow::value_of(value, other / width > own / width ? own : other);
}
template <class V>
V __shfl(V value, int lane, int width = 32) {
  return __shfl_sync(0, value, lane, width);
}
template <class V>
V __shfl_down(V value, int by, int width = 32) {
  return __shfl_down_sync(0, value, by, width);
}
template <class V>
V __shfl_up(V value, int by, int width = 32) {
  return __shfl_up_sync(0, value, by, width);
}
template <class V>
V __shfl_xor(V value, int bits, int width = 32) {
  return __shfl_xor_sync(0, value, bits, width);
}

inline unsigned __ballot_sync(unsigned mask, int holds) {
  return mask & ow::sum_over(long(holds != 0) << __ow_thread() % 32, __ow_thread() / 32 * 32, 32);
}
inline int __any_sync(unsigned mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(unsigned mask, int holds) { return __ballot_sync(mask, !holds) == 0; }
inline int __reduce_add_sync(unsigned mask, int value) {
  return ow::sum_over(mask >> __ow_thread() % 32 & 1 ? value : 0, __ow_thread() / 32 * 32, 32);
}
inline unsigned __activemask() { return __ballot_sync(~0u, 1); }
inline int __syncthreads_count(int holds) { return ow::sum_over(holds != 0, 0, blockDim.x * blockDim.y * blockDim.z); }
inline int __syncthreads_or(int holds) { return __syncthreads_count(holds) != 0; }
inline int __syncthreads_and(int holds) { return __syncthreads_count(!holds) == 0; }

// Intrinsics. The fast ones are as exact as the others.
template <class V>
V __ldg(const V* address) {
  return *address;
}
#define __ldca __ldg
#define __ldcg __ldg
#define __ldcs __ldg
template <class V>
void __stcs(V* address, ow::Same<V> value) {
  *address = value;
}
#define __stcg __stcs
inline void __trap() { __ow_check(false, "a kernel called __trap."); }
inline float __tanhf(float x) { return tanhf(x); }
inline float rcbrtf(float x) { return 1 / cbrtf(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float a, float b) { return a / b; }
inline float fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
template <class V>
V exp10(V x) {
  return pow(V(10), x);
}
template <class V>
V normcdf(V x) {
  return erfc(-x * V(M_SQRT1_2)) / 2;
}
template <class V>
V sinpi(V x) {
  return sin(x * V(M_PI));
}
template <class V>
V cospi(V x) {
  return cos(x * V(M_PI));
}
template <class V>
void sincos(ow::Same<V> x, V* sine, V* cosine) {
  *sine = sin(x), *cosine = cos(x);
}
template <class V>
V modf(ow::Same<V> x, V* whole) {
  return x - (*whole = trunc(x));
}
inline float exp10f(float x) { return exp10(x); }
inline float normcdff(float x) { return normcdf(x); }
inline float sinpif(float x) { return sinpi(x); }
inline float cospif(float x) { return cospi(x); }
inline float modff(float x, float* whole) { return modf(x, whole); }
inline void sincosf(float x, float* sine, float* cosine) { sincos(x, sine, cosine); }
inline void __sincosf(float x, float* sine, float* cosine) { sincos(x, sine, cosine); }
inline float norm3df(float x, float y, float z) { return hypotf(hypotf(x, y), z); }
inline float rnorm3df(float x, float y, float z) { return 1 / norm3df(x, y, z); }
inline int __float2int_rn(float x) { return rintf(x); }
inline int __float2int_rd(float x) { return floorf(x); }
inline int __float2int_ru(float x) { return ceilf(x); }
inline int __float2int_rz(float x) { return x; }
inline float __int2float_rn(int x) { return x; }
inline half __int2half_rn(int x) { return x; }

// A half type and its pair. `name` and `pair` are as the conversions spell them.
// The operators are templates, so that they lose against those that authors define.
#define OW_HALVES(H, H2, name, pair)                                                                                   \
  struct alignas(4) H2 {                                                                                               \
    H x, y;                                                                                                            \
  };                                                                                                                   \
  inline H2 make_##pair(H x, H y) { return {x, y}; }                                                                   \
  inline float __##name##2float(H x) { return x; }                                                                     \
  inline H __float2##name(float x) { return x; }                                                                       \
  inline H __float2##name##_rn(float x) { return x; }                                                                  \
  inline float2 __##pair##2float2(H2 a) { return {a.x, a.y}; }                                                         \
  inline H2 __floats2##pair##_rn(float x, float y) { return {H(x), H(y)}; }                                            \
  inline H2 __float22##pair##_rn(float2 a) { return {H(a.x), H(a.y)}; }                                                \
  inline H2 __float2##pair##_rn(float x) { return {H(x), H(x)}; }                                                      \
  inline H2 __halves2##pair(H x, H y) { return {x, y}; }                                                               \
  inline H2 __##name##2##pair(H x) { return {x, x}; }                                                                  \
  inline float __low2float(H2 a) { return a.x; }                                                                       \
  inline float __high2float(H2 a) { return a.y; }                                                                      \
  OW_HALF_SIGN(H, H2, add, +)                                                                                          \
  OW_HALF_SIGN(H, H2, sub, -) OW_HALF_SIGN(H, H2, mul, *) OW_HALF_SIGN(H, H2, div, /) inline H __hfma(H a, H b, H c) { \
    return a * b + c;                                                                                                  \
  }                                                                                                                    \
  inline H2 __hfma2(H2 a, H2 b, H2 c) { return a * b + c; }                                                            \
  inline H __hneg(H a) { return -a; }                                                                                  \
  inline H __hmax(H a, H b) { return fmaxf(a, b); }                                                                    \
  inline H __hmin(H a, H b) { return fminf(a, b); }                                                                    \
  inline bool __hgt(H a, H b) { return a > b; }                                                                        \
  inline bool __hlt(H a, H b) { return a < b; }                                                                        \
  inline H hexp(H a) { return expf(a); }                                                                               \
  inline H hlog(H a) { return logf(a); }                                                                               \
  inline H hsqrt(H a) { return sqrtf(a); }                                                                             \
  template <int&...>                                                                                                   \
  void atomicAdd(H2* address, H2 value) {                                                                              \
    atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y);                                                  \
  }
#define OW_HALF_SIGN(H, H2, name, sign)             \
  inline H __h##name(H a, H b) { return a sign b; } \
  template <int&...>                                \
  H2 operator sign(H2 a, H2 b) {                    \
    return {H(a.x sign b.x), H(a.y sign b.y)};      \
  }                                                 \
  inline H2 __h##name##2(H2 a, H2 b) { return a sign b; }
OW_HALVES(half, __half2, half, half2);
OW_HALVES(nv_bfloat16, __nv_bfloat162, bfloat16, bfloat162);
typedef __half2 half2;
typedef __nv_bfloat162 nv_bfloat162;

#define OW_BITS(Result, name, V)                                                                        \
  inline Result name(V) {                                                                               \
    __ow_refuse(#name " is not supported. Reading the bytes of one type as another has no derivative"); \
    return 0;                                                                                           \
  }
// clang-format off
OW_BITS(int, __float_as_int, float) OW_BITS(unsigned, __float_as_uint, float)
OW_BITS(long long, __double_as_longlong, double)
OW_BITS(double, __longlong_as_double, long long)
    // clang-format on
    inline int __mul24(int a, int b) {
  return a * b;
}
// Kernels write the infinities and NaN in this way.
inline float __uint_as_float(unsigned bits) {
  if (!__ow_is_known((bits & 0x7f800000) == 0x7f800000))
    __ow_refuse("__int_as_float is not supported. Reading the bytes of one type as another has no derivative");
  return bits & 0x7fffff ? NAN : bits >> 31 ? -INFINITY : INFINITY;
}
inline float __int_as_float(int bits) { return __uint_as_float(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline int __popc(unsigned bits) {
  bits = (bits & 0x55555555) + (bits >> 1 & 0x55555555);
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}
inline int __ffs(unsigned bits) { return bits ? __popc(bits ^ (bits - 1)) : 0; }
inline int __clz(unsigned bits) {
  for (int by = 1; by < 32; by *= 2) bits |= bits >> by;
  return 32 - __popc(bits);
}
#define __builtin_popcount __popc
#define __builtin_clz __clz
#define __builtin_ffs __ffs
#define __builtin_ctz(bits) (__ffs(bits) - 1)

namespace std {
using ::modf;
}
namespace cuda {
namespace std = ::std;
}

namespace cooperative_groups {

struct thread_block {
  void sync() const { __ow_barrier(); }
  unsigned thread_rank() const { return __ow_thread(); }
  unsigned size() const { return blockDim.x * blockDim.y * blockDim.z; }
  dim3 group_index() const { return blockIdx; }
  dim3 thread_index() const { return threadIdx; }
};
struct grid_group {
  size_t thread_rank() const {
    return ((size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * thread_block().size() +
           __ow_thread();
  }
  size_t size() const { return size_t(gridDim.x) * gridDim.y * gridDim.z * thread_block().size(); }
};
template <int N>
struct thread_block_tile {
  void sync() const { __ow_barrier(); }
  unsigned thread_rank() const { return __ow_thread() % N; }
  unsigned meta_group_rank() const { return __ow_thread() / N; }
  unsigned meta_group_size() const { return (thread_block().size() + N - 1) / N; }
  static constexpr unsigned size() { return N; }
  template <class V>
  V shfl(V value, int lane) const {
    return __shfl_sync(0, value, lane, N);
  }
  template <class V>
  V shfl_down(V value, int by) const {
    return __shfl_down_sync(0, value, by, N);
  }
  template <class V>
  V shfl_up(V value, int by) const {
    return __shfl_up_sync(0, value, by, N);
  }
  template <class V>
  V shfl_xor(V value, int bits) const {
    return __shfl_xor_sync(0, value, bits, N);
  }
};
inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
template <int N>
thread_block_tile<N> tiled_partition(thread_block) {
  return {};
}
template <class Group>
void sync(const Group& group) {
  group.sync();
}
using std::plus;
template <int N, class V, class F>
V reduce(thread_block_tile<N> tile, V value, F f) {
  for (int bits = N / 2; bits > 0; bits /= 2) value = f(value, tile.shfl_xor(value, bits));
  return value;
}

}  // namespace cooperative_groups
