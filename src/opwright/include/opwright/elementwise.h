// What the generated code of an elementwise operator includes. For the sake of build time, no C++ standard header.
#pragma once

#include <opwright/abi.h>
#include <opwright/elementwise/derivatives.h>

namespace ow {

// What a body with several results returns: `return {a, b};`.
template <class T, int count>
struct Results {
  T items[count];

  template <class... Items>
  OW_INLINE Results(const Items&... values) : items{T(values)...} {
    static_assert(sizeof...(Items) == count, "the body must return one value for each tensor in the return annotation");
  }
};

namespace detail {

template <class T, int count, int... I>
OW_INLINE void store_each(T* out, const Results<T, count>& results, Indices<I...>) {
  ((out[I] = results.items[I]), ...);
}

template <class F, class S, int... I, int... O>
OW_INLINE void evaluate_each(const S* in, S* out, const abi::Scalar* scalars, uint64_t present, Indices<I...>,
                             Indices<O...>) {
  using T = values::ValueOf<S, S>;
  const T arguments[] = {T::of(in[I])...};
  T results[F::outputs];
  F::apply(arguments, results, scalars, present);
  ((out[O] = results[O].number), ...);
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
template <class F, class S>
OW_INLINE void evaluate(const S* in, S* out, const abi::Scalar* scalars, uint64_t present) {
  detail::evaluate_each<F>(in, out, scalars, present, detail::IndicesTo<F::inputs>(), detail::IndicesTo<F::outputs>());
}

#if !defined(__CUDACC__)
namespace detail {

// Apart from the loop, because the pragma would turn arrays that are declared inside it into one copy for each lane.
template <class F, class S, int... I, int... O>
OW_INLINE void evaluate_at(int64_t i, S* const* data, const abi::Scalar* scalars, uint64_t present, Indices<I...>,
                           Indices<O...>) {
  const S in[] = {data[I][i]...};
  S out[F::outputs];
  evaluate<F>(in, out, scalars, present);
  ((data[F::inputs + O][i] = out[O]), ...);
}

}  // namespace detail

// An abi::Loop. `count` must be a multiple of 16, which spares the compiler a second, scalar copy of the body.
template <class F, class S>
__attribute__((flatten)) void loop(int64_t count, void* const* __restrict data, const abi::Scalar* __restrict scalars,
                                   uint64_t present) {
  count &= -16;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    detail::evaluate_at<F>(i, reinterpret_cast<S* const*>(data), scalars, present, detail::IndicesTo<F::inputs>(),
                           detail::IndicesTo<F::outputs>());
  }
}
#endif

}  // namespace ow
