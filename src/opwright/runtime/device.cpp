// The gradient of a broadcast input is summed in two stages, each in a fixed order. Every thread adds up some 32
// elements along one broadcast axis, which keeps its accesses coalesced. torch then adds up those partial sums.
#include "device.h"

namespace ow::runtime {
namespace {

constexpr int64_t wanted_turns = 32;

Tensor sum_to(Tensor& whole, Sizes sizes) {
  StableListOpaque* list;
  check(torch_new_list_reserve_size(sizes.rank, &list), "make a list");
  for (int64_t axis = 0; axis < sizes.rank; ++axis) check(torch_list_push_back(list, sizes[axis]), "make a list");
  uint64_t stack[] = {whole.release(), reinterpret_cast<uint64_t>(list)};
  check(torch_call_dispatcher("aten::sum_to_size", "", stack, torch_version), "sum a gradient");
  Tensor sum(reinterpret_cast<AtenTensorOpaque*>(stack[0]));
  sum.inspect("a gradient", false);
  return sum;
}

// One pass over the inputs. It computes some of the outputs: those that are summed along its axis, and any others.
class Pass {
 public:
  Pass(const Walk& walk, abi::Launch* launch) : walk_(walk), launch_(launch) {
    const int32_t rank = walk.rank == 2 && walk.sizes[1] == 1 ? 1 : walk.rank;
    if (rank > abi::max_rank) fail({"CUDA code takes up to ", abi::max_rank, " strided axes. Use .contiguous()."});
    iteration_ = {walk.numel, rank, {}, operands_, walk.scalars, walk.present, 1};
    for (int32_t axis = 0; axis < rank; ++axis) iteration_.sizes[axis] = walk.sizes[axis];
    for (int32_t i = 0; i < walk.count; ++i) {
      operands_[i] = {walk.operands[i].data, walk.operands[i].dtype, {}, 0};
      for (int32_t axis = 0; axis < rank; ++axis) operands_[i].strides[axis] = walk.operands[i].strides[axis];
    }
  }

  // `pending` has a bit for each operand that is an output still to be computed. Returns those left for another pass.
  uint64_t run(uint64_t pending, Tensor* results) {
    const int32_t axis = choose_axis(pending);
    if (axis < 0) return launch_(iteration_), 0;

    const int64_t size = walk_.sizes[axis], chunk = chunk_along(axis), rest = size % chunk;
    Stack<Tensor, abi::max_operands> partials;
    uint64_t left = 0;
    for (int32_t i = walk_.inputs; i < walk_.count; ++i) {
      Tensor& partial = partials.push();
      const bool is_pending = pending >> i & 1, is_summed = walk_.operands[i].summed;
      if (is_pending && is_summed && operands_[i].strides[axis] == 0) {
        partial = place_partial(operands_[i], axis, chunk + rest, results[i - walk_.inputs].device);
      } else if (!is_pending || is_summed) {
        operands_[i].data = nullptr;
        left |= uint64_t(is_pending) << i;
      }
    }

    // First `size / chunk` turns over one chunk, then one turn over the rest.
    for (int32_t i = 0; i < walk_.count; ++i) operands_[i].step = chunk * walk_.operands[i].strides[axis];
    launch_along(axis, chunk, size / chunk);
    for (int32_t i = 0; rest && i < walk_.count; ++i) {
      abi::Operand& operand = operands_[i];
      const int64_t position = i >= walk_.inputs && partials[i - walk_.inputs] ? chunk : size - rest;
      char* const data = static_cast<char*>(operand.data);
      if (data) operand.data = data + position * operand.strides[axis] * item_bytes(operand.dtype);
    }
    if (rest) launch_along(axis, rest, 1);

    for (int32_t r = 0; r < walk_.count - walk_.inputs; ++r) {
      if (partials[r]) finish(partials[r], walk_.operands[walk_.inputs + r], results[r]);
    }
    return left;
  }

 private:
  // Along the fastest axis, a chunk is a whole number of vectors, and at least 32 bytes of any float type.
  int64_t chunk_along(int32_t axis) const {
    const int64_t size = walk_.sizes[axis], chunk = size / wanted_turns;
    if (axis > 0 || size < 16) return chunk > 1 ? chunk : 1;
    return chunk > 16 ? chunk / 8 * 8 : 16;
  }

  // The axis that leaves the fewest partial sums of the first pending output that is summed, or -1 if none is.
  int32_t choose_axis(uint64_t pending) const {
    int32_t i = walk_.inputs, best = -1;
    while (i < walk_.count && !(pending >> i & 1 && walk_.operands[i].summed)) ++i;
    double least = 2;
    for (int32_t axis = 0; i < walk_.count && axis < iteration_.rank; ++axis) {
      const int64_t size = walk_.sizes[axis], chunk = chunk_along(axis);
      const double share = double(chunk + size % chunk) / double(size);
      if (walk_.operands[i].strides[axis] == 0 && share <= least) best = axis, least = share;
    }
    return best;
  }

  // A dense tensor with the walk's axes, slowest first, and `length` along `axis`.
  Tensor place_partial(abi::Operand& operand, int32_t axis, int64_t length, Device device) const {
    const int32_t rank = iteration_.rank;
    int64_t sizes[abi::max_rank];
    for (int64_t own = 0, stride = 1; own < rank; ++own) {
      operand.strides[own] = stride;
      stride *= sizes[rank - 1 - own] = own == axis ? length : walk_.sizes[own];
    }
    Tensor partial = Tensor::empty("a partial sum", {sizes, rank}, walk_.compute, device);
    operand.data = partial.data, operand.dtype = walk_.compute;
    return partial;
  }

  void launch_along(int32_t axis, int64_t size, int64_t turns) {
    iteration_.numel = walk_.numel / walk_.sizes[axis] * size;
    iteration_.sizes[axis] = size;
    iteration_.turns = int32_t(turns);
    launch_(iteration_);
  }

  void finish(Tensor& partial, const Walk::Operand& operand, const Tensor& result) const {
    const int32_t rank = iteration_.rank;
    int64_t sizes[abi::max_rank], strides[abi::max_rank];
    for (int32_t axis = 0; axis < rank; ++axis) {
      sizes[rank - 1 - axis] = operand.strides[axis] ? walk_.sizes[axis] : 1;
      strides[rank - 1 - axis] = operand.strides[axis] ? operand.strides[axis] : 1;
    }
    result.reinterpret({sizes, rank}, strides, 0).copy_from(sum_to(partial, {sizes, rank}));
  }

  const Walk& walk_;
  abi::Launch* launch_;
  abi::Operand operands_[abi::max_operands];
  abi::Iteration iteration_;
};

}  // namespace

void run_on_device(const Walk& walk, Tensor* results, abi::Launch* launch) {
  uint64_t pending = 0;
  for (int32_t i = walk.inputs; i < walk.count; ++i) pending |= uint64_t(walk.operands[i].data != nullptr) << i;
  while (pending) pending = Pass(walk, launch).run(pending, results);
}

}  // namespace ow::runtime
