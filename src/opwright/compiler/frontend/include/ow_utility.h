// Stands in for <utility>, <tuple>, <optional>, <functional>, <string>, <stdexcept> and <iostream>.

bool __ow_same_text(const char* a, const char* b);

namespace std {

template <class V>
constexpr remove_reference_t<V>&& move(V&& value) {
  return static_cast<remove_reference_t<V>&&>(value);
}
template <class V>
constexpr V&& forward(remove_reference_t<V>& value) {
  return static_cast<V&&>(value);
}
template <class V>
constexpr V&& forward(remove_reference_t<V>&& value) {
  return static_cast<V&&>(value);
}

template <class V>
void swap(V& a, V& b) {
  V kept(static_cast<V&&>(a));
  a = static_cast<V&&>(b);
  b = static_cast<V&&>(kept);
}
template <class V, size_t N>
void swap(V (&a)[N], V (&b)[N]) {
  for (long i = 0; i < long(N); ++i) std::swap(a[i], b[i]);
}
template <class V, class New>
V exchange(V& object, const New& value) {
  V old = object;
  object = value;
  return old;
}

template <class A, class B>
struct pair {
  typedef A first_type;
  typedef B second_type;
  A first;
  B second;
  constexpr pair() : first(), second() {}
  constexpr pair(const A& a, const B& b) : first(a), second(b) {}
  template <class C, class D>
  constexpr pair(const pair<C, D>& other) : first(other.first), second(other.second) {}
  bool operator==(const pair& other) const { return first == other.first && second == other.second; }
  bool operator!=(const pair& other) const { return !(*this == other); }
  bool operator<(const pair& other) const {
    return first < other.first || (!(other.first < first) && second < other.second);
  }
  bool operator>(const pair& other) const { return other < *this; }
};
template <class A, class B>
constexpr pair<A, B> make_pair(A a, B b) {
  return pair<A, B>(a, b);
}

template <class V>
pair<V, V> minmax(const V& a, const V& b) {
  return b < a ? pair<V, V>(b, a) : pair<V, V>(a, b);
}
template <class F, class... A>
decltype(auto) invoke(F&& f, A&&... arguments) {
  return f(static_cast<A&&>(arguments)...);
}

template <class V>
struct vector;

template <class... V>
struct tuple {
  template <class Iterator>
  void assign(Iterator) {}
  bool operator==(const tuple&) const { return true; }
  bool operator<(const tuple&) const { return false; }
};
template <class Head, class... Tail>
struct tuple<Head, Tail...> {
  Head head_;
  tuple<Tail...> tail_;
  constexpr tuple() : head_(), tail_() {}
  constexpr tuple(const Head& head, const Tail&... tail) : head_(head), tail_(tail...) {}
  constexpr tuple(const tuple& other) = default;
  template <class First, class... Rest, ow::If<sizeof...(Rest) == sizeof...(Tail)> = 0>
  constexpr tuple(const tuple<First, Rest...>& other) : head_(other.head_), tail_(other.tail_) {}

  tuple& operator=(const tuple& other) { return operator= <Head, Tail...>(other); }
  template <class... Other>
  tuple& operator=(const tuple<Other...>& other) {
    head_ = other.head_;
    tail_ = other.tail_;
    return *this;
  }
  template <class A, class B>
  void operator=(const pair<A, B>& other) {
    head_ = other.first;
    tail_.head_ = other.second;
  }
  // Not in C++: it lets a body take the results of a function that returns a vector of tensors.
  template <class V>
  void operator=(const vector<V>& all) {
    __ow_check(all.size_ == 1 + sizeof...(Tail), "std::tie needs a name, or std::ignore, for each element.");
    assign(all.data_);
  }
  template <class Iterator>
  void assign(Iterator next) {
    head_ = *next;
    tail_.assign(next + 1);
  }
  bool operator==(const tuple& other) const { return head_ == other.head_ && tail_ == other.tail_; }
  bool operator<(const tuple& other) const {
    return head_ < other.head_ || (!(other.head_ < head_) && tail_ < other.tail_);
  }
};
template <class... V>
tuple(V...) -> tuple<V...>;
template <class... V>
constexpr tuple<V...> make_tuple(V... values) {
  return tuple<V...>(values...);
}
template <class... V>
constexpr tuple<V&...> tie(V&... objects) {
  return tuple<V&...>(objects...);
}

struct Ignore {
  template <class V>
  void operator=(const V&) const {}
};
constexpr Ignore ignore{};

template <class V>
struct tuple_size;
template <class... V>
struct tuple_size<tuple<V...>> : integral_constant<size_t, sizeof...(V)> {};
template <class V>
struct tuple_size<const V> : tuple_size<V> {};
template <size_t I, class V>
struct tuple_element;
template <size_t I, class... V>
struct tuple_element<I, tuple<V...>> {
  typedef __type_pack_element<I, V...> type;
};
template <size_t I, class V>
struct tuple_element<I, const V> {
  typedef const typename tuple_element<I, V>::type type;
};

template <size_t I, class V, class = decltype(declval<V>().tail_)>
constexpr auto&& get(V&& all) {
  if constexpr (I == 0)
    return static_cast<V&&>(all).head_;
  else
    return std::get<I - 1>(static_cast<V&&>(all).tail_);
}
template <size_t I, class V, class = decltype(declval<V>().second), class = void>
constexpr auto& get(V&& both) {
  if constexpr (I == 0)
    return both.first;
  else
    return both.second;
}

struct nullopt_t {};
constexpr nullopt_t nullopt{};

// An optional tensor of the signature becomes an empty optional where it is None.
template <class V>
auto has_value(const V& value, int) -> decltype(value.is_given()) {
  return value.is_given();
}
template <class V>
bool has_value(const V&, long) {
  return true;
}

template <class V>
struct optional {
  V value_;
  bool has_value_;
  optional() : value_(), has_value_(false) {}
  optional(nullopt_t) : value_(), has_value_(false) {}
  template <class Other, ow::If<__is_convertible(const Other&, V)> = 0>
  optional(const Other& value) : value_(value), has_value_(std::has_value(value, 0)) {}
  bool has_value() const { return has_value_; }
  explicit operator bool() const { return has_value_; }
  V& value() const {
    __ow_check(has_value_, "an empty optional was read.");
    return const_cast<V&>(value_);
  }
  V& operator*() const { return value(); }
  V* operator->() const { return &value(); }
  template <class Other>
  V value_or(const Other& other) const {
    return has_value_ ? V(value_) : V(other);
  }
};
template <class V>
optional<V> make_optional(const V& value) {
  return optional<V>(value);
}

#define OW_FUNCTOR(name, sign)                                                   \
  template <class V = void>                                                      \
  struct name {                                                                  \
    constexpr auto operator()(const V& a, const V& b) const { return a sign b; } \
  };                                                                             \
  template <>                                                                    \
  struct name<void> {                                                            \
    template <class A, class B>                                                  \
    constexpr auto operator()(const A& a, const B& b) const {                    \
      return a sign b;                                                           \
    }                                                                            \
  };
// clang-format off
OW_FUNCTOR(plus, +) OW_FUNCTOR(minus, -) OW_FUNCTOR(multiplies, *) OW_FUNCTOR(divides, /)
OW_FUNCTOR(less, <) OW_FUNCTOR(greater, >) OW_FUNCTOR(equal_to, ==)
    // clang-format on

    // A literal, or a parameter that is one of some strings. Text that is put together serves only messages.
    struct string {
  const char* text_;
  string() : text_("") {}
  string(const char* text) : text_(text) {}
  const char* c_str() const { return text_; }
  friend bool operator==(const string& a, const string& b) { return __ow_same_text(a.text_, b.text_); }
  friend bool operator!=(const string& a, const string& b) { return !__ow_same_text(a.text_, b.text_); }
  friend string operator+(const string&, const string&) { return string(static_cast<const char*>(nullptr)); }
};
typedef string string_view;
template <class V>
string to_string(const V&) {
  return string(static_cast<const char*>(nullptr));
}

struct exception {
  exception(string = "");
  const char* what() const;
};
struct runtime_error : exception {
  using exception::exception;
};
struct logic_error : exception {
  using exception::exception;
};
struct invalid_argument : exception {
  using exception::exception;
};
struct out_of_range : exception {
  using exception::exception;
};

// A body runs again in each derivative, and in any order, so it prints nothing.
struct ostream {
  template <class V>
  ostream& operator<<(const V&) {
    return *this;
  }
  string str() const { return to_string(0); }
};
typedef ostream stringstream, ostringstream;
extern ostream cout, cerr;
constexpr char endl = '\n';
using ::printf;

}  // namespace std

constexpr int stdout = 1, stderr = 2, EXIT_FAILURE = 1;
template <class... A>
int fprintf(int, const char*, const A&...) {
  return 0;
}
inline void exit(int) { __ow_check(false, "the code called exit."); }
inline void abort() { __ow_check(false, "the code called abort."); }
inline int strcmp(const char* a, const char* b) { return !__ow_same_text(a, b); }
namespace std {
using ::abort, ::exit, ::fprintf;
}
