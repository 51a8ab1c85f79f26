// Stands in for <array>, <vector>, <queue>, <map> and <memory>.
// loops.py knows the names elements_, data_, size_, row_, table_ and value_.

bool __ow_can_grow(const void* owner, bool must);
bool __ow_live_alike(const void* a, const void* b);
template <class V>
void __ow_push(V* vector, void (*make_room)(V*, long));
template <class V>
void __ow_copy_bits(V* to, const V* from);

namespace std {

// What follows from data() and size().
#define OW_SEQUENCE                                                 \
  typedef V value_type, *iterator, &reference;                      \
  typedef const V* const_iterator;                                  \
  typedef size_t size_type;                                         \
  V* begin() { return data(); }                                     \
  V* end() { return data() + long(size()); }                        \
  const V* begin() const { return data(); }                         \
  const V* end() const { return data() + long(size()); }            \
  const V* cbegin() const { return begin(); }                       \
  const V* cend() const { return end(); }                           \
  auto rbegin() { return reverse_iterator<V*>(end()); }             \
  auto rend() { return reverse_iterator<V*>(begin()); }             \
  auto rbegin() const { return reverse_iterator<const V*>(end()); } \
  auto rend() const { return reverse_iterator<const V*>(begin()); } \
  V& at(long i) { return (*this)[i]; }                              \
  const V& at(long i) const { return (*this)[i]; }                  \
  V& front() { return (*this)[0]; }                                 \
  const V& front() const { return (*this)[0]; }                     \
  V& back() { return (*this)[long(size()) - 1]; }                   \
  const V& back() const { return (*this)[long(size()) - 1]; }       \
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
  bool operator==(const array& other) const { return std::equal(begin(), end(), other.begin()); }
  bool operator!=(const array& other) const { return !(*this == other); }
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
  bool is_row_;       // of a table, which owns the elements
  bool is_reserved_;  // by the author, who then knows best how long it gets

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
    data_ = other.data_, size_ = other.size_, capacity_ = other.capacity_, is_reserved_ = other.is_reserved_;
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

  void reserve(long count) { is_reserved_ = true, grow(count); }
  void resize(long count) { grow(count), construct(size_, count), set_size(count); }
  void resize(long count, const V& value) { grow(count), make(size_, count, value), set_size(count); }
  void assign(long count, const V& value) { grow(count), std::fill_n(data_, count, value), set_size(count); }
  template <class From>
  void assign(From* first, From* last) {
    grow(last - first), std::copy(first, last, data_), set_size(last - first);
  }
  void push_back(const V& value) {
    __ow_push(this, make_room), grow(size_ + 1), make(size_, value), set_size(size_ + 1);
  }
  template <class... A>
  void emplace_back(const A&... arguments) {
    push_back(V(arguments...));
  }
  void pop_back() { set_size(size_ - 1); }
  V* insert(const V* at, V value) {
    const long position = at - data_;
    push_back(value);
    std::copy_backward(data_ + position, end() - 1, end());
    return &(data_[position] = value);
  }
  template <class From>
  V* insert(const V* at, From* first, From* last) {
    const long position = at - data_, count = last - first;
    for (long i = 0; i < count; ++i) push_back(first[i]);
    if (!__ow_is_known(position + count == size_)) std::rotate(data_ + position, end() - count, end());
    return data_ + position;
  }
  V* insert(const V* at, initializer_list<V> all) { return insert(at, all.begin(), all.end()); }
  V* erase(const V* first, const V* last) {
    const long position = first - data_, count = last - first;
    std::copy(data_ + position + count, end(), data_ + position), set_size(size_ - count);
    return data_ + position;
  }
  V* erase(const V* at) { return erase(at, at + 1); }
  void shrink_to_fit() {}
  void clear() { set_size(0); }
  void swap(vector& other) {
    if (is_row_ || other.is_row_) {
      set_size(other.size_), other.set_size(size_), std::swap_ranges(begin(), end(), other.begin());
    } else if (!__ow_live_alike(this, &other)) {  // an iteration's memory does not outlive it
      const vector kept(other);
      other = *this, *this = kept;
    } else {
      std::swap(data_, other.data_), std::swap(size_, other.size_), std::swap(capacity_, other.capacity_);
      std::swap(is_reserved_, other.is_reserved_);
    }
  }
  bool operator==(const vector& other) const {
    return size_ == other.size_ && std::equal(begin(), end(), other.begin());
  }

  // As the row of a table.
  typedef V Cell;
  long cells() const { return size_; }
  template <class... Outer>
  V* new_cells(Outer... outer) const {
    return __ow_new<V>(outer..., size_);
  }
  void take_shape(const vector& other) { size_ = capacity_ = other.size_, is_row_ = true; }
  bool has_shape(const vector& other) const { return size_ == other.size_; }

 private:
  static void make_room(vector* all, long count) {
    if (!all->is_reserved_) all->grow(all->size_ + count);
  }
  void grow(long count) {
    if (__ow_is_known(count <= capacity_)) return;
    const bool is_new = __ow_is_known(capacity_ == 0);
    if (!__ow_can_grow(this, count > capacity_) || is_row_) {
      if (is_new)
        __ow_refuse("a vector cannot grow inside this loop. Call reserve() or resize() on it before the loop");
      __ow_check(count <= capacity_, "a vector cannot grow beyond its capacity inside a loop. Call reserve() before.");
    } else if (is_new || count > capacity_) {
      V* const old = data_;
      data_ = __ow_new<V>(capacity_ = count);
      for (long i = 0; i < (is_new ? 0 : size_); ++i) __ow_copy_bits(data_ + i, old + i);
    }
  }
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

// A table, whose rows have one size and lie in one array. A row is a view of it.
template <class V>
struct vector<vector<V>> {
  typedef vector<V> Row, value_type;
  typedef typename Row::Cell Cell;
  typedef size_t size_type;
  Cell* data_;
  long size_;
  Row row_;  // has the shape of each
  bool is_row_;

  struct Iterator {
    long value_;
    const vector* table_;
    Row& operator*() const { return (*table_)[value_]; }
    Iterator& operator++() { return ++value_, *this; }
    bool operator!=(const Iterator& other) const { return value_ != other.value_; }
  };

  vector() {}
  explicit vector(long count) { resize(count); }
  vector(long count, const Row& row) { assign(count, row); }
  vector(initializer_list<Row> rows) {
    allocate(rows.size_, rows.data_[0]);
    for (long i = 0; i < size_; ++i) (*this)[i] = rows.data_[i];
  }
  vector(const vector& other) { *this = other; }
  vector& operator=(const vector& other) {
    fit(other.size_, other.row_);
    for (long i = 0; i < size_; ++i) (*this)[i] = other[i];
    return *this;
  }
  void assign(long count, const Row& row) {
    fit(count, row);
    if (__is_arithmetic(Cell) && __ow_is_untouched(row.data_) && __ow_is_untouched(data_)) return;
    for (long i = 0; i < count; ++i) (*this)[i] = row;
  }
  void resize(long count, const Row& row) {
    if (!__ow_is_known(size_ == 0)) __ow_refuse("only an empty vector of vectors can be resized. Call assign()");
    assign(count, row);
  }
  void resize(long) { refuse_growth(); }
  void push_back(const Row&) { refuse_growth(); }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Row& operator[](long i) const {
    if (is_row_)
      __ow_check(0 <= i && i < size_, "", "index ", i, " is out of range for a vector, whose size is ", size_, ".");
    Row& row = *__ow_new<Row>(1);
    row.take_shape(row_), row.data_ = data_ + i * row_.cells();
    return row;
  }
  Row& at(long i) const { return (*this)[i]; }
  Row& front() const { return (*this)[0]; }
  Row& back() const { return (*this)[size_ - 1]; }
  Iterator begin() const { return {0, this}; }
  Iterator end() const { return {size_, this}; }
  void swap(vector& other) {
    if (is_row_ || other.is_row_ || !__ow_live_alike(this, &other)) {
      const vector kept(other);
      other = *this, *this = kept;
    } else {
      Row kept;
      kept.take_shape(row_), row_.take_shape(other.row_), other.row_.take_shape(kept);
      std::swap(data_, other.data_), std::swap(size_, other.size_);
    }
  }

  long cells() const { return size_ * row_.cells(); }
  template <class... Outer>
  Cell* new_cells(Outer... outer) const {
    return row_.new_cells(outer..., size_);
  }
  void take_shape(const vector& other) { size_ = other.size_, row_.take_shape(other.row_), is_row_ = true; }
  bool has_shape(const vector& other) const { return size_ == other.size_ && row_.has_shape(other.row_); }

 private:
  void allocate(long count, const Row& row) { size_ = count, row_.take_shape(row), data_ = new_cells(); }
  void fit(long count, const Row& row) {
    const bool fits = size_ == count && row_.has_shape(row);
    if (!is_row_ && __ow_can_grow(this, false)) {
      if (__ow_is_known(data_ == nullptr) || !fits) allocate(count, row);
    } else {
      __ow_check(fits, "a vector of vectors must keep its shape inside a loop, and its rows one size.");
    }
  }
  static void refuse_growth() {
    __ow_refuse("the rows of a vector of vectors need their size at once. Write table(n, std::vector<T>(m))");
  }
};

// It is kept sorted, with the top last, which suits the short lists of one item.
template <class V, class = vector<V>, class Less = less<V>>
struct priority_queue {
  vector<V> all_;
  Less less_;
  priority_queue() {}
  explicit priority_queue(const Less& less) : less_(less) {}
  size_t size() const { return all_.size(); }
  bool empty() const { return all_.empty(); }
  const V& top() const { return all_.back(); }
  void pop() { all_.pop_back(); }
  void push(V value) {
    long to = all_.size_;
    for (all_.push_back(value); to > 0 && less_(value, all_[to - 1]); --to) all_[to] = all_[to - 1];
    all_[to] = value;
  }
  template <class... A>
  void emplace(const A&... arguments) {
    push(V(arguments...));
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
