// T, the type that an elementwise body computes with.
#pragma once

#include <opwright/elementwise/constants.h>
#include <opwright/elementwise/rules.h>

#include <limits>

// Nothing else lives in this namespace, so argument-dependent lookup on a T finds only what is meant for bodies.
namespace ow::values {

// Names a number type V without making the functions of V's namespace visible to that lookup.
template <class V, class S>
struct Hidden {
  struct Kind {
    using Number = V;
    using Scalar = S;
  };
};

// The second argument of ldexp.
struct Exponent {
  int value;

  template <class A, class = constants::ForNumbers<void, A>>
  OW_INLINE Exponent(A n) : value(constants::exponent(n)) {}
};

template <class Kind>
struct Value {
  using Number = typename Kind::Number;
  using Scalar = typename Kind::Scalar;
  Number number;

  Value() = default;
  // `a > b ? a : b` chooses between two addresses. g++ vectorises that only if the copy is made part by part.
  OW_INLINE Value(const Value& other) { math::assign(number, other.number); }
  OW_INLINE Value& operator=(const Value& other) {
    math::assign(number, other.number);
    return *this;
  }
  OW_INLINE Value(Kind, const Number& number) : number(number) {}
  template <class A, class = constants::ForNumbers<void, A>>
  OW_INLINE constexpr Value(A constant) : number(convert(constant)) {}

  static OW_INLINE Value of(const Number& number) { return {Kind(), number}; }

  // What named functions take. Getting here is a conversion, so a user's function of the same name wins.
  struct Argument {
    Number number;

    OW_INLINE Argument(Value value) : number(value.number) {}
    template <class A, class = constants::ForNumbers<void, A>>
    OW_INLINE Argument(A constant) : Argument(Value(constant)) {}
  };

  template <class A, class = constants::ForNumbers<void, A>>
  OW_INLINE explicit operator A() const {
    static_assert(constants::is_integer<A>,
                  "opwright: converting a T to a floating-point type would lose its derivative. Keep it a T, and use "
                  "detach(x) where the derivative should stop.");
    return static_cast<A>(math::plain(number));
  }

  friend OW_INLINE Value operator+(Value x) { return x; }
  friend OW_INLINE Value operator-(Value x) { return {Kind(), -x.number}; }
  OW_INLINE Value& operator++() { return *this += 1; }
  OW_INLINE Value& operator--() { return *this -= 1; }
  OW_INLINE Value operator++(int) {
    const Value before = *this;
    ++*this;
    return before;
  }
  OW_INLINE Value operator--(int) {
    const Value before = *this;
    --*this;
    return before;
  }

  // clang-format off
#define OW_ARITHMETIC(op) \
  friend OW_INLINE Value operator op(Value a, Value b) { return {Kind(), a.number op b.number}; } \
  OW_INLINE Value& operator op##=(Value b) { return *this = *this op b; }
#define OW_COMPARISON(op) \
  friend OW_INLINE bool operator op(Value a, Value b) { return math::plain(a.number) op math::plain(b.number); }
// Lookup by argument finds these even where the author's function has the name, if a call does not quite fit that one.
#define OW_UNLESS_OWN(arity, name) \
  static_assert(OW_IF_OWN(arity, name, sizeof(Kind) == 0, true), \
                "opwright: this call of " #name " does not fit your own function of that name. Make that a template " \
                "over T and give it arguments of type T, as in T(3); or rename it, if you mean the built-in " #name ".")
#define OW_ALIAS(name, function) \
  friend OW_INLINE Value name(Argument x) { OW_UNLESS_OWN(1, name); return {Kind(), math::function(x.number)}; }
#define OW_UNARY(name) OW_ALIAS(name, name)
#define OW_BINARY(name) \
  friend OW_INLINE Value name(Argument a, Argument b) { \
    OW_UNLESS_OWN(2, name); \
    return {Kind(), math::name(a.number, b.number)}; \
  }
#define OW_SCALING(name) \
  friend OW_INLINE Value name(Argument x, Exponent n) { \
    OW_UNLESS_OWN(2, name); \
    return {Kind(), math::ldexp(x.number, n.value)}; \
  }
#define OW_TEST(name) \
  friend OW_INLINE bool name(Argument x) { OW_UNLESS_OWN(1, name); return math::name(math::plain(x.number)); }
#define OW_TERNARY(name) \
  friend OW_INLINE Value name(Argument a, Argument b, Argument c) { \
    OW_UNLESS_OWN(3, name); \
    return {Kind(), math::name(a.number, b.number, c.number)}; \
  }
  OW_ARITHMETIC(+) OW_ARITHMETIC(-) OW_ARITHMETIC(*) OW_ARITHMETIC(/)
  OW_COMPARISON(<) OW_COMPARISON(<=) OW_COMPARISON(>) OW_COMPARISON(>=) OW_COMPARISON(==) OW_COMPARISON(!=)
  OW_UNARY(exp) OW_UNARY(exp2) OW_UNARY(expm1) OW_UNARY(sinh) OW_UNARY(cosh)
  OW_UNARY(tgamma) OW_UNARY(log) OW_UNARY(log2) OW_UNARY(log10) OW_UNARY(log1p)
  OW_UNARY(sin) OW_UNARY(cos) OW_UNARY(tan) OW_UNARY(asin) OW_UNARY(acos) OW_UNARY(atan)
  OW_UNARY(tanh) OW_UNARY(asinh) OW_UNARY(acosh) OW_UNARY(atanh)
  OW_UNARY(sqrt) OW_UNARY(rsqrt) OW_UNARY(cbrt) OW_UNARY(sigmoid) OW_UNARY(erf) OW_UNARY(erfc)
  OW_UNARY(lgamma) OW_UNARY(abs) OW_ALIAS(fabs, abs) OW_UNARY(detach)
  OW_UNARY(floor) OW_UNARY(ceil) OW_UNARY(trunc) OW_UNARY(round) OW_UNARY(rint) OW_ALIAS(nearbyint, rint)
  OW_BINARY(pow) OW_BINARY(hypot) OW_BINARY(atan2) OW_BINARY(fmod) OW_BINARY(remainder) OW_BINARY(copysign)
  OW_BINARY(min) OW_BINARY(max) OW_BINARY(fmin) OW_BINARY(fmax) OW_BINARY(fdim) OW_BINARY(with_derivative)
  OW_TERNARY(fma) OW_TERNARY(clamp) OW_SCALING(ldexp) OW_SCALING(scalbn)
  OW_TEST(isnan) OW_TEST(isinf) OW_TEST(isfinite) OW_TEST(signbit)
#undef OW_ARITHMETIC
#undef OW_COMPARISON
#undef OW_ALIAS
#undef OW_UNARY
#undef OW_BINARY
#undef OW_TERNARY
#undef OW_SCALING
#undef OW_TEST
#undef OW_UNLESS_OWN

 private:
     // clang-format on
     template <class A>
     static OW_INLINE constexpr Scalar convert(A constant) {
    return static_cast<Scalar>(constant);
  }
  // g++ does not vectorise a cast from bool.
  static OW_INLINE Scalar convert(bool constant) {
    return math::blend(math::mask<Scalar>(constant), Scalar(1), Scalar(0));
  }
};

// The T that holds a V, which is S or a dual number over S.
template <class V, class S>
using ValueOf = Value<typename Hidden<V, S>::Kind>;

template <class A>
constexpr bool is_value = false;
template <class Kind>
constexpr bool is_value<Value<Kind>> = true;

}  // namespace ow::values

// Left alone, this would give zero for epsilon() and all the others. The limits are plain numbers, and convert to T.
template <class Kind>
struct std::numeric_limits<ow::values::Value<Kind>> : std::numeric_limits<typename Kind::Scalar> {};
