// Dual numbers: a value and its derivatives in several directions. They nest, which gives higher orders.
//
// Quick ones use plain arithmetic, so zero times an infinite slope is NaN. Careful ones follow the rules in
// docs/math.md, and run only on the elements for which the quick ones gave a derivative that is not finite.
#pragma once

#include <opwright/math/scalar.h>

#if defined(OW_BLOCKS) && !defined(__CUDACC__)
#include <opwright/math/block.h>
#endif

namespace ow::math {

// The float or double at the bottom of a number type.
template <class V>
using Plain = decltype(plain(*static_cast<V*>(nullptr)));

template <class V>
OW_INLINE Mask<Plain<V>> is_zero(const V& x) {
  return equal(plain(x), Plain<V>(0));
}

template <class V>
OW_INLINE Mask<Plain<V>> is_infinite(const V& x) {
  return equal(abs(plain(x)), Plain<V>(infinity));
}

// a * b, where zero times infinity is zero. So it never underflows to zero, which would hide a later infinity.
template <class S>
OW_MATH S careful_product(S a, S b) {
  const S both = a * b;
  if (both == 0 && a != 0 && b != 0) return copysign(from_bits(Bits<S>(1)), both);
  return both != both && a == a && b == b ? 0 : both;
}

template <bool careful, class V>
OW_INLINE V product(const V& a, const V& b) {
  if constexpr (careful) {
    return careful_product(a, b);
  } else {
    return a * b;
  }
}

// One derivative. It is live where the value depends on that direction at all. A dead one stays zero under any slope,
// so that sqrt(x) + y has derivative 1 in y, and not NaN, at x = 0. Liveness is mostly known at compile time, and then
// dead terms cost nothing: their value is -0.0, the one number whose addition the compiler may drop.
template <class V, bool careful>
struct Tangent {
  using Flag = Mask<Plain<V>>;

  V value;
  Flag live;

  static OW_INLINE constexpr Tangent dead() { return {V(-0.0), 0}; }
  static OW_INLINE Tangent where(Flag live, const V& value) { return {blend(live, value, V(-0.0)), live}; }

  OW_INLINE Tangent only_if(Flag condition) const { return {blend(condition, value, V(-0.0)), live & condition}; }
  OW_INLINE Tangent operator+(const Tangent& other) const { return {value + other.value, live | other.live}; }
  OW_INLINE Tangent operator-() const { return where(live, -value); }
  OW_INLINE Tangent operator*(const V& slope) const { return where(live, product<careful>(value, slope)); }

  // The sum of two tangents of `result`. Where that has overflowed, opposite infinities give no NaN.
  OW_INLINE Tangent plus(const Tangent& other, const V& result) const {
    if constexpr (careful) {
      if (is_infinite(result) & is_infinite(value) & is_infinite(other.value)) return *this;
    }
    return *this + other;
  }
};

// V is float, double or another Dual. I... is 0, 1, ..., one index for each direction.
template <class V, bool careful, int... I>
struct Dual {
  using Scalar = Plain<V>;
  using Flag = Mask<Scalar>;
  using Part = Tangent<V, careful>;

  V value;
  Flag from_tensor;  // clear for literals and scalar parameters, which do not share the gradient of a tie
  Part tangents[sizeof...(I)];
  // Set in a careful number if something on the way here underflowed to zero. The root of such a zero is flat.
  Flag underflowed = 0;

  Dual() = default;
  OW_INLINE constexpr explicit Dual(Scalar constant)
      : value(constant), from_tensor(0), tangents{(void(I), Part::dead())...} {}
  template <class... Tangents>
  OW_INLINE Dual(const V& value, Flag from_tensor, const Tangents&... tangents)
      : value(value), from_tensor(from_tensor), tangents{tangents...} {}

  // The chain rule: a function of this number with the given result and slope, which counts only where `active`.
  OW_INLINE Dual chain(const V& result, const V& slope) const { return joined(*this, result, tangents[I] * slope...); }
  OW_INLINE Dual chain(const V& result, const V& slope, Flag active) const {
    return joined(*this, result, Part::where(tangents[I].live & active, product<careful>(tangents[I].value, slope))...);
  }
  OW_INLINE Dual flat(const V& result) const { return joined(*this, result, (void(I), Part::dead())...); }

  // The same for a function of two numbers: `a.chain(f, df/da).plus(b.chain(f, df/db))`.
  OW_INLINE Dual plus(const Dual& other) const {
    return joined(other, value, tangents[I].plus(other.tangents[I], value)...);
  }

  // For a result that is zero in exact arithmetic only where one of `factors` is.
  template <class... Factors>
  OW_INLINE Dual& note_underflow(const Factors&... factors) {
    if constexpr (careful) underflowed |= is_zero(value) & ~(is_zero(factors) | ...);
    return *this;
  }

  friend OW_INLINE Dual blend(Flag flag, const Dual& a, const Dual& b) {
    Dual chosen{blend(flag, a.value, b.value), blend(flag, a.from_tensor, b.from_tensor),
                Part{blend(flag, a.tangents[I].value, b.tangents[I].value),
                     blend(flag, a.tangents[I].live, b.tangents[I].live)}...};
    if constexpr (careful) chosen.underflowed = blend(flag, a.underflowed, b.underflowed);
    return chosen;
  }

  friend OW_INLINE Dual operator-(const Dual& x) { return x.joined(x, -x.value, -x.tangents[I]...); }

  friend OW_INLINE Dual operator+(const Dual& a, const Dual& b) {
    const V sum = a.value + b.value;
    return a.joined(b, sum, a.tangents[I].plus(b.tangents[I], sum)...);
  }

  friend OW_INLINE Dual operator-(const Dual& a, const Dual& b) {
    const V difference = a.value - b.value;
    return a.joined(b, difference, a.tangents[I].plus(-b.tangents[I], difference)...);
  }

  OW_INLINE Dual times(const Dual& other, const V& result) const {
    return joined(other, result, (tangents[I] * other.value).plus(other.tangents[I] * value, result)...);
  }

  friend OW_INLINE Dual operator*(const Dual& a, const Dual& b) {
    if constexpr (careful) {
      return a.times(b, a.value * b.value).note_underflow(a, b);
    } else {
      return a.joined(b, a.value * b.value, a.tangents[I] * b.value + b.tangents[I] * a.value...);
    }
  }

  friend OW_INLINE Dual careful_product(const Dual& a, const Dual& b) {
    return a.times(b, careful_product(a.value, b.value));
  }

  // (da - q db) / b, in this order, since q / b underflows long before the slope does.
  friend OW_INLINE Dual operator/(const Dual& a, const Dual& b) {
    const V quotient = a.value / b.value, inverse = V(1) / b.value;
    Dual result = a.joined(b, quotient, a.tangents[I].plus(b.tangents[I] * -quotient, quotient) * inverse...);
    result.note_underflow(a);
    return result;
  }

 private:
  template <class... Tangents>
  OW_INLINE Dual joined(const Dual& other, const V& result, const Tangents&... slopes) const {
    Dual both{result, from_tensor | other.from_tensor, slopes...};
    if constexpr (careful) both.underflowed = underflowed | other.underflowed;
    return both;
  }
};

template <class V, bool careful, int... I>
OW_INLINE Plain<V> plain(const Dual<V, careful, I...>& x) {
  return plain(x.value);
}

// An assignment that moves a first-order dual number part by part. For higher orders that costs too much build time.
template <class V>
OW_INLINE void assign(V& to, const V& from) {
  to = from;
}

template <class V, int... I>
OW_INLINE void assign(Dual<V, false, I...>& to, const Dual<V, false, I...>& from) {
  if constexpr (sizeof(V) == sizeof(Plain<V>)) {
    to.value = from.value;
    to.from_tensor = from.from_tensor;
    ((to.tangents[I].value = from.tangents[I].value, to.tangents[I].live = from.tangents[I].live), ...);
  } else {
    to = from;
  }
}

}  // namespace ow::math
