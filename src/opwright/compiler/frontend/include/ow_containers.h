// Stands in for <array>, <vector>, <map> and <memory>. loops.py knows the names elements_, data_ and size_.

bool __ow_can_grow(const void* owner, bool must);
template <class V>
void __ow_copy_bits(V* to, const V* from);

namespace std {

// What follows from data() and size().
#define OW_SEQUENCE                                           \
  typedef V value_type, *iterator, &reference;                \
  typedef const V* const_iterator;                            \
  typedef size_t size_type;                                   \
  V* begin() { return data(); }                               \
  V* end() { return data() + long(size()); }                  \
  const V* begin() const { return data(); }                   \
  const V* end() const { return data() + long(size()); }      \
  const V* cbegin() const { return begin(); }                 \
  const V* cend() const { return end(); }                     \
  V& at(long i) { return (*this)[i]; }                        \
  const V& at(long i) const { return (*this)[i]; }            \
  V& front() { return (*this)[0]; }                           \
  const V& front() const { return (*this)[0]; }               \
  V& back() { return (*this)[long(size()) - 1]; }             \
  const V& back() const { return (*this)[long(size()) - 1]; } \
  constexpr bool empty() const { return size() == 0; }

template <class V, size_t N>
struct array {
  V elements_[N];
  constexpr V& operator[](long i) { return elements_[i]; }
  constexpr const V& operator[](long i) const { return elements_[i]; }
  V* data() { return elements_; }
  const V* data() const { return elements_; }
  constexpr size_t size() const { return N; }
  OW_SEQUENCE
  void fill(const V& value) { std::fill_n(elements_, N, value); }
  void swap(array& other) { std::swap(elements_, other.elements_); }
};
template <class V, class... Rest>
array(V, Rest...) -> array<V, 1 + sizeof...(Rest)>;
template <class V, size_t N>
struct tuple_size<array<V, N>> : integral_constant<size_t, N> {};
template <size_t I, class V, size_t N>
struct tuple_element<I, array<V, N>> {
  typedef V type;
};
template <size_t I, class V, class = decltype(declval<V>().elements_), class = void, class = void>
constexpr auto& get(V&& all) {
  return all.elements_[I];
}

template <class V>
struct vector {
  V* data_;
  long size_, capacity_;
  bool is_row_;  // of a table, which owns the elements

  vector() {}
  explicit vector(long count) { allocate(count), construct(0, count); }
  vector(long count, const V& value) { allocate(count), make(0, count, value); }
  vector(initializer_list<V> all) : vector(all.begin(), all.end()) {}
  template <class From>
  vector(From* first, From* last) {
    allocate(last - first);
    for (long i = 0; i < size_; ++i) make(i, first[i]);
  }
  vector(const vector& other) : vector(other.begin(), other.end()) {}
  vector(vector&& other) { *this = static_cast<vector&&>(other); }
  vector& operator=(vector&& other) {
    if (is_row_ || other.is_row_ || !__ow_can_grow(this, false)) return *this = other;
    data_ = other.data_, size_ = other.size_, capacity_ = other.capacity_;
    other.data_ = nullptr, other.size_ = other.capacity_ = 0;
    return *this;
  }
  vector& operator=(const vector& other) { return assign(other.begin(), other.end()), *this; }

  V& operator[](long i) { return data_[checked(i)]; }
  const V& operator[](long i) const { return data_[checked(i)]; }
  V* data() { return data_; }
  const V* data() const { return data_; }
  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  OW_SEQUENCE

  void reserve(long count) {
    if (__ow_is_known(count <= capacity_)) return;
    const bool is_new = __ow_is_known(capacity_ == 0);
    if (!__ow_can_grow(this, count > capacity_) || is_row_) {
      if (is_new) __ow_refuse("a vector cannot grow inside a loop. Call reserve() or resize() on it before the loop");
      __ow_check(count <= capacity_, "a vector cannot grow beyond its capacity inside a loop. Call reserve() before.");
    } else if (is_new || count > capacity_) {
      V* const old = data_;
      data_ = __ow_new<V>(capacity_ = count);
      for (long i = 0; i < (is_new ? 0 : size_); ++i) __ow_copy_bits(data_ + i, old + i);
    }
  }
  void resize(long count) { reserve(count), construct(size_, count), set_size(count); }
  void resize(long count, const V& value) { reserve(count), make(size_, count, value), set_size(count); }
  void assign(long count, const V& value) { reserve(count), std::fill_n(data_, count, value), set_size(count); }
  template <class From>
  void assign(From* first, From* last) {
    reserve(last - first), std::copy(first, last, data_), set_size(last - first);
  }
  void push_back(const V& value) { reserve(size_ + 1), make(size_, value), set_size(size_ + 1); }
  template <class... A>
  void emplace_back(const A&... arguments) {
    push_back(V(arguments...));
  }
  void pop_back() { set_size(size_ - 1); }
  void clear() { set_size(0); }
  void swap(vector& other) {
    if (is_row_ || other.is_row_) {
      set_size(other.size_), other.set_size(size_), std::swap_ranges(begin(), end(), other.begin());
    } else {
      std::swap(data_, other.data_), std::swap(size_, other.size_), std::swap(capacity_, other.capacity_);
    }
  }
  bool operator==(const vector& other) const {
    return size_ == other.size_ && std::equal(begin(), end(), other.begin());
  }

 private:
  void allocate(long count) { data_ = __ow_new<V>(size_ = capacity_ = count); }
  // An element is constructed, and not assigned.
  void make(long i, V value) { __ow_copy_bits(data_ + i, &value); }
  void make(long first, long last, const V& value) {
    if constexpr (__is_scalar(V))
      std::fill_n(data_ + first, last - first, value);
    else
      for (long i = first; i < last; ++i) make(i, value);
  }
  void construct(long first, long last) {
    if (!(__is_trivially_constructible(V) && __ow_is_untouched(data_))) make(first, last, V());
  }
  void set_size(long count) {
    if (is_row_)
      __ow_check(count == size_, "the rows of a vector of vectors must keep one size.");
    else
      size_ = count;
  }
  long checked(long i) const {
    if (is_row_ || !__ow_is_known(size_ == capacity_))
      __ow_check(0 <= i && i < size_, "", "index ", i, " is out of range for a vector, whose size is ", size_, ".");
    return i;
  }
};
template <class V>
void swap(vector<V>& a, vector<V>& b) {
  a.swap(b);
}

// A table. A row is a view of it.
template <class V>
struct vector<vector<V>> {
  vector<V> cells_;
  long rows_, columns_;

  vector(long rows, const vector<V>& row) : rows_(rows), columns_(row.size_) {
    cells_.data_ = __ow_new<V>(rows, columns_), cells_.size_ = cells_.capacity_ = rows * columns_;
    if (__is_arithmetic(V) && __ow_is_untouched(row.data_)) return;
    for (long i = 0; i < rows; ++i) std::copy(row.begin(), row.end(), cells_.data_ + i * columns_);
  }
  size_t size() const { return rows_; }
  vector<V>& operator[](long i) const {
    vector<V>& row = *__ow_new<vector<V>>(1);
    row.data_ = cells_.data_ + i * columns_, row.size_ = row.capacity_ = columns_, row.is_row_ = true;
    return row;
  }
  void swap(vector& other) {
    cells_.swap(other.cells_), std::swap(rows_, other.rows_), std::swap(columns_, other.columns_);
  }
};

// A constant table, such as one from names to the values of an enumeration.
template <class Key, class V>
struct map {
  initializer_list<pair<Key, V>> entries_;
  map(initializer_list<pair<Key, V>> entries) : entries_(entries) {}
  V at(const Key& key) const {
    for (const auto& entry : entries_)
      if (entry.first == key) return entry.second;
    __ow_check(false, "a map has no such key.");
    return V();
  }
};
template <class Key, class V>
using unordered_map = map<Key, V>;

template <class V>
struct unique_ptr;
template <class V>
struct unique_ptr<V[]> {
  V* pointer_;
  explicit unique_ptr(V* pointer = nullptr) : pointer_(pointer) {}
  V* get() const { return pointer_; }
  V& operator[](long i) const { return pointer_[i]; }
  void reset(V* pointer = nullptr) { pointer_ = pointer; }
};
template <class Array>
unique_ptr<Array> make_unique(long count) {
  return unique_ptr<Array>(new __remove_extent(Array)[count]());
}

}  // namespace std

namespace thrust {
using std::get, std::make_pair, std::make_tuple, std::max, std::min, std::pair, std::swap, std::tie, std::tuple;
}
