// Stands in for <algorithm>, <numeric>, <iterator>, <cstring> and <cstdlib>. Algorithms take pointers.

bool __ow_is_untouched(const void* pointer);
void __ow_run_in_order();
int __ow_width_of_whole(const void* pointer, size_t bytes);

namespace std {

template <class V, size_t N>
constexpr V* begin(V (&all)[N]) {
  return all;
}
template <class V, size_t N>
constexpr V* end(V (&all)[N]) {
  return all + N;
}
template <class V, size_t N>
constexpr size_t size(V (&)[N]) {
  return N;
}
template <class C>
auto begin(C& all) -> decltype(all.begin()) {
  return all.begin();
}
template <class C>
auto end(C& all) -> decltype(all.end()) {
  return all.end();
}
template <class C>
auto size(const C& all) -> decltype(all.size()) {
  return all.size();
}
template <class V>
long distance(V* first, V* last) {
  return last - first;
}
template <class V>
V* next(V* at, long count = 1) {
  return at + count;
}
template <class V>
V* prev(V* at, long count = 1) {
  return at - count;
}

template <class Pointer>
struct reverse_iterator {
  Pointer base_;
  explicit reverse_iterator(Pointer base) : base_(base) {}
  Pointer base() const { return base_; }
  auto& operator[](long i) const { return base_[-1 - i]; }
  auto& operator*() const { return base_[-1]; }
  Pointer operator->() const { return base_ - 1; }
  reverse_iterator& operator++() { return --base_, *this; }
  reverse_iterator operator++(int) { return reverse_iterator(base_--); }
  reverse_iterator operator+(long count) const { return reverse_iterator(base_ - count); }
  long operator-(reverse_iterator other) const { return other.base_ - base_; }
  bool operator==(reverse_iterator other) const { return base_ == other.base_; }
  bool operator!=(reverse_iterator other) const { return base_ != other.base_; }
};

template <class V, class Value>
V* fill_n(V* first, long count, const Value& value) {
  const V kept = value;
  if constexpr (__is_arithmetic(V)) {
    if (__ow_is_known(kept == 0) && __ow_is_untouched(first)) return first + count;
  }
  for (long i = 0; i < count; ++i) first[i] = kept;
  return first + count;
}
template <class V, class Value>
void fill(V* first, V* last, const Value& value) {
  std::fill_n(first, last - first, value);
}
template <class V, class To>
To* copy_n(V* first, long count, To* to) {
  for (long i = 0; i < count; ++i) to[i] = first[i];
  return to + count;
}
template <class V, class To>
To* copy(V* first, V* last, To* to) {
  return std::copy_n(first, last - first, to);
}
template <class V, class To>
To* copy_backward(V* first, V* last, To* end) {
  const long count = last - first;
  for (long i = 0; i < count; ++i) end[-1 - i] = first[count - 1 - i];
  return end - count;
}

// Runs the statement that follows with i from 0 up to `count`, the length of the range.
#define OW_EACH                    \
  const long count = last - first; \
  for (long i = 0; i < count; ++i)

template <class V, class F>
F for_each(V* first, V* last, F f) {
  OW_EACH f(first[i]);
  return f;
}
template <class V, class To, class F>
To* transform(V* first, V* last, To* to, F f) {
  OW_EACH to[i] = f(first[i]);
  return to + count;
}
template <class V, class W, class To, class F>
To* transform(V* first, V* last, W* other, To* to, F f) {
  OW_EACH to[i] = f(first[i], other[i]);
  return to + count;
}
template <class V, class F>
void generate(V* first, V* last, F f) {
  OW_EACH first[i] = f();
}
template <class V, class Value>
void iota(V* first, V* last, Value value) {
  OW_EACH first[i] = value + i;
}
template <class V, class Sum, class F = plus<>>
Sum accumulate(V* first, V* last, Sum sum, F f = F()) {
  OW_EACH sum = f(sum, first[i]);
  return sum;
}
template <class V, class Sum = remove_const_t<V>, class F = plus<>>
Sum reduce(V* first, V* last, Sum sum = Sum(), F f = F()) {
  return std::accumulate(first, last, sum, f);
}
template <class V, class W, class Sum, class F = plus<>, class G = multiplies<>>
Sum inner_product(V* first, V* last, W* other, Sum sum, F f = F(), G g = G()) {
  OW_EACH sum = f(sum, g(first[i], other[i]));
  return sum;
}
template <class V, class To, class F = plus<>>
To* partial_sum(V* first, V* last, To* to, F f = F()) {
  remove_const_t<V> sum = 0;
  OW_EACH to[i] = sum = i ? f(sum, first[i]) : first[i];
  return to + count;
}
template <class V, class To, class F = plus<>>
To* inclusive_scan(V* first, V* last, To* to, F f = F()) {
  return std::partial_sum(first, last, to, f);
}
template <class V, class To, class Sum, class F = plus<>>
To* exclusive_scan(V* first, V* last, To* to, Sum sum, F f = F()) {
  OW_EACH to[i] = std::exchange(sum, f(sum, first[i]));
  return to + count;
}
template <class V, class To, class F = minus<>>
To* adjacent_difference(V* first, V* last, To* to, F f = F()) {
  remove_const_t<V> before = 0;
  OW_EACH {
    const V value = first[i];
    to[i] = i ? f(value, before) : value, before = value;
  }
  return to + count;
}
template <class V, class Sum, class F, class G>
Sum transform_reduce(V* first, V* last, Sum sum, F f, G g) {
  OW_EACH sum = f(sum, g(first[i]));
  return sum;
}
template <class V, class W, class Sum, class F = plus<>, class G = multiplies<>>
Sum transform_reduce(V* first, V* last, W* other, Sum sum, F f = F(), G g = G()) {
  return std::inner_product(first, last, other, sum, f, g);
}
template <class V, class To, class F>
To* copy_if(V* first, V* last, To* to, F f) {
  OW_EACH if (f(first[i]))* to++ = first[i];
  return to;
}
template <class V, class F>
V* remove_if(V* first, V* last, F f) {
  return std::copy_if(first, last, first, [&](const V& each) { return !f(each); });
}
template <class V, class To>
To* reverse_copy(V* first, V* last, To* to) {
  OW_EACH to[i] = first[count - 1 - i];
  return to + count;
}
template <class V, class Value>
void replace(V* first, V* last, const Value& old, const Value& value) {
  OW_EACH if (first[i] == old) first[i] = value;
}
template <class V, class Less = less<>>
bool is_sorted(V* first, V* last, Less less = Less()) {
  bool holds = true;
  OW_EACH holds &= i == 0 || !less(first[i], first[i - 1]);
  return holds;
}
template <class V, class F>
long count_if(V* first, V* last, F f) {
  long found = 0;
  OW_EACH found += bool(f(first[i]));
  return found;
}
template <class V, class Value>
long count(V* first, V* last, const Value& value) {
  return std::count_if(first, last, [&](const V& each) { return each == value; });
}
template <class V, class F>
V* find_if(V* first, V* last, F f) {
  OW_EACH if (f(first[i])) return first + i;
  return last;
}
template <class V, class Value>
V* find(V* first, V* last, const Value& value) {
  return std::find_if(first, last, [&](const V& each) { return each == value; });
}
template <class V, class F>
bool any_of(V* first, V* last, F f) {
  return std::find_if(first, last, f) != last;
}
template <class V, class F>
bool none_of(V* first, V* last, F f) {
  return !std::any_of(first, last, f);
}
template <class V, class F>
bool all_of(V* first, V* last, F f) {
  return std::none_of(first, last, [&](const V& each) { return !f(each); });
}
template <class V, class W>
bool equal(V* first, V* last, W* other) {
  bool same = true;
  OW_EACH same &= first[i] == other[i];
  return same;
}
template <class V, class Less = less<>>
V* min_element(V* first, V* last, Less less = Less()) {
  long best = 0;
  OW_EACH if (less(first[i], first[best])) best = i;
  return first + best;
}
template <class V, class Less = less<>>
V* max_element(V* first, V* last, Less less = Less()) {
  return std::min_element(first, last, [&](const V& a, const V& b) { return less(b, a); });
}
// Of equal largest elements it gives the last.
template <class V, class Less = less<>>
pair<V*, V*> minmax_element(V* first, V* last, Less less = Less()) {
  return {std::min_element(first, last, less),
          std::min_element(first, last, [&](const V& a, const V& b) { return !less(a, b); })};
}
template <class V>
V* swap_ranges(V* first, V* last, V* other) {
  OW_EACH std::swap(first[i], other[i]);
  return other + count;
}
template <class V>
void reverse(V* first, V* last) {
  const long count = last - first;
  for (long i = 0; i < count / 2; ++i) std::swap(first[i], first[count - 1 - i]);
}
template <class V>
V* rotate(V* first, V* middle, V* last) {
  std::reverse(first, middle), std::reverse(middle, last), std::reverse(first, last);
  return first + (last - middle);
}
template <class V, class F>
V* partition_point(V* first, V* last, F is_before) {
  long low = 0, high = last - first;
  while (low < high) {
    const long middle = (low + high) / 2;
    if (is_before(first[middle]))
      low = middle + 1;
    else
      high = middle;
  }
  return first + low;
}
template <class V, class Value, class Less = less<>>
V* lower_bound(V* first, V* last, const Value& value, Less less = Less()) {
  return std::partition_point(first, last, [&](const V& each) { return less(each, value); });
}
template <class V, class Value, class Less = less<>>
V* upper_bound(V* first, V* last, const Value& value, Less less = Less()) {
  return std::partition_point(first, last, [&](const V& each) { return !less(value, each); });
}
// By insertion, which suits the short lists of one item.
template <class V, class Less = less<>>
void stable_sort(V* first, V* last, Less less = Less()) {
  OW_EACH {
    const V value = first[i];
    long to = i;
    for (; to > 0 && less(value, first[to - 1]); --to) first[to] = first[to - 1];
    first[to] = value;
  }
}
template <class V, class Less = less<>>
void sort(V* first, V* last, Less less = Less()) {
  std::stable_sort(first, last, less);
}
template <class V, class Less = less<>>
void sort(reverse_iterator<V*> first, reverse_iterator<V*> last, Less less = Less()) {
  std::sort(last.base_, first.base_, [&](const V& a, const V& b) { return less(b, a); });
}
template <class V, class Less = less<>>
void partial_sort(V* first, V*, V* last, Less less = Less()) {
  std::sort(first, last, less);
}
template <class V, class Less = less<>>
void nth_element(V* first, V*, V* last, Less less = Less()) {
  std::sort(first, last, less);
}
#undef OW_EACH

template <class A, class B>
constexpr auto gcd(A first, B second) {
  decltype(first + second) a = first < 0 ? -first : first, b = second < 0 ? -second : second;
  while (b) {
    const auto rest = a % b;
    a = b, b = rest;
  }
  return a;
}
template <class A, class B>
constexpr auto lcm(A a, B b) {
  return a && b ? (a < 0 ? -a : a) / gcd(a, b) * (b < 0 ? -b : b) : 0;
}
template <class F, class Tuple, size_t... I>
decltype(auto) apply(F&& f, Tuple&& all, index_sequence<I...>) {
  return f(std::get<I>(all)...);
}
template <class F, class Tuple>
decltype(auto) apply(F&& f, Tuple&& all) {
  return std::apply(f, all, make_index_sequence<tuple_size<remove_reference_t<Tuple>>::value>());
}
template <class V, ow::If<__is_floating_point(V)> = 0>
V hypot(V x, ow::Same<V> y, ow::Same<V> z) {
  return ow::math::hypot(ow::math::hypot(x, y), z);
}

}  // namespace std

namespace ow {

template <class V>
long elements(size_t bytes) {
  __ow_check(long(bytes) % long(sizeof(V)) == 0, "a number of bytes is no whole number of elements.");
  return long(bytes) / long(sizeof(V));
}

// Calls f with the pointer, as one to the type of its elements.
template <class F>
void with_elements(void* data, size_t bytes, const F& f) {
  const int width = __ow_width_of_whole(data, bytes);
  if (width == 4) f(static_cast<__ow_real*>(data));
  if (width == 8) f(static_cast<double*>(data));
  if (width == -4) f(static_cast<int*>(data));
  if (width == -8) f(static_cast<long*>(data));
}

// The result of malloc. It becomes memory once its type is known.
struct Bytes {
  size_t count;
  template <class V>
  operator V*() const {
    return __ow_new<V>(elements<V>(count));
  }
};

}  // namespace ow

template <class V>
V* memset(V* to, int byte, size_t bytes) {
  if (__ow_is_known(byte == 0) && __ow_is_untouched(to)) return to;
  if constexpr (__is_void(V)) {
    ow::with_elements(to, bytes, [&](auto* first) { memset(first, byte, bytes); });
  } else if constexpr (__is_array(V)) {
    memset(&to[0][0], byte, bytes);
  } else if constexpr (__is_integral(V)) {
    std::fill_n(to, ow::elements<V>(bytes), V((byte & 255) * 0x0101010101010101ul));
  } else {
    if (!__ow_is_known(byte == 0)) __ow_refuse("memset can give this type only zeros. Use std::fill");
    std::fill_n(to, ow::elements<V>(bytes), *__ow_new<V>(1));
  }
  return to;
}
template <class V>
V* memcpy(V* to, const ow::Same<V>* from, size_t bytes) {
  if constexpr (__is_void(V))
    ow::with_elements(
        to, bytes, [&](auto* first) { memcpy(first, static_cast<decltype(first)>(const_cast<void*>(from)), bytes); });
  else if constexpr (__is_array(V))
    memcpy(&to[0][0], &from[0][0], bytes);
  else
    std::copy_n(from, ow::elements<V>(bytes), to);
  return to;
}
template <class V>
V* memmove(V* to, const ow::Same<V>* from, size_t bytes) {
  return memcpy(to, memcpy(__ow_new<V>(ow::elements<V>(bytes)), from, bytes), bytes);
}
inline ow::Bytes malloc(size_t bytes) { return ow::Bytes{bytes}; }
inline ow::Bytes calloc(size_t count, size_t bytes) { return ow::Bytes{count * bytes}; }
inline ow::Bytes alloca(size_t bytes) { return ow::Bytes{bytes}; }
inline void free(const void*) {}

// The code sees one thread. Where it asks which, its loops may share what belongs to that one.
inline int omp_get_thread_num() { return __ow_run_in_order(), 0; }
inline int omp_get_num_threads() { return 1; }
inline int omp_get_max_threads() { return 1; }
inline void omp_set_num_threads(int) {}

namespace std {
using ::calloc, ::free, ::malloc, ::memcpy, ::memmove, ::memset;
}
