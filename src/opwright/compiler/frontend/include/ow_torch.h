// Stands in for at::Tensor: its sizes, pointers, accessors, views, copies and factories. See tensors.py.

namespace at {
struct Tensor;
}
void* __ow_allocate(const at::Tensor& described);
void* __ow_skip(void* data, long elements);
template <class V>
V* __ow_step(V* data, long index, long size, long stride);
bool __ow_assign(const at::Tensor& result, const at::Tensor& source);

namespace at {

template <class V>
struct DefaultPtrTraits {};
template <class V>
struct RestrictPtrTraits {};

template <class V, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = long>
struct TensorAccessor {
  typedef V* PtrType;
  V* data_;
  const long *sizes_, *strides_;
  TensorAccessor(V* data, const long* sizes, const long* strides) : data_(data), sizes_(sizes), strides_(strides) {}
  Index size(long axis) const { return sizes_[axis]; }
  Index stride(long axis) const { return strides_[axis]; }
  IntArrayRef sizes() const { return IntArrayRef(sizes_, N); }
  V* data() const { return data_; }
  decltype(auto) operator[](long i) const {
    if constexpr (N == 1)
      return *__ow_step(data_, i, *sizes_, *strides_);
    else
      return TensorAccessor<V, N - 1, Traits, Index>(__ow_step(data_, i, *sizes_, *strides_), sizes_ + 1, strides_ + 1);
  }
};
template <class V, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = long>
using GenericPackedTensorAccessor = TensorAccessor<V, N, Traits, Index>;
template <class V, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = long>
using PackedTensorAccessor = TensorAccessor<V, N, Traits, Index>;
template <class V, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = TensorAccessor<V, N, Traits, int>;
template <class V, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = TensorAccessor<V, N, Traits, long>;

struct Tensor {
  void* data_;
  long rank_;
  ScalarType dtype_;
  long sizes_[IntArrayRef::most], strides_[IntArrayRef::most];

  Tensor() {}
  // Zeros.
  Tensor(const IntArrayRef& sizes, ScalarType type) : dtype_(type) {
    set_sizes(sizes);
    data_ = __ow_allocate(*this);
  }

  // Assigning to a view, as in out[i] = 1, assigns its elements.
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(const Tensor& source) && { return copy_(source); }
  template <class V, ow::If<ow::is_number<V>> = 0>
  Tensor& operator=(V value) && {
    return fill_(value);
  }

  template <class V, ow::If<ow::is_number<V>> = 0>
  void operator+=(V value) && {
    if (rank_) add_();
    visit([&](auto* element) { *element += value; });
  }

  // Sizes.
  bool defined() const { return data_ != nullptr; }
  long dim() const { return rank_; }
  long ndimension() const { return rank_; }
  long size(long axis) const { return sizes_[wrap(axis, rank_)]; }
  long sym_size(long axis) const { return size(axis); }
  IntArrayRef sym_sizes() const { return sizes(); }
  long sym_numel() const { return numel(); }
  long stride(long axis) const { return strides_[wrap(axis, rank_)]; }
  IntArrayRef sizes() const { return IntArrayRef(sizes_, rank_); }
  IntArrayRef strides() const { return IntArrayRef(strides_, rank_); }
  long numel() const {
    long count = 1;
    for (long axis = 0; axis < rank_; ++axis) count *= sizes_[axis];
    return count;
  }
  bool is_same_size(const Tensor& other) const { return sizes() == other.sizes(); }
  bool is_contiguous(MemoryFormat = MemoryFormat::Contiguous) const {
    bool is_dense = true;
    for (long axis = rank_ - 1, step = 1; axis >= 0; step *= sizes_[axis--])
      is_dense &= sizes_[axis] == 1 || strides_[axis] == step;
    return is_dense;
  }

  // Dtypes and devices.
  ScalarType scalar_type() const { return __ow_device(dtype_); }
  ScalarType dtype() const { return __ow_device(dtype_); }
  TensorOptions options() const { return dtype_; }
  TensorOptions type() const { return dtype_; }
  bool is_floating_point() const { return isFloatingType(dtype_); }
  Device device() const { return Device(); }
  bool is_cuda() const { return device().is_cuda(); }
  bool is_cpu() const { return device().is_cpu(); }
  int get_device() const { return device().index(); }
  Layout layout() const { return kStrided; }
  bool is_sparse() const { return false; }
  MemoryFormat suggest_memory_format() const { return MemoryFormat::Contiguous; }
  // The derivative is taken of what the code computes, so there is no graph to leave or to join.
  bool requires_grad() const { return false; }
  Tensor detach() const { return *this; }
  Tensor cuda() const { return *this; }
  Tensor cpu() const { return *this; }

  // Elements.
  // Integers keep their width, so that packed ones are not taken for others.
  void* data_ptr() const {
    return is_floating_point() ? data_ : visit([](void* typed) { return typed; });
  }
  const void* const_data_ptr() const { return data_ptr(); }
  void* mutable_data_ptr() const { return data_ptr(); }
  long element_size() const {
    return visit([](auto* element) { return long(sizeof *element); });
  }
  long nbytes() const { return numel() * element_size(); }
  template <class V>
  V* data_ptr() const {
    return static_cast<V*>(data_);
  }
  template <class V>
  V* mutable_data_ptr() const {
    return data_ptr<V>();
  }
  template <class V>
  const V* const_data_ptr() const {
    return data_ptr<V>();
  }
  template <class V>
  V* data() const {
    return data_ptr<V>();
  }
  template <class V>
  V item() const {
    __ow_check(numel() == 1, "item() needs a tensor of one element.");
    return visit([](auto* element) { return V(*element); });
  }
  template <class V, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = long>
  TensorAccessor<V, N, Traits, Index> accessor() const {
    __ow_check(rank_ == N, "", "an accessor has ", long(N), " axes, and its tensor ", rank_, ". A *group is one axis");
    const Tensor* kept = __ow_keep(*this);
    return TensorAccessor<V, N, Traits, Index>(data_ptr<V>(), kept->sizes_, kept->strides_);
  }
  template <class V, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = long>
  auto packed_accessor() const {
    return accessor<V, N, Traits, Index>();
  }
  template <class V, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = long>
  auto generic_packed_accessor() const {
    return accessor<V, N, Traits, Index>();
  }
  template <class V, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor32() const {
    return accessor<V, N, Traits, int>();
  }
  template <class V, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor64() const {
    return accessor<V, N, Traits, long>();
  }

  // ATen's operators have no bodies here, so they are refused where they are reached, and only there.
#define OW_REFUSED(name) \
  template <class... A>  \
  Tensor name(const A&...) const;
#define OW_REFUSED_SIGN(sign) \
  template <class A>          \
  Tensor operator sign(const A&) const;
  // clang-format off
  OW_REFUSED(add) OW_REFUSED(add_) OW_REFUSED(sub) OW_REFUSED(sub_) OW_REFUSED(mul) OW_REFUSED(mul_) OW_REFUSED(div)
  OW_REFUSED(div_) OW_REFUSED(true_divide_) OW_REFUSED(floor_divide_) OW_REFUSED(sum) OW_REFUSED(mean) OW_REFUSED(amax)
  OW_REFUSED(masked_fill) OW_REFUSED(masked_fill_) OW_REFUSED(clamp_) OW_REFUSED(clamp_min_) OW_REFUSED(addmm_)
  OW_REFUSED(transpose_)
  OW_REFUSED_SIGN(==) OW_REFUSED_SIGN(!=) OW_REFUSED_SIGN(<) OW_REFUSED_SIGN(>)
      // clang-format on

      // Of indices, for a size or a check.
      Tensor max() const {
    return extreme(LONG_MIN, [](long a, long b) { return ow::math::max(a, b); });
  }
  Tensor min() const {
    return extreme(LONG_MAX, [](long a, long b) { return ow::math::min(a, b); });
  }

  // Views.
  Tensor view(IntArrayRef sizes) const {
    __ow_check(is_contiguous(), "view() needs a contiguous tensor here. Call reshape().");
    long known = 1, count = numel();
    for (long size : sizes) known *= __ow_is_known(size == -1) ? 1 : size;
    for (long& size : sizes.elements_)
      if (__ow_is_known(size == -1)) size = count / known;
    Tensor result = *this;
    result.set_sizes(sizes);
    __ow_check(result.numel() == count, "", "a view has ", result.numel(), " elements, and its tensor ", count, ".");
    return result;
  }
  Tensor reshape(const IntArrayRef& sizes) const { return contiguous().view(sizes); }
  Tensor view_as(const Tensor& other) const { return view(other.sizes()); }
  Tensor reshape_as(const Tensor& other) const { return reshape(other.sizes()); }
  Tensor flatten(long first = 0, long last = -1) const {
    Tensor result = contiguous();
    first = wrap(first, rank_);
    for (long axis = wrap(last, rank_); axis > first; --axis) {
      result.sizes_[axis] *= result.sizes_[axis - 1];
      result.remove(axis - 1);
    }
    return result;
  }
  Tensor unsqueeze(long axis) const {
    Tensor result = *this;
    axis = wrap(axis, ++result.rank_);
    for (long i = axis; i < rank_; ++i) result.sizes_[i + 1] = sizes_[i], result.strides_[i + 1] = strides_[i];
    result.sizes_[axis] = 1, result.strides_[axis] = axis < rank_ ? sizes_[axis] * strides_[axis] : 1;
    return result;
  }
  Tensor squeeze(long axis) const { return size(axis) == 1 ? select(axis, 0) : Tensor(*this); }
  Tensor transpose(long a, long b) const {
    Tensor result = *this;
    a = wrap(a, rank_), b = wrap(b, rank_);
    std::swap(result.sizes_[a], result.sizes_[b]), std::swap(result.strides_[a], result.strides_[b]);
    return result;
  }
  Tensor t() const { return transpose(0, -1); }
  Tensor permute(const IntArrayRef& axes) const {
    Tensor result = *this;
    for (long i = 0; i < rank_; ++i) result.sizes_[i] = size(axes[i]), result.strides_[i] = stride(axes[i]);
    return result;
  }
  Tensor narrow(long axis, long first, long count) const {
    Tensor result = *this;
    axis = wrap(axis, rank_), first += first < 0 ? sizes_[axis] : 0;
    __ow_check(0 <= first && 0 <= count && first + count <= sizes_[axis], "", "index ", first,
               " is out of range for a view.");
    result.data_ = __ow_skip(data_, first * strides_[axis]), result.sizes_[axis] = count;
    return result;
  }
  Tensor slice(long axis = 0, long first = 0, long last = LONG_MAX, long step = 1) const {
    const auto within = [&](long i) { return ow::math::clamp(i < 0 ? i + size(axis) : i, 0, size(axis)); };
    first = within(first), last = __ow_is_known(last == LONG_MAX) ? size(axis) : within(last);
    Tensor result = narrow(axis, first, ow::math::max(last - first, 0));
    axis = wrap(axis, rank_);
    result.sizes_[axis] = divup(result.sizes_[axis], step), result.strides_[axis] *= step;
    return result;
  }
  Tensor select(long axis, long index) const {
    Tensor result = narrow(axis, index, 1);
    result.remove(wrap(axis, rank_));
    return result;
  }
  Tensor operator[](long index) const { return select(0, index); }
  Tensor index(const IntArrayRef& indices) const {
    Tensor result = *this;
    for (long each : indices) result = result.select(0, each);
    return result;
  }
  template <class V>
  void index_put_(const IntArrayRef& indices, const V& value) const {
    index(indices) = value;
  }
  Tensor expand(const IntArrayRef& sizes) const {
    Tensor result = *this;
    for (long i = rank_; i < sizes.size_; ++i) result = result.unsqueeze(0);
    for (long i = 0; i < sizes.size_; ++i) {
      if (sizes[i] == -1 || sizes[i] == result.sizes_[i]) continue;
      __ow_check(result.sizes_[i] == 1, "", "a size of ", result.sizes_[i], " cannot be expanded to ", sizes[i], ".");
      result.sizes_[i] = sizes[i], result.strides_[i] = 0;
    }
    return result;
  }
  Tensor expand_as(const Tensor& other) const { return expand(other.sizes()); }

  // Copies.
  Tensor contiguous(MemoryFormat = MemoryFormat::Contiguous) const {
    return __ow_is_known(is_contiguous()) ? Tensor(*this) : clone();
  }
  Tensor clone(MemoryFormat = MemoryFormat::Contiguous) const { return Tensor(sizes(), dtype_).copy_(*this); }
  Tensor to(const TensorOptions& options, bool = false) const {
    const ScalarType type = options.dtype_;
    const bool is_kept = isFloatingType(type) ? is_floating_point() : type == dtype_;
    return !options.has_dtype_ || is_kept ? Tensor(*this) : Tensor(Tensor(sizes(), type).copy_(*this));
  }
  Tensor to(Device, ScalarType type) const { return to(type); }
  Tensor toType(ScalarType type) const { return to(type); }
  Tensor type_as(const Tensor& other) const { return to(other.dtype_); }
  Tensor& copy_(const Tensor& source, bool = false) const {
    const Tensor from = source.expand(sizes());
    visit([&](auto* to) { from.visit([&](auto* first) { each(0, to, first, from.strides_); }); });
    return const_cast<Tensor&>(*this);
  }
  template <class V, ow::If<ow::is_number<V>> = 0>
  Tensor& fill_(V value) const {
    if (!(__ow_is_known(value == 0) && __ow_is_untouched(data_)))
      visit([&](auto* to) { each(0, to, &value, nullptr); });
    return const_cast<Tensor&>(*this);
  }
  Tensor& zero_() const { return fill_(0); }
  Tensor& resize_(const IntArrayRef& sizes) const {
    Tensor& own = const_cast<Tensor&>(*this);
    if (__ow_is_known(numel() == 0)) __ow_refuse("resize_ cannot allocate here. Assign a new tensor");
    return own = view(sizes);
  }
  Tensor& resize_as_(const Tensor& other) const { return resize_(other.sizes()); }

  Tensor new_zeros(const IntArrayRef& sizes, const TensorOptions& options = TensorOptions()) const {
    return Tensor(sizes, options.has_dtype_ ? options.dtype_ : dtype_);
  }
  Tensor new_empty(const IntArrayRef& sizes, const TensorOptions& options = TensorOptions()) const {
    return new_zeros(sizes, options);
  }
  Tensor new_ones(const IntArrayRef& sizes, const TensorOptions& options = TensorOptions()) const {
    return new_full(sizes, 1, options);
  }
  template <class V>
  Tensor new_full(const IntArrayRef& sizes, V value, const TensorOptions& options = TensorOptions()) const {
    return new_zeros(sizes, options).fill_(value);
  }

 private:
  static long wrap(long axis, long rank) {
    __ow_check(-rank <= axis && axis < rank, "", "there is no axis ", axis, " in a tensor of ", rank,
               ". A *group is one axis");
    return axis < 0 ? axis + rank : axis;
  }
  void set_sizes(const IntArrayRef& sizes) {
    rank_ = sizes.size_;
    for (long axis = rank_ - 1, step = 1; axis >= 0; --axis)
      sizes_[axis] = sizes.elements_[axis], strides_[axis] = step, step *= sizes_[axis];
  }
  void remove(long axis) {
    --rank_;
    for (long i = axis; i < rank_; ++i) sizes_[i] = sizes_[i + 1], strides_[i] = strides_[i + 1];
  }
  template <class F>
  Tensor extreme(long best, const F& better) const {
    if (is_floating_point()) amax();
    __ow_check(numel() > 0, "an empty tensor has no maximum or minimum.");
    const long* all = contiguous().data_ptr<long>();
    for (long i = 0, count = numel(); i < count; ++i) best = better(best, all[i]);
    return new_full({}, best);
  }
  // Calls f with a pointer of the elements' type.
  template <class F>
  auto visit(const F& f) const -> decltype(f(static_cast<long*>(nullptr))) {
    if (dtype_ == kDouble) return f(data_ptr<double>());
    if (dtype_ == kBool) return f(data_ptr<bool>());
    if (dtype_ == kByte) return f(data_ptr<uint8_t>());
    if (dtype_ == kChar) return f(data_ptr<int8_t>());
    if (dtype_ == kShort) return f(data_ptr<short>());
    if (dtype_ == kInt) return f(data_ptr<int>());
    if (dtype_ == kLong) return f(data_ptr<long>());
    return f(data_ptr<__ow_real>());
  }
  // Assigns every element from this axis on. With no strides, `from` is one number.
  template <class To, class From>
  void each(long axis, To* to, From* from, const long* strides) const {
    if (axis == rank_)
      *to = *from;
    else
      for (long i = 0; i < sizes_[axis]; ++i)
        each(axis + 1, to + i * strides_[axis], strides ? from + i * strides[axis] : from, strides);
  }
};
typedef Tensor TensorBase;
typedef std::vector<Tensor> TensorList;

inline Tensor zeros(const IntArrayRef& sizes, const TensorOptions& options = TensorOptions()) {
  return Tensor(sizes, options.dtype_);
}
inline Tensor empty(const IntArrayRef& sizes, const TensorOptions& options = TensorOptions(),
                    MemoryFormat = MemoryFormat::Contiguous) {
  return zeros(sizes, options);
}
template <class V>
Tensor full(const IntArrayRef& sizes, V value, const TensorOptions& options = TensorOptions()) {
  return Tensor(sizes, options.has_dtype_ || __is_floating_point(V) ? options.dtype_
                       : __is_same(V, bool)                         ? kBool
                                                                    : kLong)
      .fill_(value);
}
inline Tensor ones(const IntArrayRef& sizes, const TensorOptions& options = TensorOptions()) {
  return zeros(sizes, options).fill_(1);
}

inline Tensor zeros_like(const Tensor& other, const TensorOptions& options = TensorOptions(),
                         MemoryFormat = MemoryFormat::Contiguous) {
  return other.new_zeros(other.sizes(), options);
}
inline Tensor zeros_like(const Tensor& other, MemoryFormat) { return zeros_like(other); }
template <class... A>
Tensor empty_like(const Tensor& other, const A&... options) {
  return zeros_like(other, options...);
}
template <class... A>
Tensor ones_like(const Tensor& other, const A&... options) {
  return zeros_like(other, options...).fill_(1);
}
template <class V, class... A>
Tensor full_like(const Tensor& other, V value, const A&... options) {
  return zeros_like(other, options...).fill_(value);
}
inline Tensor clone(const Tensor& other) { return other.clone(); }
inline Device device_of(const Tensor&) { return Device(); }

namespace cuda::detail {

template <class V, class Index>
struct TensorInfo {
  V* data;
  Index sizes[IntArrayRef::most], strides[IntArrayRef::most];
  int dims;
};
template <class V, class Index>
TensorInfo<V, Index> getTensorInfo(const Tensor& tensor) {
  TensorInfo<V, Index> info{tensor.data_ptr<V>(), {}, {}, int(tensor.dim())};
  for (int axis = 0; axis < info.dims; ++axis)
    info.sizes[axis] = tensor.size(axis), info.strides[axis] = tensor.stride(axis);
  return info;
}
template <class V, class Index, int Rank>
struct IndexToOffset {
  static Index get(Index flat, const TensorInfo<V, Index>& info) {
    Index offset = 0;
    for (int axis = info.dims - 1; axis > 0; --axis)
      offset += flat % info.sizes[axis] * info.strides[axis], flat /= info.sizes[axis];
    return offset + flat * info.strides[0];
  }
};

}  // namespace cuda::detail

}  // namespace at
