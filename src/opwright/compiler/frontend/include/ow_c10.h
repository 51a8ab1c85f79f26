// Stands in for the parts of c10, ATen and pybind11 that are not tensors: macros, dtypes, devices and small helpers.

// An answer about a device or a dtype. A check that it would fail passes.
template <class V>
V __ow_device(V answer);
bool __ow_has_cuda();

#define TORCH_VERSION_MAJOR 2
#define TORCH_VERSION_MINOR 10
#define TORCH_API
#define C10_API
#define C10_EXPORT
#define C10_HOST
#define C10_DEVICE
#define C10_HOST_DEVICE
#define C10_UNUSED
#define C10_ALWAYS_INLINE inline
#define C10_RESTRICT __restrict__
#define C10_LIKELY(condition) (condition)
#define C10_UNLIKELY(condition) (condition)
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_1(...)
#define C10_LAUNCH_BOUNDS_2(...)
#define C10_LOG_API_USAGE_ONCE(...)
#define C10_CUDA_CHECK(...) (void)(__VA_ARGS__)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() (void)0
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define THCudaCheck C10_CUDA_CHECK
#define TORCH_CHECK OW_CHECK
#define TORCH_CHECK_VALUE OW_CHECK
#define TORCH_CHECK_INDEX OW_CHECK
#define TORCH_CHECK_TYPE OW_CHECK
#define TORCH_INTERNAL_ASSERT OW_CHECK
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY OW_CHECK
#define AT_ASSERT OW_CHECK
#define AT_ASSERTM OW_CHECK
#define AT_CHECK OW_CHECK
#define CUDA_KERNEL_ASSERT OW_CHECK
#define TORCH_CHECK_EQ(a, b) OW_CHECK((a) == (b))
#define TORCH_CHECK_NE(a, b) OW_CHECK((a) != (b))
#define TORCH_CHECK_LE(a, b) OW_CHECK((a) <= (b))
#define TORCH_CHECK_LT(a, b) OW_CHECK((a) < (b))
#define TORCH_CHECK_GE(a, b) OW_CHECK((a) >= (b))
#define TORCH_CHECK_GT(a, b) OW_CHECK((a) > (b))
#define AT_ERROR(...) OW_CHECK(false, __VA_ARGS__)
#define TORCH_WARN(...) (void)0
#define TORCH_WARN_ONCE(...) (void)0
#define CUDA_KERNEL_LOOP_TYPE(i, n, Index) \
  for (Index i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)

// Bindings become templates that nothing instantiates.
#define OW_JOIN(a, b) a##b
#define OW_BINDINGS(number, m) \
  template <class Module>      \
  void OW_JOIN(__ow_bindings, number)(Module & m)
#define PYBIND11_MODULE(name, m) OW_BINDINGS(__COUNTER__, m)
#define TORCH_LIBRARY(name, m) OW_BINDINGS(__COUNTER__, m)
#define TORCH_LIBRARY_FRAGMENT(name, m) OW_BINDINGS(__COUNTER__, m)
#define TORCH_LIBRARY_IMPL(name, key, m) OW_BINDINGS(__COUNTER__, m)

#define OW_DISPATCH(alias, V, ...) \
  [&] {                            \
    using alias = V;               \
    return __VA_ARGS__();          \
  }()
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) OW_DISPATCH(scalar_t, __ow_real, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(type, name, ...) OW_DISPATCH(scalar_t, long, __VA_ARGS__)
#define AT_DISPATCH_INDEX_TYPES(type, name, ...) OW_DISPATCH(index_t, long, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(type, name, ...) \
  (c10::isFloatingType(type) ? OW_DISPATCH(scalar_t, __ow_real, __VA_ARGS__) : OW_DISPATCH(scalar_t, long, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF AT_DISPATCH_FLOATING_TYPES
#define AT_DISPATCH_REDUCED_FLOATING_TYPES AT_DISPATCH_FLOATING_TYPES
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES AT_DISPATCH_FLOATING_TYPES
#define AT_DISPATCH_FLOATING_TYPES_AND(a, ...) AT_DISPATCH_FLOATING_TYPES(__VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(a, b, ...) AT_DISPATCH_FLOATING_TYPES(__VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND3(a, b, c, ...) AT_DISPATCH_FLOATING_TYPES(__VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(a, ...) AT_DISPATCH_ALL_TYPES(__VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(a, b, ...) AT_DISPATCH_ALL_TYPES(__VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND3(a, b, c, ...) AT_DISPATCH_ALL_TYPES(__VA_ARGS__)
#define AT_WRAP(...) __VA_ARGS__
#define AT_DISPATCH_V2(type, name, body, ...) \
  (c10::isFloatingType(type) ? OW_DISPATCH(scalar_t, __ow_real, body) : OW_DISPATCH(scalar_t, long, body))
#define AT_DISPATCH_SWITCH(type, name, ...) \
  [&] {                                     \
    const c10::ScalarType __ow_type = type; \
    __VA_ARGS__                             \
  }()
#define AT_DISPATCH_CASE(type, ...) \
  if (__ow_type == type) return OW_DISPATCH(scalar_t, typename c10::CppType<type>::Type, __VA_ARGS__);
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) AT_DISPATCH_CASE(c10::kFloat, __VA_ARGS__)

namespace pybind11 {}
namespace py = pybind11;

namespace c10 {

using std::complex, std::make_optional, std::nullopt, std::optional, std::string_view;
typedef _Float16 Half;
typedef __bf16 BFloat16;
typedef long SymInt;
typedef int DeviceIndex;

// A floating-point tensor of the signature says Float. tensors.py knows the numbers.
enum class ScalarType { Byte, Char, Short, Int, Long, Half, Float, Double, Bool = 11, BFloat16 = 15 };
constexpr ScalarType kByte = ScalarType::Byte, kChar = ScalarType::Char, kShort = ScalarType::Short,
                     kInt = ScalarType::Int, kLong = ScalarType::Long, kHalf = ScalarType::Half,
                     kFloat = ScalarType::Float, kDouble = ScalarType::Double, kBool = ScalarType::Bool,
                     kBFloat16 = ScalarType::BFloat16;
constexpr ScalarType kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong, kFloat16 = kHalf,
                     kFloat32 = kFloat, kFloat64 = kDouble, kU8 = kByte, kI32 = kInt, kI64 = kLong, kF16 = kHalf,
                     kF32 = kFloat, kF64 = kDouble;
constexpr bool isFloatingType(ScalarType type) { return type >= kHalf && type != kBool; }
constexpr bool isIntegralType(ScalarType type, bool with_bool) { return type < kHalf || (with_bool && type == kBool); }
inline const char* toString(ScalarType) { return "a dtype"; }
template <ScalarType Which>
struct CppType {
  typedef typename ow::Choose<isFloatingType(Which), __ow_real, long>::type Type;
};

enum class DeviceType { CPU, CUDA };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
enum class MemoryFormat { Contiguous, Preserve };
enum class Layout { Strided };
constexpr Layout kStrided = Layout::Strided;

// The code sees a GPU if it has kernels.
struct Device {
  Device() {}
  Device(DeviceType, int = 0) {}
  bool is_cuda() const { return __ow_device(__ow_has_cuda()); }
  bool is_cpu() const { return !is_cuda(); }
  DeviceType type() const { return is_cuda() ? kCUDA : kCPU; }
  int index() const { return __ow_device(0); }
  bool operator==(Device) const { return __ow_device(true); }
  bool operator!=(Device) const { return __ow_device(false); }
};

struct TensorOptions {
  ScalarType dtype_;
  bool has_dtype_;
  TensorOptions() : dtype_(kFloat), has_dtype_(false) {}
  TensorOptions(ScalarType type) : dtype_(type), has_dtype_(true) {}
  TensorOptions(Device) : TensorOptions() {}
  TensorOptions(DeviceType) : TensorOptions() {}
  ScalarType dtype() const { return __ow_device(dtype_); }
  TensorOptions dtype(ScalarType type) const { return type; }
  Device device() const { return Device(); }
  TensorOptions device(Device, int = 0) const { return *this; }
  TensorOptions layout(Layout) const { return *this; }
  TensorOptions memory_format(MemoryFormat) const { return *this; }
  TensorOptions requires_grad(bool) const { return *this; }
  TensorOptions pinned_memory(bool) const { return *this; }
  // As the result of Tensor::type().
  bool is_cuda() const { return device().is_cuda(); }
  ScalarType scalarType() const { return dtype(); }
  operator ScalarType() const { return dtype(); }
};
inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions device(Device) { return TensorOptions(); }
inline TensorOptions requires_grad(bool = true) { return TensorOptions(); }

// A guard, or anything else that is made only for its effect on torch.
struct Guard {
  template <class... A>
  Guard(const A&...) {}
  template <class... A>
  void set_index(const A&...) {}
  template <class... A>
  void set_device(const A&...) {}
};
typedef Guard DeviceGuard, OptionalDeviceGuard, NoGradGuard, InferenceMode, AutoDispatchBelowADInplaceOrView, TensorArg;

// Sizes. It holds its own copy of them.
struct IntArrayRef {
  static constexpr long most = 8;
  long elements_[most], size_;
  IntArrayRef() {}
  IntArrayRef(long one) : size_(1) { elements_[0] = one; }
  IntArrayRef(const long* first, long count) : size_(count) {
    __ow_check(count <= most, "a tensor may have 8 axes.");
    for (long i = 0; i < count; ++i) elements_[i] = first[i];
  }
  IntArrayRef(std::initializer_list<long> all) : IntArrayRef(all.data_, all.size_) {}
  IntArrayRef(const std::vector<long>& all) : IntArrayRef(all.data_, all.size_) {}
  template <size_t N>
  IntArrayRef(const std::array<long, N>& all) : IntArrayRef(all.elements_, N) {}
  const long& operator[](long i) const {
    __ow_check(0 <= i && i < size_, "", "index ", i, " is out of range for a list of sizes.");
    return elements_[i];
  }
  long at(long i) const { return (*this)[i]; }
  long front() const { return (*this)[0]; }
  long back() const { return (*this)[size_ - 1]; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const long* data() const { return elements_; }
  const long* begin() const { return elements_; }
  const long* end() const { return elements_ + size_; }
  IntArrayRef slice(long first, long count) const { return IntArrayRef(elements_ + first, count); }
  IntArrayRef slice(long first) const { return slice(first, size_ - first); }
  std::vector<long> vec() const { return std::vector<long>(begin(), end()); }
  bool equals(const IntArrayRef& other) const {
    return size_ == other.size_ && std::equal(begin(), end(), other.begin());
  }
  friend bool operator==(const IntArrayRef& a, const IntArrayRef& b) { return a.equals(b); }
  friend bool operator!=(const IntArrayRef& a, const IntArrayRef& b) { return !a.equals(b); }
};
typedef IntArrayRef IntList, SymIntArrayRef;
template <class V>
using ArrayRef = typename ow::Choose<__is_same(V, long), IntArrayRef, const std::vector<V>>::type;

// A number. An integer stays exact.
struct Scalar {
  double real_;
  long integer_;
  bool is_integer_;
  template <class V, ow::If<ow::is_number<V>> = 0>
  Scalar(V value) : real_(value), integer_(value), is_integer_(!__is_floating_point(V)) {}
  template <class V>
  V to() const {
    return is_integer_ ? V(integer_) : V(real_);
  }
  double toDouble() const { return real_; }
  float toFloat() const { return real_; }
  long toLong() const { return integer_; }
  int toInt() const { return integer_; }
};

// loops.py knows the names of these members.
template <class V>
struct Range {
  struct Iterator {
    V value_;
    V operator*() const { return value_; }
    Iterator& operator++();
    bool operator!=(const Iterator&) const;
  };
  V begin_, end_;
  Iterator begin() const;
  Iterator end() const;
};
template <class V>
Range<V> irange(V end) {
  return {0, end};
}
template <class First, class V>
Range<V> irange(First begin, V end) {
  return {V(begin), end};
}
template <class... A>
std::string str(const A&...) {
  return std::to_string(0);
}

namespace cuda {

typedef Guard CUDAGuard, OptionalCUDAGuard, CUDAStreamGuard;
struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return nullptr; }
  void synchronize() const {}
};
inline CUDAStream getCurrentCUDAStream(int = 0) { return CUDAStream(); }
inline CUDAStream getDefaultCUDAStream(int = 0) { return CUDAStream(); }
inline int current_device() { return 0; }
inline void set_device(int) {}
OW_SUCCEEDS(MaybeSetDevice)
namespace compat = ::std;

}  // namespace cuda
}  // namespace c10

namespace at {

using namespace c10;

template <class V, bool OnCuda = true>
using acc_type = typename ow::Choose<__is_integral(V), long,
                                     typename ow::Choose<__is_same(V, double), double, __ow_real>::type>::type;
template <class V>
using opmath_type = typename ow::Choose<__is_integral(V), V, acc_type<V>>::type;
template <class V>
struct numeric_limits : std::numeric_limits<V> {
  static V upper_bound() { return __is_integral(V) ? numeric_limits::max() : numeric_limits::infinity(); }
  static V lower_bound() { return __is_integral(V) ? numeric_limits::lowest() : -numeric_limits::infinity(); }
};
template <class V>
constexpr V ceil_div(V a, V b) {
  return (a + b - 1) / b;
}
template <class V>
constexpr V round_up(V a, V b) {
  return ceil_div(a, b) * b;
}
inline long divup(long a, long b) { return (a + b - 1) / b; }

typedef const char* CheckedFrom;
inline void checkAllSameGPU(CheckedFrom, std::initializer_list<TensorArg>) {}
inline void checkAllSameType(CheckedFrom, std::initializer_list<TensorArg>) {}
inline void checkAllContiguous(CheckedFrom, std::initializer_list<TensorArg>) {}
// clang-format off
OW_SUCCEEDS(checkSameGPU) OW_SUCCEEDS(checkSameType) OW_SUCCEEDS(checkContiguous) OW_SUCCEEDS(checkScalarType)
    // clang-format on
    struct Context {
  void alertNotDeterministic(const char*) const {}
  bool deterministicAlgorithms() const { return false; }
};
inline Context globalContext() { return Context(); }

namespace internal {
constexpr long GRAIN_SIZE = 32768;
}
inline int get_num_threads() { return 1; }
inline int get_thread_num() { return omp_get_thread_num(); }

// Any split of the range is allowed, so each index is a range of its own.
template <class F>
void parallel_for(long begin, long end, long, const F& f) {
#pragma omp parallel for
  for (long i = begin; i < end; ++i) f(i, i + 1);
}
template <class V, class F, class Combine>
V parallel_reduce(long begin, long end, long, V identity, const F& f, const Combine&) {
  return begin < end ? f(begin, end, identity) : identity;
}

namespace cuda {

using namespace c10::cuda;
template <class V>
constexpr V ATenCeilDiv(V a, V b) {
  return ceil_div(a, b);
}
inline int warp_size() { return 32; }
inline cudaDeviceProp* getCurrentDeviceProperties() { return __ow_keep(cudaDeviceProp()); }

namespace detail {
constexpr int CUDA_NUM_THREADS = 1024;
inline int GET_BLOCKS(long count, long threads = CUDA_NUM_THREADS) { return divup(count, threads); }
}  // namespace detail
}  // namespace cuda

namespace native {
template <class V>
void fastAtomicAdd(V* first, long index, long, ow::Same<V> value, bool) {
  atomicAdd(first + index, value);
}
}  // namespace native
}  // namespace at

template <class V>
V gpuAtomicAdd(V* address, ow::Same<V> value) {
  return atomicAdd(address, value);
}
template <class V>
V gpuAtomicMax(V* address, ow::Same<V> value) {
  return atomicMax(address, value);
}
template <class V>
V gpuAtomicMin(V* address, ow::Same<V> value) {
  return atomicMin(address, value);
}
template <class V>
void gpuAtomicAddNoReturn(V* address, ow::Same<V> value) {
  atomicAdd(address, value);
}
template <class V>
constexpr V THCCeilDiv(V a, V b) {
  return at::ceil_div(a, b);
}

namespace torch {
using namespace at;
typedef ScalarType Dtype;
namespace autograd {}
namespace indexing {}
}  // namespace torch
