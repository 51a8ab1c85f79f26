// A call of a loop operator or of one of its derivatives: the choice of a variant, views and allocation.
#include "kernel.h"
#include "plan.h"

namespace ow::runtime {
namespace {

using abi::Buffer;
using abi::Parameter;

constexpr int max_buffers = 2 * max_arguments;  // each result may have scratch memory for its values and its adjoints

// The real dimensions that one declared axis stands for.
struct Span {
  int64_t first, end;
};

Span span_of(const Parameter& declared, int64_t rank, int32_t axis) {
  int64_t first = axis, extra = rank - declared.shape.size;
  for (int32_t i = 0; i < axis; ++i) first += declared.shape[i].kind == abi::Axis::group ? extra : 0;
  return {first, first + 1 + (declared.shape[axis].kind == abi::Axis::group ? extra : 0)};
}

bool has_dense_rows(const Parameter& declared, const Tensor& tensor, int64_t* strides) {
  const int32_t rank = declared.shape.size;
  return find_strides(declared, tensor.sizes, tensor.strides, strides) && (rank == 0 || strides[rank - 1] == 1);
}

class LoopCall {
 public:
  LoopCall(Call& call, Binding& binding, DType generic, const abi::Nest& nest)
      : call_(call), binding_(binding), generic_(generic), nest_(nest), inputs_(call.signature.parameters.size) {}

  void run(abi::Work work) {
    allocate_results();
    prepare_buffers();
    for (int32_t b = 0; b < nest_.buffers.size; ++b) {
      const Buffer& buffer = nest_.buffers[b];
      if (buffer.argument < 0 || !call_.tensors[buffer.argument]) continue;
      work.bytes += call_.tensors[buffer.argument].numel * item_bytes(storage(buffer));
    }
    work.views = views_;
    nest_.run(work);
    finish_buffers();
    call_.check_guards();
    for (int32_t i = 0; i < call_.signature.results.size; ++i) {
      if (!call_.tensors[inputs_ + i]) continue;
      if (!is_written_[i]) fill_with_zeros(call_.tensors[inputs_ + i]);
      finish_tensor(call_, inputs_ + i, Tensor());
    }
  }

 private:
  const Parameter& declared(const Buffer& buffer) const {
    if (buffer.argument < 0) return *buffer.scratch;
    return buffer.argument < inputs_ ? call_.signature.parameters[buffer.argument]
                                     : call_.signature.results[buffer.argument - inputs_];
  }

  bool is_input(const Buffer& buffer) const { return buffer.argument >= 0 && buffer.argument < inputs_; }

  DType storage(const Buffer& buffer) const {
    const DType dtype = resolve(declared(buffer), generic_);
    if (buffer.flags & Buffer::doubled) return DType::float64;
    if (!(buffer.flags & Buffer::wide)) return dtype;
    if (!is_float(dtype)) return DType::int64;
    return generic_ == DType::float64 || nest_.flags & abi::Nest::has_double ? DType::float64 : DType::float32;
  }

  void allocate_results() {
    const abi::Signature& signature = call_.signature;
    const uint64_t needs = signature.order ? call_.arguments[inputs_ - 1].scalar.integer : -1;
    for (int32_t i = 0; i < signature.results.size; ++i) {
      const Parameter& result = signature.results[i];
      int64_t sizes[max_dims];
      if (!(needs >> i & 1) || call_.tensors[inputs_ + i]) continue;  // a second attempt has them already
      call_.tensors[inputs_ + i] =
          call_.allocate(result.name, binding_.result_shape(i, sizes), resolve(result, generic_));
    }
  }

  void prepare_buffers() {
    for (int32_t b = 0; b < nest_.buffers.size; ++b) {
      const Buffer& buffer = nest_.buffers[b];
      Tensor& own = own_.push();
      views_[b].data = nullptr;
      if (is_input(buffer)) {
        view_input(buffer, views_[b], own);
      } else if (buffer.argument < 0 || call_.tensors[buffer.argument]) {
        view_output(buffer, views_[b], own);
      }
    }
  }

  // A small view of a vast tensor may be too spread out for the offsets that the code computes.
  bool is_in_reach(const Tensor& tensor) const {
    int64_t last = 0;
    for (int64_t axis = 0; axis < tensor.sizes.rank; ++axis) last += (tensor.sizes[axis] - 1) * tensor.strides[axis];
    return !(nest_.flags & abi::Nest::has_short_offsets) || last < int64_t(1) << 31;
  }

  // An input is copied only if it has to be, and then without repeating what its zero strides repeat. So the gradient
  // of a sum costs one row. A seed that is None is such a row of zeros.
  void view_input(const Buffer& buffer, abi::View& view, Tensor& copy) {
    const Parameter& parameter = declared(buffer);
    const Tensor& tensor = call_.tensors[buffer.argument];
    if (!tensor && !(buffer.flags & Buffer::zeroed)) return;
    if (!tensor && buffer.copy_of >= 0 && !call_.tensors[nest_.buffers[buffer.copy_of].argument]) return;
    int64_t sizes[max_dims], strides[max_dims];
    const Sizes shape = tensor ? tensor.sizes : binding_.shape_of(parameter, sizes);
    const bool is_dense = buffer.flags & Buffer::dense;
    if (tensor && tensor.dtype == storage(buffer) && is_in_reach(tensor) &&
        (is_dense ? tensor.is_contiguous() : has_dense_rows(parameter, tensor, view.strides))) {
      view.data = tensor.data;
      return;
    }
    int64_t distinct[max_dims];
    for (int32_t axis = 0; axis < parameter.shape.size; ++axis) {
      const Span span = span_of(parameter, shape.rank, axis);
      bool repeats = !is_dense && axis + 1 < parameter.shape.size;
      for (int64_t i = span.first; i < span.end; ++i) repeats &= shape[i] == 1 || !tensor || tensor.strides[i] == 0;
      for (int64_t i = span.first; i < span.end; ++i) distinct[i] = repeats && shape[i] ? 1 : shape[i];
    }
    copy = Tensor::empty(parameter.name, {distinct, shape.rank}, storage(buffer), call_.device);
    tensor ? copy.copy_from(tensor.reinterpret(copy.sizes, tensor.strides, 0)) : fill_with_zeros(copy);
    for (int64_t i = 0; i < shape.rank; ++i) strides[i] = distinct[i] == shape[i] ? copy.strides[i] : 0;
    find_strides(parameter, shape, strides, view.strides);
    view.data = copy.data;
  }

  void view_output(const Buffer& buffer, abi::View& view, Tensor& own) {
    const Parameter& parameter = declared(buffer);
    int64_t sizes[max_dims];
    const Sizes shape = binding_.shape_of(parameter, sizes);
    const Tensor* memory = buffer.argument < 0 ? nullptr : &call_.tensors[buffer.argument];
    if (!memory || memory->dtype != storage(buffer)) {
      own = Tensor::empty(parameter.name, shape, storage(buffer), call_.device);
      memory = &own;
    }
    const Tensor* source = buffer.copy_of < 0 ? nullptr : &call_.tensors[nest_.buffers[buffer.copy_of].argument];
    if (source && *source) {
      own.copy_from(*source);
    } else if (buffer.flags & Buffer::zeroed) {
      fill_with_zeros(*memory);
    }
    view.data = memory->data;  // it is contiguous, so the generated code knows its strides
  }

  void finish_buffers() {
    for (int32_t b = 0; b < nest_.buffers.size; ++b) {
      if (nest_.buffers[b].argument < inputs_) continue;
      Tensor& result = call_.tensors[nest_.buffers[b].argument];
      if (own_[b]) result.copy_from(own_[b]);
      is_written_[nest_.buffers[b].argument - inputs_] = true;
    }
  }

  Call& call_;
  Binding& binding_;
  const DType generic_;
  const abi::Nest& nest_;
  const int32_t inputs_;  // parameters of any kind
  abi::View views_[max_buffers];
  Stack<Tensor, max_buffers> own_;  // for each buffer, the memory that stands in for its argument, if any does
  bool is_written_[max_arguments] = {};
};

// The variant that was built for such a call, or null.
const abi::Nest* find_variant(const Call& call, DType generic, const abi::Work& work, bool is_quick) {
  for (const Operator::Variant* each = call.variants(generic); each; each = each->older) {
    const abi::Nest& nest = *each->entry->nest;
    if (bool(nest.flags & abi::Nest::is_quick) == is_quick && nest.accepts(work)) return &nest;
  }
  return nullptr;
}

}  // namespace

void run_loop(Call& call) {
  Binding binding(call);
  const DType generic = check_dtypes(call);
  int64_t sizes[Binding::max_symbols];
  for (int32_t i = 0; i < call.signature.symbols.size; ++i) sizes[i] = binding.symbol(i);
  for (int32_t i = 0; i < call.signature.parameters.size; ++i) call.arguments[i].given = bool(call.tensors[i]);
  const abi::Work work{call.arguments, sizes, nullptr, 0, launch};
  const abi::Nest* const quick = find_variant(call, generic, work, true);
  try {
    if (quick) return LoopCall(call, binding, generic, *quick).run(work);
  } catch (Retry) {
  }
  const abi::Nest* const careful = find_variant(call, generic, work, false);
  if (!careful) call.ask_for_code(generic, quick ? ", in its careful variant" : "");
  LoopCall(call, binding, generic, *careful).run(work);
}

}  // namespace ow::runtime
