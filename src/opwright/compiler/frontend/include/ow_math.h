// The forms of math functions that functions.py does not declare.

namespace ow::math {

// A number that reaches a parameter through one of these is a worse match than any for a function of the author's.
template <class V, bool (*Takes)(bool is_floating, bool is_double)>
struct Weak {
  V value;
  template <class A, If<is_number<A> && Takes(__is_floating_point(A), __is_same(A, double))> = 0>
  Weak(A number) : value(number) {}
};
constexpr bool any_number(bool, bool) { return true; }
constexpr bool only_double(bool, bool is_double) { return is_double; }
constexpr bool only_integer(bool is_floating, bool) { return !is_floating; }
using Real = Weak<__ow_real, any_number>;
using Double = Weak<double, only_double>;
using Widened = Weak<double, any_number>;
using Integer = Weak<long, only_integer>;

namespace weak {

// Of two that fit, C++ takes the one that is no template.
template <int&...>
__ow_real sigmoid(Real x) {
  return math::sigmoid(x.value);
}
template <int&...>
__ow_real rsqrt(Real x) {
  return math::rsqrt(x.value);
}
template <int&...>
__ow_real detach(Real x) {
  return math::detach(x.value);
}
template <int&...>
__ow_real clamp(Real x, Real low, Real high) {
  return math::clamp(x.value, low.value, high.value);
}
template <int&...>
__ow_real with_derivative(Real x, Real surrogate) {
  return math::with_derivative(x.value, surrogate.value);
}
inline double sigmoid(Double x) { return math::sigmoid(x.value); }
inline double rsqrt(Double x) { return math::rsqrt(x.value); }
inline double detach(Double x) { return math::detach(x.value); }
inline double clamp(Double x, Widened low, Widened high) { return math::clamp(x.value, low.value, high.value); }
inline double with_derivative(Double x, Double surrogate) { return math::with_derivative(x.value, surrogate.value); }
inline long detach(Integer x) { return x.value; }
inline long clamp(Integer x, Integer low, Integer high) { return math::clamp(x.value, low.value, high.value); }

}  // namespace weak

namespace lists {

template <class V>
V max(std::initializer_list<V> all) {
  V best = all.data_[0];
  for (long i = 1; i < long(all.size_); ++i) best = math::max(best, all.data_[i]);
  return best;
}
template <class V>
V min(std::initializer_list<V> all) {
  V best = all.data_[0];
  for (long i = 1; i < long(all.size_); ++i) best = math::min(best, all.data_[i]);
  return best;
}

}  // namespace lists
}  // namespace ow::math

using namespace ow::math::weak;
using ow::math::lists::max, ow::math::lists::min;

namespace ow {
using namespace math::weak;
}

namespace std {

using namespace ow::math::weak;
using ow::math::clamp, ow::math::lists::max, ow::math::lists::min;

// For constant expressions.
template <class V, ow::If<__is_integral(V)> = 0>
constexpr V max(V a, V b) {
  return a < b ? b : a;
}
template <class V, ow::If<__is_integral(V)> = 0>
constexpr V min(V a, V b) {
  return b < a ? b : a;
}
// As in std::max<float>(a, 0).
template <class V, ow::If<__is_floating_point(V)> = 0>
V max(ow::Same<V> a, ow::Same<V> b) {
  return ow::math::max(a, b);
}
template <class V, ow::If<__is_floating_point(V)> = 0>
V min(ow::Same<V> a, ow::Same<V> b) {
  return ow::math::min(a, b);
}
template <class V>
V clamp(ow::Same<V> x, ow::Same<V> low, ow::Same<V> high) {
  return ow::math::clamp(x, low, high);
}
template <class V, ow::If<__is_class(V)> = 0>
const V& max(const V& a, const V& b) {
  return a < b ? b : a;
}
template <class V, ow::If<__is_class(V)> = 0>
const V& min(const V& a, const V& b) {
  return b < a ? b : a;
}
template <class V, class Less>
const V& max(const V& a, const V& b, Less less) {
  return less(a, b) ? b : a;
}
template <class V, class Less>
const V& min(const V& a, const V& b, Less less) {
  return less(b, a) ? b : a;
}

}  // namespace std
