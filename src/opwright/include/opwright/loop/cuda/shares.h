// Buffers that several tasks of a launch add to: by atomics, or each to a copy, with the copies summed in order.
#pragma once

#include <opwright/loop/cuda/access.h>

namespace ow::loop {

// What a kernel needs of abi::Share.
template <class S, int Axes>
struct Shared {
  S *data, *others;
  int64_t numel;
  uint32_t steps[Axes];
  bool atomic, assigns;

  explicit Shared(const abi::Share& share)
      : data(static_cast<S*>(share.data)),
        others(static_cast<S*>(share.others)),
        numel(share.numel),
        atomic(share.atomic),
        assigns(share.assigns) {
    for (int i = 0; i < Axes; ++i) steps[i] = uint32_t(share.steps[i]);
  }

  // The tasks of a warp have one copy if they sum across their lanes along this axis.
  template <class Task>
  __device__ S* copy(const Task& task, int summed_axis) const {
    uint32_t number = 0;
#pragma unroll
    for (int i = 0; i < Axes; ++i) number += uint32_t(task.first[i]) / (i == summed_axis ? warp_threads : 1) * steps[i];
    return number ? others + (number - 1) * numel : data;
  }

  template <class Combine, class E>
  __device__ void update(const char* name, S* element, E value, OW_LINE) const {
    if (atomic) return write_atomically<Combine>(name, element, value, line);
    if (assigns) return write<Assign>(others ? "copies" : name, element, value, line);
    write<Combine>(others ? "copies" : name, element, value, line);
  }

  // A lane with nothing to add gives -0.0. If all do, the element need not exist.
  template <class E>
  __device__ void add_across_lanes(const char* name, S* element, E value, OW_LINE) const {
    value = Task<1, Team<1, 1>>::across<warp_threads>(value, Add(), ~0u);
    const bool is_due = value != 0 || (assigns && !loop::signbit(value));
    if (threadIdx.x % warp_threads == 0 && is_due) update<Add>(name, element, value, line);
  }
};

// Only sums get copies. The result of any other update does not depend on the order.
template <class Combine, class S>
abi::Share share(S* data, int64_t numel, uint32_t axes, S) {
  return {data, numel, sizeof(S), axes, !std::is_same_v<Combine, Add>, 0, nullptr};
}

// A block sums a few neighbouring elements over the other copies, in a fixed order, and adds that to the first.
template <class S>
__global__ void __launch_bounds__(256) sum_kernel(S* data, const S* others, int64_t numel, int64_t count, int width) {
  S* const parts = ow::shared<S>();
  const int64_t element = int64_t(blockIdx.x) * width + threadIdx.x % width;
  S total = 0;
  for (int64_t copy = threadIdx.x / width; copy < count && element < numel; copy += 256 / width, count_step()) {
    total += read("copies", others + (copy * numel + element));
  }
  for (int half = 128; half >= width; half /= 2) {
    if (threadIdx.x < 2u * half) parts[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x < unsigned(half)) total += parts[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x < unsigned(width) && element < numel) write<Add>("sums", data + element, total);
}

template <class S>
void sum_copies(const abi::Share& share) {
  if (share.copies < 2) return;
  int width = 256;  // halved while that makes for more threads with work, down to one sector
  while (width > 4 && share.numel * (256 / width) < 1 << 16 && 256 / width < share.copies) width /= 2;
  ow::launch(sum_kernel<S>, {(share.numel + width - 1) / width, 256, 256 * sizeof(S)}, static_cast<S*>(share.data),
             static_cast<const S*>(share.others), share.numel, share.copies - 1, width);
}

}  // namespace ow::loop
