// What every body may use. Like all headers in this folder, it is only parsed, and never compiled.
// A function named __ow_... has no body: the reader implements it, in intrinsics.py.
#pragma clang force_cuda_host_device begin

#define __host__
#define __device__
#define __global__ __attribute__((global))
#define __shared__ __attribute__((annotate("shared")))
#define __constant__ __attribute__((annotate("constant")))
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define OW_INLINE inline
#define OW_HOST_DEVICE
#define OW_DEVICE_CONSTANT
#define OW_SIZE __attribute__((annotate("size")))
#define OW_INTRINSIC(name) __attribute__((annotate("__ow_" #name)))
#define OW_CHECK(condition, ...) __ow_check(bool(condition), "this does not hold: " #condition, ##__VA_ARGS__)
#define assert(...) __ow_check(bool(__VA_ARGS__), "an assertion failed: " #__VA_ARGS__)

#define NULL __null
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define INFINITY __builtin_inff()
#define HUGE_VALF __builtin_inff()
#define HUGE_VAL __builtin_inff()
#define NAN __builtin_nanf("")
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX 1.7976931348623157e308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.220446049250313e-16
#define CHAR_BIT 8
#define INT8_MAX 127
#define INT8_MIN (-128)
#define UINT8_MAX 255
#define UCHAR_MAX 255
#define INT16_MAX 32767
#define INT16_MIN (-32768)
#define UINT16_MAX 65535
#define SHRT_MAX INT16_MAX
#define SHRT_MIN INT16_MIN
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295u
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define LONG_MAX 9223372036854775807L
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 18446744073709551615ul
#define LLONG_MAX 9223372036854775807LL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ull
#define INT64_MAX LONG_MAX
#define INT64_MIN LONG_MIN
#define UINT64_MAX ULONG_MAX
#define SIZE_MAX ULONG_MAX
#define INT64_C(number) number##L
#define UINT64_C(number) number##ul
#define UINT32_C(number) number##u

#define OW_INTEGER_TYPES                              \
  typedef signed char int8_t;                         \
  typedef short int16_t;                              \
  typedef int int32_t;                                \
  typedef long int64_t, ptrdiff_t, ssize_t, intptr_t; \
  typedef unsigned char uint8_t;                      \
  typedef unsigned short uint16_t;                    \
  typedef unsigned uint32_t;                          \
  typedef unsigned long uint64_t, size_t, uintptr_t;
OW_INTEGER_TYPES
typedef unsigned uint;
typedef unsigned short ushort;
typedef unsigned long ulong;
typedef float __ow_real;  // the compute type

// The message is `parts`, or `otherwise` if there are none.
template <class... Parts>
void __ow_check(bool condition, const char* otherwise, const Parts&... parts);
void __ow_refuse(const char* why);
bool __ow_is_known(bool condition);
template <class V, class... Sizes>
V* __ow_new(Sizes... sizes);
template <class V>
V* __ow_axis(V* tensor, long index);

template <class... A>
int printf(const char*, const A&...) {
  return 0;
}

namespace ow {

template <bool Condition, class A, class B>
struct Choose {
  typedef A type;
};
template <class A, class B>
struct Choose<false, A, B> {
  typedef B type;
};
template <bool Condition, class V>
struct Enable {};
template <class V>
struct Enable<true, V> {
  typedef V type;
};
template <bool Condition, class V = int>
using If = typename Enable<Condition, V>::type;
template <class V>
using Same = If<true, V>;  // is never deduced

template <class V>
constexpr bool is_number = __is_arithmetic(V) || (__is_enum(V) && __is_convertible(V, long));
template <class... A>
using Floating = typename Choose<((__is_floating_point(A) && sizeof(A) <= 4) || ...) && !(__is_same(A, double) || ...),
                                 __ow_real, double>::type;
template <class... A>
using Common = typename Choose<(__is_floating_point(A) || ...), Floating<A...>,
                               decltype((typename Choose<is_number<A>, A, int>::type() + ... + 0))>::type;
template <int Arity, class Result, class... A>
using Math = If<sizeof...(A) == Arity && (is_number<A> && ...), Result>;

}  // namespace ow

namespace std {

OW_INTEGER_TYPES
typedef decltype(nullptr) nullptr_t;

template <class V>
struct initializer_list {
  const V* data_;
  size_t size_;
  constexpr initializer_list() : data_(nullptr), size_(0) {}
  constexpr const V* begin() const { return data_; }
  constexpr const V* end() const { return data_ + size_; }
  constexpr size_t size() const { return size_; }
};

}  // namespace std
