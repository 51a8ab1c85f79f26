// Turns an elementwise function into the function that computes its derivatives.
//
// A function is a type with `inputs`, `outputs` and `apply(in, out, scalars, present)`. Vjp<F> and Jvp<F> are functions
// too, so they nest. Both append seeds to F's inputs; a seed whose bit in `present` is clear contributes nothing.
// The cotangent of a sole output is always given, since without it there is nothing to compute.
// A function with int parameters should also have `integers`, whose bit i is set when scalars[i] is one. That lets
// g++ vectorise a body that loops over such a count.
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

template <class F, class = uint64_t>
constexpr uint64_t integers = 0;
template <class F>
constexpr uint64_t integers<F, decltype(uint64_t(F::integers))> = F::integers;

// How many numbers a dual number holds in the innermost body of F.
template <class F, class = int>
constexpr int width = 1;
template <class F>
constexpr int width<F, decltype(int(F::width))> = F::width;

// Whether the gradient of F takes all directions in one pass. Build time grows much faster than the width does, so
// past a point the directions take turns.
template <class F>
constexpr bool all_at_once = width<F> == 1 || width<F> * (F::inputs + 1) <= 32;

// A bit of `present` that asks a careful derivative to work with much smaller tangents, and to scale its results back.
// In log(1 + exp(2 * x)) the tangent overflows before the value does.
constexpr uint64_t with_headroom = uint64_t(1) << 63;

template <class F, class T, bool careful, class Inputs = IndicesTo<F::inputs>, class Outputs = IndicesTo<F::outputs>>
struct Derivatives;

template <class F, class T, bool careful, int... I, int... O>
struct Derivatives<F, T, careful, Indices<I...>, Indices<O...>> {
  using V = typename T::Number;
  using Tangent = math::Tangent<V, careful>;
  using Flag = typename Tangent::Flag;
  using AllWays = values::ValueOf<math::Dual<V, careful, I...>, typename T::Scalar>;
  using OneWay = values::ValueOf<math::Dual<V, careful, 0>, typename T::Scalar>;

  static OW_INLINE Flag has_seed(uint64_t present, int index) { return -Flag(present >> (F::inputs + index) & 1); }

  // Only the outermost derivative, whose numbers are plain, is scaled.
  static OW_INLINE V scaled(const V& x, uint64_t present, double factor) {
    if constexpr (careful && sizeof(V) == sizeof(typename T::Scalar)) {
      return x * math::blend(-Flag(present / with_headroom), V(factor), V(1));
    } else {
      return x;
    }
  }
  static OW_INLINE V shrunk(const V& x, uint64_t present) { return scaled(x, present, 0x1p-32); }

  // A dead derivative leaves as +0.0.
  static OW_INLINE T finish(const Tangent& tangent, uint64_t present) {
    using math::blend;
    return T::of(blend(tangent.live, scaled(tangent.value, present, 0x1p32), V(0)));
  }

  // Always set, but where the body may loop, in a way that the compiler cannot see: g++ does not vectorise a
  // loop in which a flag changes from one constant to another.
  static OW_INLINE Flag seeded(uint64_t present) {
    return integers<F> && !__is_class(Flag) ? -Flag(present != uint64_t(1) << 63) : ~Flag(0);
  }

  static OW_INLINE AllWays variable(const V& value, int i, const V& seed, Flag set) {
    return AllWays::of({value, set, (i == I ? Tangent{seed, set} : Tangent::dead())...});
  }

  static OW_INLINE Flag has_cotangent(uint64_t present, int output) {
    return F::outputs == 1 ? ~Flag(0) : has_seed(present, output);
  }

  // The sum of each output's derivative in one direction, times that output's cotangent.
  template <class D>
  static OW_INLINE T gradient(const D* results, int direction, const T* cotangents, uint64_t present) {
    return finish(
        ((results[O].number.tangents[direction] * cotangents[O].number).only_if(has_cotangent(present, O)) + ...),
        present);
  }

  template <class Scalars>
  static OW_INLINE void vjp(const T* in, T* out, Scalars scalars, uint64_t present) {
    const Flag set = seeded(present);
    const V seed = shrunk(V(1), present);
    if constexpr (all_at_once<F>) {
      const AllWays arguments[] = {variable(in[I].number, I, seed, set)...};
      AllWays results[F::outputs];
      F::apply(arguments, results, scalars, present);
      ((out[I] = gradient(results, I, in + F::inputs, present)), ...);
    } else {
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#elif !defined(__CUDACC__)
#pragma GCC unroll 1
#endif
      for (int i = 0; i < F::inputs; ++i) {
        asm volatile("");  // vectorising the turns would undo the saving
        const OneWay arguments[] = {OneWay::of({in[I].number, set, Tangent::where(-Flag(i == I), seed)})...};
        OneWay results[F::outputs];
        F::apply(arguments, results, scalars, present);
        out[i] = gradient(results, 0, in + F::inputs, present);
      }
    }
  }

  template <class Scalars>
  static OW_INLINE void jvp(const T* in, T* out, Scalars scalars, uint64_t present) {
    const OneWay arguments[] = {
        OneWay::of({in[I].number, seeded(present),
                    Tangent::where(has_seed(present, I), shrunk(in[F::inputs + I].number, present))})...};
    OneWay results[F::outputs];
    F::apply(arguments, results, scalars, present);
    ((out[O] = finish(results[O].number.tangents[0], present)), ...);
  }
};

}  // namespace detail

// Takes F's inputs and a cotangent for each of its outputs. Gives a gradient for each of its inputs.
template <class F, bool careful = false>
struct Vjp {
  static constexpr int inputs = F::inputs + F::outputs, outputs = F::inputs;
  static constexpr int width = detail::width<F> * (detail::all_at_once<F> ? F::inputs + 1 : 2);
  static constexpr uint64_t integers = detail::integers<F>;

  template <class T, class Scalars>
  static OW_INLINE void apply(const T* in, T* out, Scalars scalars, uint64_t present) {
    detail::Derivatives<F, T, careful>::vjp(in, out, scalars, present);
  }
};

// Takes F's inputs and a tangent for each of them. Gives a tangent for each of its outputs.
template <class F, bool careful = false>
struct Jvp {
  static constexpr int inputs = 2 * F::inputs, outputs = F::outputs;
  static constexpr int width = detail::width<F> * 2;
  static constexpr uint64_t integers = detail::integers<F>;

  template <class T, class Scalars>
  static OW_INLINE void apply(const T* in, T* out, Scalars scalars, uint64_t present) {
    detail::Derivatives<F, T, careful>::jvp(in, out, scalars, present);
  }
};

// The same derivative, on careful dual numbers.
template <class F>
struct Careful : F {};
template <class F>
struct Careful<Vjp<F>> : Vjp<Careful<F>, true> {};
template <class F>
struct Careful<Jvp<F>> : Jvp<Careful<F>, true> {};

}  // namespace ow
