// Turns an elementwise function into the function that computes its derivatives.
//
// A function is a type with `inputs`, `outputs` and `apply(in, out, scalars, present)`. Vjp<F> and Jvp<F> are functions
// too, so they nest. Both append seeds to F's inputs; a seed whose bit in `present` is clear contributes nothing.
#pragma once

#include <opwright/abi.h>
#include <opwright/elementwise/value.h>

namespace ow {
namespace detail {

template <int... I>
struct Indices {};
template <int count, int... I>
struct CountUp : CountUp<count - 1, count - 1, I...> {};
template <int... I>
struct CountUp<0, I...> {
  using type = Indices<I...>;
};
// Packs, and not loops, so that the compiler sees separate variables from its first pass on.
template <int count>
using IndicesTo = typename CountUp<count>::type;

template <class F, class Inputs = IndicesTo<F::inputs>, class Outputs = IndicesTo<F::outputs>>
struct Derivatives;

template <class F, int... I, int... O>
struct Derivatives<F, Indices<I...>, Indices<O...>> {
  static OW_INLINE bool has_seed(uint64_t present, int index) { return (present >> (F::inputs + index) & 1) != 0; }

  template <class V>
  static OW_INLINE math::Tangent<V> unit(bool live) {
    return math::Tangent<V>{V(1), true}.only_if(live);
  }

  template <class T>
  static OW_INLINE T finish(const math::Tangent<typename T::Number>& tangent) {
    using math::select;
    return T::of(select(tangent.live, tangent.value, typename T::Number(0)));
  }

  // Input i as a dual number with one direction for each input.
  template <class D, class V>
  static OW_INLINE D variable(const V& value, int i) {
    return D::of({value, true, unit<V>(i == I)...});
  }

  // The sum of each output's derivative in one direction, times that output's cotangent.
  template <class T, class D>
  static OW_INLINE T gradient(const T* in, const D* results, int direction, uint64_t present) {
    return finish<T>(
        ((results[O].number.tangents[direction] * in[F::inputs + O].number).only_if(has_seed(present, O)) + ...));
  }

  template <class T>
  static OW_INLINE void vjp(const T* in, T* out, const abi::Scalar* scalars, uint64_t present) {
    using D = values::ValueOf<math::Dual<typename T::Number, I...>, typename T::Scalar>;
    const D arguments[] = {variable<D>(in[I].number, I)...};
    D results[F::outputs];
    F::apply(arguments, results, scalars, present);
    ((out[I] = gradient(in, results, I, present)), ...);
  }

  template <class T>
  static OW_INLINE void jvp(const T* in, T* out, const abi::Scalar* scalars, uint64_t present) {
    using V = typename T::Number;
    using D = values::ValueOf<math::Dual<V, 0>, typename T::Scalar>;
    const D arguments[] = {
        D::of({in[I].number, true, math::Tangent<V>{in[F::inputs + I].number, true}.only_if(has_seed(present, I))})...};
    D results[F::outputs];
    F::apply(arguments, results, scalars, present);
    ((out[O] = finish<T>(results[O].number.tangents[0])), ...);
  }
};

}  // namespace detail

// Takes F's inputs and a cotangent for each of its outputs. Gives a gradient for each of its inputs.
template <class F>
struct Vjp {
  static constexpr int inputs = F::inputs + F::outputs, outputs = F::inputs;

  template <class T>
  static OW_INLINE void apply(const T* in, T* out, const abi::Scalar* scalars, uint64_t present) {
    detail::Derivatives<F>::vjp(in, out, scalars, present);
  }
};

// Takes F's inputs and a tangent for each of them. Gives a tangent for each of its outputs.
template <class F>
struct Jvp {
  static constexpr int inputs = 2 * F::inputs, outputs = F::outputs;

  template <class T>
  static OW_INLINE void apply(const T* in, T* out, const abi::Scalar* scalars, uint64_t present) {
    detail::Derivatives<F>::jvp(in, out, scalars, present);
  }
};

}  // namespace ow
