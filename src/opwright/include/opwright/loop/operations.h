// The operations that the generated code of a loop operator is made of, on every target. compiler/operations.py names
// them. Those that are templates on V also take the vectors of simd/.
#pragma once

#include <opwright/half.h>
#include <opwright/loop/nest.h>
#include <opwright/math/scalar.h>

#include <type_traits>

namespace ow::loop {

// The compute type for tensors of type S.
template <class S, bool HasDouble>
using Compute = std::conditional_t<HasDouble || std::is_same_v<S, double>, double, float>;

inline bool is_text(const abi::Argument& argument, const char* text) { return !__builtin_strcmp(argument.text, text); }

// Integer operations that give some value for every input. Where C++ gives none, a check has raised already.
OW_INLINE int64_t div(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? int64_t(0 - uint64_t(a)) : a / b; }
OW_INLINE int64_t mod(int64_t a, int64_t b) {
#ifndef __CUDA_ARCH__
  // An index that wraps around a grid's edge needs no division.
  if (!__builtin_constant_p(b) && a >= 0 && a / 2 < b) return a < b ? a : a - b;
#endif
  return b == 0 || b == -1 ? 0 : a % b;
}
OW_INLINE int64_t udiv(int64_t a, int64_t b) { return b == 0 ? 0 : int64_t(uint64_t(a) / uint64_t(b)); }
OW_INLINE int64_t umod(int64_t a, int64_t b) { return b == 0 ? 0 : int64_t(uint64_t(a) % uint64_t(b)); }
OW_INLINE int64_t shl(int64_t a, int64_t b) { return int64_t(uint64_t(a) << (b & 63)); }
OW_INLINE int64_t shr(int64_t a, int64_t b) { return a >> (b & 63); }
OW_INLINE int64_t ushr(int64_t a, int64_t b) { return int64_t(uint64_t(a) >> (b & 63)); }
OW_INLINE int64_t floor_div(int64_t a, int64_t b) { return div(a, b) - (mod(a, b) != 0 && (a < 0) != (b < 0)); }
OW_INLINE int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
template <class V>
OW_INLINE auto ult(const V& a, const V& b) {
  return (a ^ V(INT64_MIN)) < (b ^ V(INT64_MIN));
}

// Of `for (i = begin; i < end; i += step)`.
OW_INLINE int64_t trip_count(int64_t begin, int64_t end, int64_t step) {
  if (end <= begin || step <= 0) return 0;
  const uint64_t count = (uint64_t(end) - uint64_t(begin) - 1) / uint64_t(step) + 1;
  return count > uint64_t(INT64_MAX) ? INT64_MAX : int64_t(count);
}

// No memory holds `too_many` elements, and neither their bytes nor a sum of such sizes overflow.
constexpr int64_t too_many = int64_t(1) << 50;
OW_INLINE int64_t size_product(int64_t a, int64_t b) {
  return a < 0 || b < 0 || double(a) * double(b) >= double(too_many) ? too_many : a * b;
}

template <class S>
OW_INLINE int64_t bytes(int64_t count) {
  return (count * int64_t(sizeof(S)) + 15) / 16 * 16;
}

// As an integer, NaN and what is out of range give the lowest, which no index check lets through.
template <class To, class From>
OW_INLINE To convert(From x) {
  if constexpr (std::is_same_v<To, int64_t> && std::is_floating_point_v<From>) {
    return math::abs(x) < From(0x1p63) ? int64_t(x) : INT64_MIN;
  } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, int64_t>) {
    return float(double(x));  // as vectors do
  } else {
    return To(x);
  }
}

// As constants, since device code may not call the functions.
template <class S>
struct Limits {
  using Standard = std::numeric_limits<S>;
  static constexpr S max = Standard::max(), min = Standard::min(), lowest = Standard::lowest();
  static constexpr S epsilon = Standard::epsilon(), denorm_min = Standard::denorm_min();
};

template <class V>
OW_INLINE V select(bool condition, const V& a, const V& b) {
  return condition ? a : b;
}
template <class V>
OW_INLINE V div(const V& a, const V& b) {
  return a / b;
}
using math::abs, math::mad, math::signbit;

// clang-format off
template <class V> OW_INLINE auto isnan(const V& x) { return x != x; }
template <class V> OW_INLINE auto isinf(const V& x) { return abs(x) == V(math::infinity); }
template <class V> OW_INLINE auto isfinite(const V& x) { return abs(x) < V(math::infinity); }
template <class V> OW_INLINE bool all_finite(const V& x) { return loop::isfinite(x); }
template <class V> OW_INLINE V sign(const V& x) { return select(V(0) < x, V(1), select(x < V(0), V(-1), V(0))); }

// At a tie each gives its first argument. max and min pass a NaN on, as torch does; fmax and fmin skip it, as C does.
template <class V> OW_INLINE V above(const V& a, const V& b) { return a < b ? b : a; }
template <class V> OW_INLINE V below(const V& a, const V& b) { return b < a ? b : a; }
template <class V> OW_INLINE V max(const V& a, const V& b) { return select(b != b, b, above(a, b)); }
template <class V> OW_INLINE V min(const V& a, const V& b) { return select(b != b, b, below(a, b)); }
template <class V> OW_INLINE V fmax(const V& a, const V& b) { return select((a != a) & (b == b), b, above(a, b)); }
template <class V> OW_INLINE V fmin(const V& a, const V& b) { return select((a != a) & (b == b), b, below(a, b)); }

// The operations of reductions and of combining stores, as types.
#define OW_COMBINER(name, expression) \
  struct name { \
    template <class V> OW_INLINE V operator()(const V& a, const V& b) const { return expression; } \
  };
OW_COMBINER(Add, a + b) OW_COMBINER(And, a & b) OW_COMBINER(Or, a | b) OW_COMBINER(Assign, (void(a), b))
OW_COMBINER(Max, loop::max(a, b)) OW_COMBINER(Min, loop::min(a, b))
OW_COMBINER(Fmax, loop::fmax(a, b)) OW_COMBINER(Fmin, loop::fmin(a, b))
OW_COMBINER(Above, above(a, b)) OW_COMBINER(Below, below(a, b))
#undef OW_COMBINER
    // clang-format on

    // a * b, where zero times infinity is zero.
    template <class V>
    OW_INLINE V product(const V& a, const V& b) {
  const V result = a * b;
  return select((result != result) & (a == a) & (b == b), V(0), result);
}

// Here a zero `a` also wins over a NaN.
template <class V>
OW_INLINE V masked_product(const V& a, const V& b) {
  return select(a == V(0), V(0), product(a, b));
}

// The sum of two tangents of `value`.
template <class V, class W>
OW_INLINE V tangent_sum(const V& a, const V& b, const W& value) {
  return select(loop::isinf(value) & loop::isinf(a) & loop::isinf(b), a, a + b);
}

template <class S>
OW_INLINE S ldexp(S x, int64_t n) {
  return math::ldexp(x, int(n < -9999 ? -9999 : n > 9999 ? 9999 : n));
}

// The type in which values of type E are combined with an element of type S.
template <class S, class E>
using Combined = std::conditional_t<std::is_same_v<S, double>, double, E>;

template <class Combine, class S, class E>
OW_INLINE void update(S* element, E value) {
  using C = Combined<S, E>;
  *element = S(Combine()(C(*element), C(value)));
}

#if defined(__CUDACC__)
// printf would put its arguments in local memory, and so give a stack to every kernel that has a check.
static __device__ struct {
  int is_taken;
  long long numbers[16];
} first_failure;

#pragma nv_diag_suppress 338  // the C library has a function of this name for the host
extern "C" __device__ int vprintf(const char* format, void* arguments);  // what printf calls
#pragma nv_diag_default 338
#endif

// Raises RuntimeError. On a GPU it prints the message and stops the kernel.
template <class... Number>
[[noreturn]] OW_HOST_DEVICE __attribute__((cold, noinline)) void fail(const char* format, Number... numbers) {
#if defined(__CUDA_ARCH__)
  if (atomicExch(&first_failure.is_taken, 1)) asm volatile("exit;");  // the first thread to fail speaks for all
  [[maybe_unused]] int count = 0;
  ((first_failure.numbers[count++ % 16] = numbers), ...);
  __threadfence();
  loop::vprintf(format, first_failure.numbers);
  loop::vprintf("\n", first_failure.numbers);
  __trap();
#else
  char message[1024];
  __builtin_snprintf(message, sizeof message, format, (long long)numbers..., 0);
  abi::host->fail(message);
#endif
  __builtin_unreachable();
}

// The owner of an element is 0 while it has none, `item` if that assigns or reads it, `-item` if that only adds to it,
// and the lowest integer if several add to it. Returns the owner after this item's access.
OW_INLINE int64_t next_owner(int64_t owner, int64_t item, bool only_adds, const char* clash) {
  if (owner == item) return item;
  const bool is_free = owner == 0 || owner == -item;
  if (!is_free && (owner > 0 || !only_adds)) fail(clash);
  return !only_adds ? item : is_free ? -item : INT64_MIN;
}

}  // namespace ow::loop
