// The types of a body's own names: tensors, seeds and tuples.

namespace ow {

// x[i] of a tensor that has N more axes.
template <class V, int N>
struct Slice {
  V* data_;
  decltype(auto) operator[](long i) const {
    if constexpr (N == 1)
      return *__ow_axis(data_, i);
    else
      return Slice<V, N - 1>{__ow_axis(data_, i)};
  }
};

#ifdef OW_HAS_LIBRARIES
typedef at::Tensor TensorBase;
#else
struct TensorBase {
  void* data_;
};
#endif

template <class V, int N>
struct Tensor : TensorBase {
  Tensor(const Tensor&) = default;
  template <class... Index>
  OW_INTRINSIC(element)
  V& operator()(Index...) const;
  OW_INTRINSIC(is_given) explicit operator bool() const;
  bool is_given() const { return data_ != nullptr; }
  template <int Rank = N, If<(Rank > 0)> = 0>
  decltype(auto) operator[](long i) const {
    return Slice<V, N>{static_cast<V*>(data_)}[i];
  }
#ifdef OW_HAS_LIBRARIES
  void operator=(const Tensor& source) const { *this = static_cast<const at::Tensor&>(source); }
  void operator=(const at::Tensor& source) const {
    if (!__ow_assign(*this, source)) copy_(source);
  }
#else
  void operator=(const Tensor&) = delete;
#endif
};

struct Seed {
  void* data_;
  OW_INTRINSIC(random) __ow_real uniform(long counter) const;
  OW_INTRINSIC(random) __ow_real normal(long counter) const;
};

#ifdef OW_HAS_LIBRARIES
template <int N>
struct Integers {
  long elements_[N];
  long operator[](long i) const { return elements_[i]; }
  constexpr size_t size() const { return N; }
  const long* begin() const { return elements_; }
  const long* end() const { return elements_ + N; }
  operator at::IntArrayRef() const { return at::IntArrayRef(elements_, N); }
  template <class V>
  operator std::vector<V>() const {
    return std::vector<V>(begin(), end());
  }
};
#endif

}  // namespace ow
