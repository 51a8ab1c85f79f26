// The other ways to write a math function: std::exp(x), expf(x) and std::expf(x). On a T, all mean exp(x).
#pragma once

#include <opwright/elementwise/value.h>

#define OW_ELEMENTWISE  // tells functions.h to add ow::exp(x) as a further one

namespace ow::spellings {

// As in <cmath>, an integer counts as a double.
template <class A, bool = constants::is_integer<A>>
struct Real {
  using type = A;
};
template <class A>
struct Real<A, true> {
  using type = double;
};

template <class A>
constexpr bool is_operand =
    values::is_value<A> || constants::is_integer<A> || (constants::is_real<A> && sizeof(A) <= 8);

// The type that a call computes in, if there are `arity` arguments that suit it.
template <int arity, class... A>
using Common =
    decltype((typename Real<typename constants::Only<sizeof...(A) == arity && is_operand<A>, A>::type>::type() + ...));

// The same, if that is a T.
template <int arity, class... A>
using CommonValue = typename constants::Only<(values::is_value<A> || ...), Common<arity, A...>>::type;

template <class T, class A>
OW_INLINE auto unwrap(const A& x) {
  if constexpr (values::is_value<T>)
    return T(x).number;
  else
    return T(x);
}

template <class T, class V>
OW_INLINE T wrap(const V& number) {
  if constexpr (values::is_value<T>)
    return T::of(number);
  else
    return number;
}

// Each takes a pack, and so gives way to any overload of the standard library's that fits as well. Each starts with a
// template parameter that is no type, and so stays out of calls such as std::max<int>(a, b).
// clang-format off
#define OW_DEFINE(arity, name, function) \
  template <int = 0, class... A, class T = Common<arity, A...>> \
  OW_INLINE T name(A... a) { return wrap<T>(math::function(unwrap<T>(a)...)); }
// These keep integers whole.
#define OW_DEFINE_EXACT(arity, name) \
  template <int = 0, class... A, class T = Common<arity, A...>> \
  OW_INLINE constexpr auto name(A... a) { \
    if constexpr (values::is_value<T>) return T::of(math::name(T(a).number...)); \
    else return constants::name(+a...); \
  }
#define OW_DEFINE_TEST(name) \
  template <int = 0, class... A, class T = Common<1, A...>> \
  OW_INLINE bool name(A... a) { return math::name(math::plain(unwrap<T>(a))...); }
#define OW_DEFINE_SCALING(name) \
  template <int = 0, class A, class... N, class T = Common<1, A>, class = constants::ForNumbers<Common<1, N...>, N...>> \
  OW_INLINE T name(A x, N... n) { return wrap<T>(math::ldexp(unwrap<T>(x), constants::exponent(n)...)); }

#define OW_FUNCTIONS(X) \
  X(1, exp, exp) X(1, exp2, exp2) X(1, expm1, expm1) X(1, sinh, sinh) X(1, cosh, cosh) X(1, tgamma, tgamma) \
  X(1, log, log) X(1, log2, log2) X(1, log10, log10) X(1, log1p, log1p) \
  X(1, sin, sin) X(1, cos, cos) X(1, tan, tan) X(1, asin, asin) X(1, acos, acos) X(1, atan, atan) \
  X(1, tanh, tanh) X(1, asinh, asinh) X(1, acosh, acosh) X(1, atanh, atanh) \
  X(1, sqrt, sqrt) X(1, cbrt, cbrt) X(1, erf, erf) X(1, erfc, erfc) X(1, lgamma, lgamma) \
  X(1, fabs, abs) X(1, floor, floor) X(1, ceil, ceil) X(1, trunc, trunc) X(1, round, round) X(1, rint, rint) \
  X(1, nearbyint, rint) X(2, pow, pow) X(2, hypot, hypot) X(2, atan2, atan2) X(2, fmod, fmod) \
  X(2, remainder, remainder) X(2, copysign, copysign) X(2, fmin, fmin) X(2, fmax, fmax) X(2, fdim, fdim) X(3, fma, fma)

OW_FUNCTIONS(OW_DEFINE)
OW_DEFINE(1, rsqrt, rsqrt) OW_DEFINE(1, sigmoid, sigmoid)
OW_DEFINE_EXACT(1, abs) OW_DEFINE_EXACT(2, min) OW_DEFINE_EXACT(2, max) OW_DEFINE_EXACT(3, clamp)
OW_DEFINE_TEST(isnan) OW_DEFINE_TEST(isinf) OW_DEFINE_TEST(isfinite) OW_DEFINE_TEST(signbit)
OW_DEFINE_SCALING(ldexp) OW_DEFINE_SCALING(scalbn)

// expf(x) computes in T, which is double for a float64 tensor. On plain numbers it is C's.
namespace suffixed {
#define OW_SUFFIXED(arity, name, function) \
  template <class... A, class T = CommonValue<arity, A...>> \
  OW_INLINE T OW_NAME(arity, name##f)(A... a) { return spellings::name(a...); }
OW_FUNCTIONS(OW_SUFFIXED)
OW_SUFFIXED(1, rsqrt, ) OW_SUFFIXED(2, ldexp, ) OW_SUFFIXED(2, scalbn, )
}  // namespace suffixed

}  // namespace ow::spellings

using namespace ow::spellings::suffixed;

// `using namespace std` and <math.h> make these visible to unqualified calls, so one whose name the author has taken is
// left out. The source then says ow::spellings::exp in place of std::exp.
namespace std {
#define OW_STANDARD(arity, name) OW_IF_OWN(arity, name, , using ow::spellings::name;)
#define OW_BOTH(arity, name, function) \
  OW_STANDARD(arity, name) OW_IF_OWN(arity, name##f, , using ow::spellings::suffixed::name##f;)
OW_FUNCTIONS(OW_BOTH)
OW_BOTH(2, ldexp, ) OW_BOTH(2, scalbn, )
OW_STANDARD(1, abs) OW_STANDARD(2, min) OW_STANDARD(2, max) OW_STANDARD(3, clamp)
OW_STANDARD(1, isnan) OW_STANDARD(1, isinf) OW_STANDARD(1, isfinite) OW_STANDARD(1, signbit)
}  // namespace std

// The templates of <algorithm>, and their twins in cuda/standard.h, would win where all arguments are T, and treat NaN
// and ties differently. These win in turn.
#define OW_ORDERING(T) \
  template <class Kind> \
  OW_INLINE ow::values::Value<Kind> OW_NAME(2, min)(T a, T b) { return ow::spellings::min(a, b); } \
  template <class Kind> \
  OW_INLINE ow::values::Value<Kind> OW_NAME(2, max)(T a, T b) { return ow::spellings::max(a, b); } \
  template <class Kind> \
  OW_INLINE ow::values::Value<Kind> OW_NAME(3, clamp)(T x, T low, T high) { return ow::spellings::clamp(x, low, high); }
namespace std {
OW_ORDERING(const ow::values::Value<Kind>&)
}
#if defined(__CUDACC__)
namespace ow::detail::standard {
using spellings::min, spellings::max, spellings::clamp;
OW_ORDERING(values::Value<Kind>)
}
#endif
// clang-format on

#undef OW_DEFINE
#undef OW_DEFINE_EXACT
#undef OW_DEFINE_TEST
#undef OW_DEFINE_SCALING
#undef OW_FUNCTIONS
#undef OW_SUFFIXED
#undef OW_STANDARD
#undef OW_BOTH
#undef OW_ORDERING
