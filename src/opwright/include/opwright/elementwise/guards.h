// Checks that C++ does not make, and that codegen/rewrite/guards.py puts into a body and the helpers that it calls.
#pragma once

#include <opwright/abi.h>
#include <opwright/elementwise/value.h>
#include <opwright/fail.h>

namespace ow::guards {

// Counts the iterations of a loop that may never end, and now and then lets Ctrl-C stop it.
OW_INLINE constexpr void poll(uint32_t& turns) {
#if !defined(__CUDA_ARCH__)
  if (++turns % (1 << 20) == 0) abi::host->poll();
#endif
}

// An integer on the right of / or %. The checks apply if the left is one too.
template <class B>
struct Divisor {
  B value;

  template <class A>
  OW_INLINE constexpr B for_dividend([[maybe_unused]] const A& a) const {
    if constexpr (constants::is_integer<A>) {
      using Quotient = decltype(a / value);
      if (value == 0) detail::fail_with("integer division by zero");
      if constexpr (Quotient(-1) < 0) {
        constexpr Quotient lowest = -(Quotient(1) << (8 * sizeof(Quotient) - 2)) * 2;
        if (Quotient(value) == -1 && Quotient(a) == lowest) detail::fail_with("integer overflow in a division by -1");
      }
    }
    return value;
  }

  // clang-format off
#define OW_DIVISION(op) \
  template <class A> \
  friend OW_INLINE constexpr auto operator op(const A& a, Divisor b) -> decltype(a op B()) { \
    return a op b.for_dividend(a); \
  } \
  template <class A> \
  friend OW_INLINE constexpr auto operator op##=(A& a, Divisor b) -> decltype(a op##= B()) { \
    return a op##= b.for_dividend(a); \
  }
  OW_DIVISION(/) OW_DIVISION(%)
#undef OW_DIVISION
  // clang-format on
};

// `a / b` is rewritten as `a / Checked()->*b`, and `a /= b` as `a /= Checked() = b`. By their precedence, these two
// operators take just the right operand. Anything but an integer passes through.
struct Checked {
  // clang-format off
#define OW_OPERAND(op) \
  template <class B, class = constants::ForNumbers<void, B>> \
  OW_INLINE constexpr auto operator op(B b) const { \
    if constexpr (constants::is_integer<B>) return Divisor<B>{b}; \
    else return b; \
  } \
  template <class B, class = typename constants::Only<!constants::is_number<B>, void>::type> \
  OW_INLINE constexpr const B& operator op(const B& b) const { return b; }
  OW_OPERAND(->*) OW_OPERAND(=)
#undef OW_OPERAND
  // clang-format on
};

template <class R, class = void>
constexpr bool has_quotient = false;
template <class R>
constexpr bool has_quotient<R, decltype(void(R::quot))> = true;

// Stands around std::div and its kin. An author's function of such a name returns no `quot`, and is just called.
template <class F>
OW_INLINE constexpr auto dividing(F function) {
  return [function](auto&& a, auto&& b) {
    using Result = decltype(function(a, b));
    if constexpr (has_quotient<Result>) {
      using Integer = decltype(Result::quot);
      Divisor<Integer>{Integer(b)}.for_dividend(Integer(a));
    }
    return function(a, b);
  };
}

// Whether A is a T, or leads to one.
template <class A>
constexpr bool holds_value = values::is_value<A>;
template <class A>
constexpr bool holds_value<const A> = holds_value<A>;
template <class A>
constexpr bool holds_value<A*> = holds_value<A>;
template <class A>
constexpr bool holds_value<A&> = holds_value<A>;
template <class A>
constexpr bool holds_value<A&&> = holds_value<A>;
template <class A, decltype(sizeof 0) count>
constexpr bool holds_value<A[count]> = holds_value<A>;
template <class A, decltype(sizeof 0) count>
constexpr bool holds_value<const A[count]> = holds_value<A>;

template <class A>
struct NoValue {
  static_assert(!holds_value<A>,
                "opwright: the bytes of a T cannot be read or written, since it is a float, a double or a number with "
                "derivatives. Copy it by assignment, and use arithmetic, ldexp, copysign or signbit for its parts.");
  static constexpr bool checked = true;
};

// Stands around an operand that is about to be taken as bytes, or cast to a pointer or reference of type To.
template <class To = void, class A>
OW_INLINE constexpr A&& bytes(A&& operand) {
  if constexpr (!(holds_value<To> && holds_value<A>)) static_assert(NoValue<A>::checked && NoValue<To>::checked);
  return static_cast<A&&>(operand);
}

}  // namespace ow::guards
