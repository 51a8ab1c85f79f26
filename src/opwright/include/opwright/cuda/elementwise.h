// An elementwise function on CUDA: a kernel for operands that can be read in vectors, and one for all others.
#pragma once

#define OW_ELEMENTWISE

#include <opwright/cuda/memory.h>
#include <opwright/cuda/walk.h>
#include <opwright/elementwise.h>

#if defined(__CUDACC__)
#include <opwright/cuda/promotions.h>
#endif

namespace ow {
namespace detail {

constexpr int elementwise_threads = 256;
constexpr int max_vector_operands = 16;  // more would not fit in registers

template <class F>
using WalkOf = Walk<F::inputs + F::outputs>;

// Mends the derivatives of a thread's elements that are not finite. The elements rotate through the first place, so
// that the careful code is compiled once, and no array has an index that would move it out of the registers.
template <class F, class S, int count>
__device__ __forceinline__ void mend_all(const WalkOf<F>& walk, S (&in)[count][F::inputs],
                                         S (&out)[count][F::outputs]) {
  S poison = 0;
#pragma unroll
  for (int i = 0; i < count * F::outputs; ++i) poison = math::mad(out[i / F::outputs][i % F::outputs], S(0), poison);
  if (poison == 0) return;
  const auto rotate = [](auto& rows, auto& first) {
#pragma unroll
    for (int k = 0; k < int(sizeof first / sizeof(S)); ++k) {
      const S kept = first[k];
#pragma unroll
      for (int i = 1; i < count; ++i) rows[i - 1][k] = rows[i][k];
      rows[count - 1][k] = kept;
    }
  };
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    mend<F>(in[0], out[0], walk.scalars, walk.present);
    rotate(in, in[0]);
    rotate(out, out[0]);
  }
}

// Only a derivative has outputs to sum, so other kernels have no loop.
template <class F>
__device__ __forceinline__ int turns_of(const WalkOf<F>& walk) {
  return width<F> > 1 ? walk.turns : 1;
}

// A thread's elements in one turn. `out` keeps the sums of the outputs that do not move.
template <class F, class S, int count>
__device__ __forceinline__ void take_turn(const WalkOf<F>& walk, int turn, S (&in)[count][F::inputs],
                                          S (&out)[count][F::outputs]) {
  S found[count][F::outputs];
#pragma unroll
  for (int i = 0; i < count; ++i) evaluate<F, S>(in[i], found[i], walk.scalars, walk.present);
  if constexpr (width<F> > 1) mend_all<F>(walk, in, found);
#pragma unroll
  for (int i = 0; i < count; ++i) {
#pragma unroll
    for (int r = 0; r < F::outputs; ++r)
      out[i][r] = turn && !walk.steps[F::inputs + r] ? out[i][r] + found[i][r] : found[i][r];
  }
}

// Each thread takes 16 bytes of U along the fastest axis. S is the compute type, and U is S or a half type.
template <class F, class S, class U>
__global__ void __launch_bounds__(elementwise_threads) vector_kernel(const WalkOf<F> walk) {
  constexpr int count = Vector<U>::size, part = Vector<S>::size;
  const int64_t index = (int64_t(blockIdx.x) * elementwise_threads + threadIdx.x) * count;
  if (index >= walk.numel) return;
  int64_t offsets[F::inputs + F::outputs];
  walk.locate(index, offsets);

  S out[count][F::outputs];
#pragma unroll 1
  for (int turn = 0, turns = turns_of<F>(walk); turn < turns; ++turn) {
    // These loads are all under way before any of them is waited for.
    Vector<U> loaded[F::inputs];
#pragma unroll
    for (int k = 0; k < F::inputs; ++k) {
      if (walk.access[k] == Access::native) loaded[k] = load_vector<U>(walk.data[k], offsets[k]);
    }

    S in[count][F::inputs];
#pragma unroll
    for (int k = 0; k < F::inputs; ++k) {
      if (walk.access[k] == Access::native) {
#pragma unroll
        for (int i = 0; i < count; ++i) in[i][k] = S(loaded[k].items[i]);
      } else if (count > part && walk.access[k] == Access::wide) {
#pragma unroll
        for (int first = 0; first < count; first += part) {
          const Vector<S> vector = load_vector<S>(walk.data[k], offsets[k] + first);
#pragma unroll
          for (int i = 0; i < part; ++i) in[first + i][k] = vector.items[i];
        }
      } else {
        S value = 0;
        if (walk.data[k]) with_reals(walk.data[k], walk.dtypes[k], [&](auto* data) { value = S(data[offsets[k]]); });
#pragma unroll
        for (int i = 0; i < count; ++i) in[i][k] = value;
      }
    }

    take_turn<F>(walk, turn, in, out);

#pragma unroll
    for (int r = 0, k = F::inputs; r < F::outputs; ++r, ++k) {
      if (!walk.steps[k] && turn + 1 < turns) continue;
      if (walk.access[k] == Access::native) {
        Vector<U> vector;
#pragma unroll
        for (int i = 0; i < count; ++i) vector.items[i] = U(out[i][r]);
        store_vector(walk.data[k], offsets[k], vector);
      } else if (count > part && walk.access[k] == Access::wide) {
#pragma unroll
        for (int first = 0; first < count; first += part) {
          Vector<S> vector;
#pragma unroll
          for (int i = 0; i < part; ++i) vector.items[i] = out[first + i][r];
          store_vector(walk.data[k], offsets[k] + first, vector);
        }
      }
    }
#pragma unroll
    for (int k = 0; k < F::inputs + F::outputs; ++k) offsets[k] += walk.steps[k];
  }
}

// Enough loads in flight to hide memory's latency, and few enough to stay in registers.
template <class F>
constexpr int strided_count = F::inputs + F::outputs <= 4   ? 4
                              : F::inputs + F::outputs <= 8 ? 2
                                                            : 1;

// Any strides and dtypes, from element `first` on. Neighbouring threads take neighbouring elements.
template <class F, class S>
__global__ void __launch_bounds__(elementwise_threads) strided_kernel(const WalkOf<F> walk, int64_t first) {
  constexpr int count = strided_count<F>;
  const int64_t index = first + int64_t(blockIdx.x) * (elementwise_threads * count) + threadIdx.x;
  if (index >= walk.numel) return;
  // Past the end, a thread does its first element over again. Made-up input might trap, or loop for ever.
  int64_t offsets[count][F::inputs + F::outputs];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const int64_t own = index + i * elementwise_threads;
    walk.locate(own < walk.numel ? own : index, offsets[i]);
  }

  S out[count][F::outputs];
#pragma unroll 1
  for (int turn = 0, turns = turns_of<F>(walk); turn < turns; ++turn) {
    S in[count][F::inputs] = {};
#pragma unroll
    for (int k = 0; k < F::inputs; ++k) {
      if (!walk.data[k]) continue;
      with_reals(walk.data[k], walk.dtypes[k], [&](auto* data) {
#pragma unroll
        for (int i = 0; i < count; ++i) in[i][k] = S(data[offsets[i][k] + turn * walk.steps[k]]);
      });
    }

    take_turn<F>(walk, turn, in, out);

#pragma unroll
    for (int r = 0, k = F::inputs; r < F::outputs; ++r, ++k) {
      if (!walk.data[k] || (!walk.steps[k] && turn + 1 < turns)) continue;
      with_floats(walk.data[k], walk.dtypes[k], [&](auto* data) {
#pragma unroll
        for (int i = 0; i < count; ++i) data[offsets[i][k] + turn * walk.steps[k]] = out[i][r];
      });
    }
  }
}

// Launches the vector kernel for U on all whole vectors, if the operands suit it. Returns how many elements that is.
template <class F, class S, class U>
int64_t launch_vectors(WalkOf<F> walk) {
  constexpr int count = Vector<U>::size;
  if (walk.rank > 1 && walk.sizes[0].value % count) return 0;
  bool any_native = false;
  for (int k = 0; k < F::inputs + F::outputs; ++k) {
    if (!walk.data[k] || (k < F::inputs && walk.strides[0][k] == 0)) continue;
    const bool native = walk.dtypes[k] == dtype_of<U>;
    if (!(native || walk.dtypes[k] == dtype_of<S>) || !walk.has_aligned_rows(k)) return 0;
    walk.access[k] = native ? Access::native : Access::wide;
    any_native |= native;
  }
  if (!any_native) return 0;
  walk.numel -= walk.numel % count;
  const int64_t blocks = (walk.numel / count + elementwise_threads - 1) / elementwise_threads;
  launch(vector_kernel<F, S, U>, {blocks, elementwise_threads}, walk);
  return walk.numel;
}

}  // namespace detail

// An abi::Launch. S is float or double.
template <class F, class S>
void launch_elementwise(const abi::Iteration& iteration) {
  using namespace detail;
  for_each_walk<F::inputs + F::outputs>(iteration, [](const WalkOf<F>& walk) {
    int64_t done = 0;
    if constexpr (F::inputs + F::outputs <= max_vector_operands) {
      if constexpr (std::is_same_v<S, float>) {
        done = launch_vectors<F, S, bfloat16>(walk);
        if (!done) done = launch_vectors<F, S, float16>(walk);
      }
      if (!done) done = launch_vectors<F, S, S>(walk);
    }
    constexpr int each = elementwise_threads * strided_count<F>;
    launch(strided_kernel<F, S>, {(walk.numel - done + each - 1) / each, elementwise_threads}, walk, done);
  });
}

}  // namespace ow
