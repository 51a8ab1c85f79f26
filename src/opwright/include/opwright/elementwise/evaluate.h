// Calling an elementwise function on one element, and what its generated `apply` needs.
#pragma once

#include <opwright/elementwise/derivatives.h>

namespace ow {

// What a body with several results returns: `return {a, b};`.
template <class T, int count>
struct Results {
  T items[count];

  template <class... Items>
  OW_INLINE Results(Items... values) : items{T(values)...} {
    static_assert(sizeof...(Items) == count, "the body must return one value for each tensor in the return annotation");
  }
};

namespace detail {

template <class T, int count, int... I>
OW_INLINE void store_each(T* out, const Results<T, count>& results, Indices<I...>) {
  ((out[I] = results.items[I]), ...);
}

template <class F, class S, class Scalars, int... I, int... O>
OW_INLINE void evaluate_each(const S* in, S* out, Scalars scalars, uint64_t present, Indices<I...>, Indices<O...>) {
  using T = values::ValueOf<S, S>;
  const T arguments[] = {T::of(in[I])...};
  T results[F::outputs];
  F::apply(arguments, results, scalars, present);
  ((out[O] = results[O].number), ...);
}

// Returns whether all are finite afterwards. Unless `always`, only a finite number replaces another.
template <class S, int... O>
OW_INLINE bool replace_non_finite(S* out, const S* found, bool always, Indices<O...>) {
  ((out[O] = !math::isfinite(out[O]) && (always || math::isfinite(found[O])) ? found[O] : out[O]), ...);
  return (math::isfinite(out[O]) && ...);
}

}  // namespace detail

template <class T>
OW_INLINE void store(T* out, const T& result) {
  *out = result;
}

template <class T, int count>
OW_INLINE void store(T* out, const Results<T, count>& results) {
  detail::store_each(out, results, detail::IndicesTo<count>());
}

// F at one element. S is float or double.
template <class F, class S, class Scalars>
OW_INLINE void evaluate(const S* in, S* out, Scalars scalars, uint64_t present) {
  detail::evaluate_each<F>(in, out, scalars, present, detail::IndicesTo<F::inputs>(), detail::IndicesTo<F::outputs>());
}

// Replaces each of `out` that is not finite by what careful dual numbers give, if need be with smaller tangents.
template <class F, class S>
OW_INLINE void mend(const S* in, S* out, const abi::Scalar* scalars, uint64_t present) {
  for (uint64_t headroom = 0;; headroom = detail::with_headroom) {
    S found[F::outputs];
    evaluate<Careful<F>>(in, found, scalars, present | headroom);
    if (detail::replace_non_finite(out, found, !headroom, detail::IndicesTo<F::outputs>()) || headroom) return;
  }
}

}  // namespace ow
