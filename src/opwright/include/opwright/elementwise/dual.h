// Dual numbers: a value and its derivatives in several directions. They nest, which gives higher orders.
#pragma once

#include <opwright/math/scalar.h>

namespace ow::math {

// One derivative. It is live where the value depends on that direction at all. A dead one stays zero under any slope,
// so that sqrt(x) + y has derivative 1 in y, and not NaN, at x = 0. Flags are nearly always known at compile time,
// and then dead terms cost nothing: their value is -0.0, the one number whose addition the compiler may drop.
template <class V>
struct Tangent {
  V value;
  bool live;

  static OW_INLINE Tangent dead() { return {V(-0.0), false}; }
  OW_INLINE Tangent only_if(bool condition) const {
    return {select(condition, value, V(-0.0)), bool(live & condition)};
  }
  OW_INLINE Tangent operator+(const Tangent& other) const { return {value + other.value, bool(live | other.live)}; }
  OW_INLINE Tangent operator-() const { return {select(live, -value, V(-0.0)), live}; }
  OW_INLINE Tangent operator*(const V& slope) const { return {select(live, value * slope, V(-0.0)), live}; }
};

// V is float, double or another Dual. I... is 0, 1, ..., one index for each direction.
template <class V, int... I>
struct Dual {
  using Scalar = decltype(plain(*static_cast<V*>(nullptr)));

  V value;
  Tangent<V> tangents[sizeof...(I)];
  bool from_tensor;  // false for literals and scalar parameters, which do not share the gradient of a tie

  Dual() = default;
  OW_INLINE explicit Dual(Scalar constant)
      : value(constant), tangents{(void(I), Tangent<V>::dead())...}, from_tensor(false) {}
  template <class... Tangents>
  OW_INLINE Dual(const V& value, bool from_tensor, const Tangents&... tangents)
      : value(value), tangents{tangents...}, from_tensor(from_tensor) {}

  // The chain rule: a function of this number with the given result and slope, which counts only where `active`.
  OW_INLINE Dual chain(const V& result, const V& slope) const { return {result, from_tensor, tangents[I] * slope...}; }
  OW_INLINE Dual chain(const V& result, const V& slope, bool active) const {
    return {result, from_tensor, (tangents[I] * slope).only_if(active)...};
  }
  OW_INLINE Dual flat(const V& result) const { return {result, from_tensor, (void(I), Tangent<V>::dead())...}; }

  // The same for a function of two numbers: `a.chain(f, df/da).plus(b.chain(f, df/db))`.
  OW_INLINE Dual plus(const Dual& other) const {
    return {value, bool(from_tensor | other.from_tensor), tangents[I] + other.tangents[I]...};
  }

  friend OW_INLINE Dual select(bool condition, const Dual& a, const Dual& b) {
    return {select(condition, a.value, b.value), bool((condition & a.from_tensor) | (!condition & b.from_tensor)),
            Tangent<V>{select(condition, a.tangents[I].value, b.tangents[I].value),
                       bool((condition & a.tangents[I].live) | (!condition & b.tangents[I].live))}...};
  }

  friend OW_INLINE Dual operator-(const Dual& x) { return {-x.value, x.from_tensor, -x.tangents[I]...}; }

  friend OW_INLINE Dual operator+(const Dual& a, const Dual& b) {
    return {a.value + b.value, bool(a.from_tensor | b.from_tensor), a.tangents[I] + b.tangents[I]...};
  }

  friend OW_INLINE Dual operator-(const Dual& a, const Dual& b) {
    return {a.value - b.value, bool(a.from_tensor | b.from_tensor), a.tangents[I] + -b.tangents[I]...};
  }

  friend OW_INLINE Dual operator*(const Dual& a, const Dual& b) {
    return {a.value * b.value, bool(a.from_tensor | b.from_tensor),
            a.tangents[I] * b.value + b.tangents[I] * a.value...};
  }

  friend OW_INLINE Dual operator/(const Dual& a, const Dual& b) {
    const V quotient = a.value / b.value;
    return a.chain(quotient, V(1) / b.value).plus(b.chain(quotient, -(quotient / b.value)));
  }
};

template <class V, int... I>
OW_INLINE auto plain(const Dual<V, I...>& x) {
  return plain(x.value);
}

}  // namespace ow::math
