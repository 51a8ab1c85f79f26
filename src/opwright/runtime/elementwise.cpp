// A call of an elementwise function: promotion, broadcasting and layout as in torch's TensorIterator.
// The twin of register/forms/layout.py.
#include "device.h"
#include "walk.h"

namespace ow::runtime {
namespace {

class Elementwise {
 public:
  explicit Elementwise(Call& call) : call_(call) {
    const abi::Signature& signature = call.signature;
    const bool derivative = signature.order > 0;
    const int32_t parameters = signature.parameters.size - derivative;
    needs_ = derivative ? call.arguments[parameters].scalar.integer : -1;
    walk_.inputs = walk_.present = 0;
    for (int32_t i = 0, scalars = 0; i < parameters; ++i) {
      if (signature.parameters[i].kind != abi::Kind::tensor) {
        walk_.scalars[scalars++] = call.arguments[i].scalar;
      } else {
        walk_.present |= uint64_t(bool(call.tensors[i])) << walk_.inputs;
        positions_[walk_.inputs++] = i;
      }
    }
    walk_.count = walk_.inputs + signature.results.size;
  }

  void run() {
    promote();
    broadcast();
    const abi::Entry& entry = call_.entry(walk_.code = code_dtype());
    order_axes();
    for (int32_t i = 0; i < call_.signature.results.size; ++i) allocate(i);
    if (walk_.numel == 0) return;
    merge_axes();
    if (entry.loop) {
      run_on_cpu(call_, walk_, entry);
    } else {
      run_on_device(walk_, &result(0), entry.launch);
    }
  }

 private:
  const Tensor& input(int32_t i) const { return call_.tensors[positions_[i]]; }
  const abi::Parameter& declared(int32_t i) const { return call_.signature.parameters[positions_[i]]; }
  Tensor& result(int32_t i) { return call_.tensors[call_.signature.parameters.size + i]; }

  // The twin of code_dtype() in declare/forms/elementwise.py.
  DType code_dtype() const {
    return common_ == DType::bfloat16 && call_.target() == Target::cpu ? common_ : walk_.compute;
  }

  // Floats with dimensions decide, then floats without, then the default dtype. A derivative's seeds do not count.
  void promote() {
    DType found[2] = {unsupported, unsupported};
    for (int32_t i = 0; i < walk_.inputs; ++i) {
      if (!input(i)) continue;
      const DType dtype = input(i).dtype;
      if (dtype > DType::boolean) {
        fail({declared(i).name, " must be float16, bfloat16, float32, float64, an integer or bool; got ",
              dtype_name(dtype), ". Convert it with .to()."});
      }
      if (!is_float(dtype) || declared(i).flags & abi::optional) continue;
      DType& common = found[input(i).sizes.rank == 0];
      common = common == unsupported || common == dtype              ? dtype
               : common == DType::float64 || dtype == DType::float64 ? DType::float64
                                                                     : DType::float32;
    }
    common_ = found[0] != unsupported ? found[0] : found[1] != unsupported ? found[1] : default_dtype();
    walk_.compute = accumulator(common_);
  }

  void broadcast() {
    rank_ = 0;
    for (int32_t i = 0; i < walk_.inputs; ++i) {
      if (input(i) && input(i).sizes.rank > rank_) rank_ = input(i).sizes.rank;
    }
    for (int32_t axis = 0; axis < rank_; ++axis) shape_[axis] = 1;
    for (int32_t i = 0; i < walk_.inputs; ++i) {
      if (!input(i)) continue;
      const Sizes sizes = input(i).sizes;
      for (int64_t own = 0, axis = rank_ - sizes.rank; own < sizes.rank; ++own, ++axis) {
        if (shape_[axis] == 1) shape_[axis] = sizes[own];
        if (sizes[own] != 1 && sizes[own] != shape_[axis]) refuse_shape(i, rank_ - axis, shape_[axis]);
      }
    }
    abi::Size numel = 1;
    for (int32_t axis = 0; axis < rank_; ++axis) numel = numel * shape_[axis];
    if (!numel.valid) fail({"the inputs broadcast to shape ", Sizes{shape_, rank_}, ", which overflows."});
    walk_.numel = numel.value;
    for (int32_t i = 0; i < walk_.inputs; ++i) place(i, input(i));
  }

  [[noreturn]] void refuse_shape(int32_t i, int64_t from_end, int64_t size) const {
    int32_t j = 0;
    while (!input(j) || input(j).sizes.rank < from_end || input(j).sizes[input(j).sizes.rank - from_end] != size) ++j;
    fail({declared(i).name, " has shape ", input(i).sizes, ", which does not broadcast with the shape ", input(j).sizes,
          " of ", declared(j).name, "."});
  }

  // Makes the tensor an operand, with a stride for each axis of the broadcast shape.
  void place(int32_t index, const Tensor& tensor) {
    Walk::Operand& operand = walk_.operands[index];
    operand.data = tensor ? tensor.data : nullptr;
    operand.dtype = tensor ? tensor.dtype : walk_.compute;
    operand.numel = tensor ? tensor.numel : 0;
    operand.summed = tensor && index >= walk_.inputs && tensor.numel != walk_.numel;
    for (int32_t axis = 0; axis < rank_; ++axis) {
      const int64_t own = tensor ? axis - (rank_ - tensor.sizes.rank) : -1;
      operand.strides[axis] = own < 0 || tensor.sizes[own] != shape_[axis] ? 0 : tensor.strides[own];
    }
  }

  // Positive if axis a should move more slowly than axis b. The first input with an opinion decides.
  int compare(int32_t a, int32_t b) const {
    for (int32_t i = 0; i < walk_.inputs; ++i) {
      const int64_t* strides = walk_.operands[i].strides;
      if (strides[a] == 0 || strides[b] == 0) continue;
      if (strides[a] != strides[b]) return strides[a] > strides[b] ? 1 : -1;
      if (shape_[a] > shape_[b]) return 1;
    }
    return 0;
  }

  void order_axes() {
    for (int32_t i = 0; i < rank_; ++i) order_[i] = rank_ - 1 - i;
    bool plain = true;
    for (int32_t i = 0; i < walk_.inputs; ++i) {
      plain &= !input(i) || (input(i).sizes.rank == rank_ && input(i).numel == walk_.numel && input(i).is_contiguous());
    }
    if (plain || walk_.numel == 0) return;
    for (int32_t i = 1; i < rank_; ++i) {
      for (int32_t moving = i, other = i - 1; other >= 0; --other) {
        const int comparison = compare(order_[other], order_[moving]);
        if (comparison < 0) break;
        if (comparison == 0) continue;
        const int32_t axis = order_[other];
        order_[other] = order_[moving];
        order_[moving] = axis;
        moving = other;
      }
    }
  }

  // Dense, with its axes in the order that the loops take them. The stride of an axis of size 1 is free, and a
  // gradient takes it from its input, `like`: DistributedDataParallel compares them all.
  Tensor empty(Sizes sizes, DType dtype, const Tensor* like = nullptr) const {
    int64_t strides[max_dims], step = 1;
    for (int32_t i = 0; i < rank_; ++i) {
      const int64_t own = order_[i] - (rank_ - sizes.rank);
      if (own < 0) continue;
      strides[own] = like && sizes[own] == 1 && like->strides[own] ? like->strides[own] : step;
      step *= sizes[own] ? sizes[own] : 1;
    }
    return Tensor::empty("a result", sizes, dtype, call_.device, strides);
  }

  void allocate(int32_t i) {
    const int32_t like = call_.signature.results[i].detail;
    if (needs_ >> i & 1 && like < 0) {
      result(i) = empty({shape_, rank_}, common_);
    } else if (needs_ >> i & 1 && input(like) && is_float(input(like).dtype)) {
      result(i) = empty(input(like).sizes, input(like).dtype, &input(like));
      if (walk_.numel == 0) check(aoti_torch_zero_(result(i).handle()), "clear a gradient");  // a sum of nothing
    }
    place(walk_.inputs + i, result(i));
  }

  // Puts the fastest axis first, drops those of size 1, and joins those that every operand crosses evenly.
  void merge_axes() {
    for (int32_t i = 0; i < walk_.count; ++i) {
      int64_t ordered[max_dims];
      int64_t* strides = walk_.operands[i].strides;
      for (int32_t axis = 0; axis < rank_; ++axis) ordered[axis] = strides[order_[axis]];
      for (int32_t axis = 0; axis < rank_; ++axis) strides[axis] = ordered[axis];
    }
    int32_t rank = 0;
    for (int32_t axis = 0; axis < rank_; ++axis) {
      const int64_t size = shape_[order_[axis]];
      if (size == 1) continue;
      bool joins = rank > 0;
      for (int32_t i = 0; joins && i < walk_.count; ++i) {
        joins = walk_.operands[i].strides[axis] == walk_.operands[i].strides[rank - 1] * walk_.sizes[rank - 1];
      }
      if (joins) {
        walk_.sizes[rank - 1] *= size;
        continue;
      }
      for (int32_t i = 0; i < walk_.count; ++i) walk_.operands[i].strides[rank] = walk_.operands[i].strides[axis];
      walk_.sizes[rank++] = size;
    }
    for (; rank < 2; ++rank) {
      for (int32_t i = 0; i < walk_.count; ++i) walk_.operands[i].strides[rank] = rank == 0;
      walk_.sizes[rank] = 1;
    }
    walk_.rank = rank;
  }

  Call& call_;
  Walk walk_;
  int32_t positions_[abi::max_operands];  // of the inputs among the parameters
  int64_t needs_;
  DType common_;
  int32_t rank_;
  int64_t shape_[max_dims];
  int32_t order_[max_dims];  // the axes, fastest first
};

}  // namespace

void run_elementwise(Call& call) { Elementwise(call).run(); }

}  // namespace ow::runtime
