// Each case is a function of two real numbers and an integer, which must give what the C++ compiler gives.
// They are read with `real` as float and run in float64, and compiled with `real` as double.
#include <algorithm>
#include <array>
#include <cassert>
#include <climits>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <queue>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#define CASE(name) inline real case_##name(real a, real b, int64_t k)

// Deduction, lookup and overloads.
template <class U>
auto relu(U x) -> U {
  if (x < 0) return 0;
  return x;
}
CASE(trailing_return) { return relu(a) + relu(b); }
template <bool Off, class U>
auto unless(U x) {
  if constexpr (Off)
    return 0;
  else
    return x * x;
}
CASE(discarded_branch) { return unless<false>(a) + unless<true>(b); }
namespace hard {
template <class U>
U sigmoid(U x) {
  return x / 6 + 0.5;
}
}  // namespace hard
CASE(using_declaration) {
  using hard::sigmoid;
  return sigmoid(a);
}
namespace outer {
inline namespace v2 {
inline real rsqrt(real x) { return 3 * x; }
}  // namespace v2
inline real twice(real x) { return rsqrt(2) * x; }
}  // namespace outer
CASE(inline_namespace) { return outer::rsqrt(a) + outer::twice(b); }
template <class U>
int which(U) {
  return 1;
}
inline int which(long) { return 2; }
inline int which(double) { return 3; }
CASE(overloads) { return a * (which(1) + 10 * which(k) + 100 * which(0.5) + 1000 * which(2u)); }
template <class... U>
auto total(U... x) {
  return (x + ... + 0);
}
template <int N>
struct Factorial {
  static constexpr int value = N * Factorial<N - 1>::value;
};
template <>
struct Factorial<0> {
  static constexpr int value = 1;
};
CASE(packs) { return total(a, b, 2) * Factorial<5>::value; }
inline real power(real x, int n) { return n == 0 ? 1 : x * power(x, n - 1); }
CASE(recursion) { return power(a, 3); }
inline real scaled(real x, real by = 2.5, int shift = 1 + 2) { return x * by + shift; }
CASE(default_arguments) { return scaled(a) * scaled(b, a); }
CASE(not_templates) {
  int64_t i = k, n = 6, m = 1;
  return (i < n >> 1 && m > 0) ? (a * (b)) - a : b;
}

// Integers.
CASE(unsigned_product) {
  uint32_t h = 4000000000u + k, p = 2654435761u;
  return a * ((h * p) >> 20) + (~h >> 28);
}
CASE(unsigned_difference) {
  size_t j = k & 1;
  return j - 1 < 5 ? a : b;
}
CASE(narrowing) {
  int64_t big = (int64_t(1) << 32) + k;
  return a * int32_t(big) + int8_t(k * 100) + uint8_t(-k) + short(k << 14);
}
CASE(wide_unsigned) {
  uint64_t h = k * 0x9E3779B97F4A7C15ull;
  h ^= h >> 31;
  return a * (h % 1000) + h / (1ull << 60) + (h > 1ull << 63);
}
CASE(mixed_signs) {
  int i = k;
  unsigned u = 3;
  return a * (i < u) + (i / u) % 100 + (i % 3) + (i >> 1);
}
CASE(compound) {
  uint8_t c = 250;
  c += k;
  c *= 3;
  int i = 7;
  i *= 1.5;
  i -= a > 0;
  unsigned u = 1;
  u -= 2;
  u /= 1000000;
  return a * c + i + u;
}
CASE(narrow_increments) {
  short s = 32766 + (k > 0);
  int8_t c = 100;
  ++s, c <<= 1;
  return a * s + c;
}
CASE(single_precision) {
  float f = 0.7f;
  return a * int(f * 10) + int(0.1f * k * 10);
}
CASE(bools) {
  bool p = k, q = a > 0;
  p += q;
  return a * (p + q + (p ^ q) + !k + ~k);
}
enum Colour : uint8_t { RED = 1, GREEN = 4, BLUE };
CASE(enums) {
  Colour c = k > 0 ? BLUE : RED;
  return a * c + (c | GREEN) + sizeof(Colour) + 'a';
}

// Control.
CASE(largest_limit) {
  real sum = 0;
  const int64_t limit = INT64_MAX - (k > 99);
  for (int64_t j = 0; j <= limit; ++j) {
    sum += a;
    if (j >= k) break;
  }
  return sum;
}
CASE(switches) {
  real y = a;
  switch (k) {
    case 0:
      y += 1;
    case 1:
      y *= b;
      break;
    default:
      y -= b;
    case -2: {
      if (a > 0) break;
      y *= y;
    }
  }
  return y;
}
CASE(switch_in_loop) {
  real y = a;
  for (int j = 0; j < 9; ++j) {
    switch ((j + k) % 3) {
      case 0:
        continue;
      case 1:
        if (j > 5) return y;
        break;
    }
    y = y * b + 1;
  }
  return -y;
}
CASE(counting_down) {
  real y = 0;
  for (unsigned j = k & 7; j-- > 0;) y = y * a + j;
  for (size_t j = 3; j < 4; --j) y += b;
  return y;
}
CASE(changed_counter) {
  real y = 0;
  int n = 8;
  for (int j = 0; j < n; ++j) {
    y += a * j;
    if (j == k) ++j, --n;
  }
  return y;
}
CASE(initialisers) {
  if (real c = a * b; c > 0) return c;
  if (int n = k) return n * a;
  int m = 3;
  while (int left = m--) b *= left;
  return b;
}
CASE(short_circuits) {
  int n = 0;
  bool r = (k > 0 && ++n) || (a > 0 && (n += 2));
  assert(n < 9);
  return a * n + r;
}

// References and pointers.
CASE(chosen_reference) {
  const real& r = k > 0 ? a : b;
  a *= 10;
  return r;
}
CASE(assigned_choice) {
  (k > 0 ? a : b) *= a;
  return a + 2 * b;
}
inline void rotate(real* p, real* q) {
  real kept = *p;
  *p = -*q;
  *q = kept;
}
CASE(aliases) {
  rotate(&a, k > 0 ? &b : &a);
  return a + 2 * b;
}
CASE(walking) {
  real v[5] = {a, b, a * b}, *p = v, *end = v + 5, sum = 0;
  while (p != end) sum = sum * a + *p++;
  return sum + (p - v) + p[-4];
}
CASE(swapped_buffers) {
  real u[2] = {a, b}, v[2] = {}, *p = u, *q = v;
  for (int t = 0; t < k; ++t) {
    q[0] = p[1] * a;
    q[1] = p[0] + 1;
    std::swap(p, q);
  }
  return p[0] + 2 * u[1];
}
CASE(null) {
  real* p = nullptr;
  if (k > 1) p = &a;
  return p ? *p * b : b;
}
CASE(table_of_pointers) {
  real* all[] = {&a, &b};
  real** at = all + (k & 1);
  **at += 1;
  return a * b;
}
inline real trace(const real m[2][2], real (&row)[2], real w[]) {
  w += 1;
  return m[0][0] + m[1][1] * row[1] + *w;
}
CASE(array_parameters) {
  real m[2][2] = {{a, b}, {b, a * a}};
  return trace(m, m[k & 1], m[0]);
}
inline real halve(real x) { return x / 2; }
inline real square(real x) { return x * x; }
inline real through(real f(real), real x) { return f(x); }
CASE(function_pointers) {
  real (*f)(real) = k > 0 ? halve : &square;
  return f(a) + through(square, b);
}
CASE(heap) {
  real* p = new real[(k & 3) + 2]();
  p[1] = a;
  auto q = std::make_unique<real[]>(2);
  q[0] = b;
  real y = p[0] + p[1] * q[0];
  delete[] p;
  return y;
}
CASE(bytes) {
  real u[3] = {a, b, 1}, v[3];
  std::memcpy(v, u, sizeof u);
  std::memset(u, 0, 2 * sizeof(real));
  int n[2];
  memset(n, -1, sizeof n);
  return v[0] * v[1] + u[1] + u[2] + n[1];
}

// Classes.
struct Point {
  real x = 1, y = x + 1;
  Point() = default;
  Point(real x, real y) : x(x), y(y) {}
  explicit Point(real both) : Point(both, both) { y *= 2; }
  Point operator+(const Point& o) const { return {x + o.x, y + o.y}; }
  Point& operator*=(real s) {
    x *= s;
    this->y *= s;
    return *this;
  }
  real& operator[](int i) { return i ? y : x; }
  explicit operator real() const { return x * y; }
  static Point unit() { return Point(1, 0); }
};
CASE(structs) {
  Point p, q(a), r{a, b};
  (p *= b) *= 2;
  r[k & 1] += 1;
  Point s = k > 0 ? p + q : r + Point::unit();
  return real(s);
}
CASE(arrays_of_structs) {
  Point all[3];
  all[(k + 9) % 3] = Point(a, b);
  std::swap(all[0], all[2]);
  real y = 0;
  for (const auto& [u, v] : all) y = y * 2 + u * v;
  return y;
}
struct Tagged {
  int tag;
  real values[2];
  Point at;
};
CASE(aggregates) {
  Tagged t = {int(k), {a}, {b, a}}, u{}, v = t;
  v.values[1] = 5;
  u = v;
  u.at.x *= 2;
  return u.tag * u.values[0] + t.values[1] + u.values[1] * u.at.x;
}
struct Base {
  real w = 2;
  real weigh(real x) const { return w * x; }
};
struct Derived : Base {
  real s;
  Derived(real s) : s(s) { w += s; }
  real both() const { return weigh(s); }
};
CASE(inheritance) {
  Derived d(a);
  const Base& base = d;
  Base sliced = d;
  d.w = b;
  return d.both() + base.weigh(2) + sliced.w;
}
struct Counted {
  real v;
  int copies = 0;
  Counted(real v) : v(v) {}
  Counted(const Counted& o) : v(o.v), copies(o.copies + 1) {}
  Counted& operator=(const Counted& o) {
    v = 2 * o.v;
    return *this;
  }
};
struct Holder {
  Counted c;
  union {
    real x, red;
  };
};
inline int copies_of(Counted c) { return c.copies; }
CASE(copies) {
  Counted c = a, d = c;
  Holder h{c, {b}}, g{b, {a}};
  g = h;
  return copies_of(d) * g.c.v + g.red * g.c.copies;
}
template <class U, int N>
struct Small {
  U v[N];
  template <class W>
  Small& operator=(const Small<W, N>& o) {
    v[0] = -1;
    return *this;
  }
  U sum() const {
    U s = 0;
    for (U e : v) s += e;
    return s;
  }
};
CASE(templates_of_classes) {
  Small<real, 3> s{{a, b, 1}}, t{};
  t = s;
  t.v[k & 1] *= b;
  return t.sum();
}
CASE(lambdas) {
  real sum = 0;
  auto add = [&sum, b](auto x) { sum += x * b; };
  auto count = [n = k]() mutable { return ++n; };
  b = 9;
  add(a);
  add(count());
  add(count());
  return [=] { return sum * b; }();
}
struct Scaler {
  real by;
  real of(real x) const {
    return [&](real y) { return [this, y] { return by * y; }(); }(x);
  }
};
CASE(captured_this) { return Scaler{a}.of(b); }

// The library.
CASE(vectors) {
  std::vector<real> v((k & 3) + 2, a), w;
  w = v;
  v.back() = b;
  w.resize(7);
  w.push_back(b);
  return v.front() * v[v.size() - 1] + w[6] + w.at(7) * w[1] + w.size();
}
CASE(reserved) {
  std::vector<real> v;
  v.reserve(9);
  for (int j = 0; j < 9; ++j)
    if ((j + k) % 2) v.push_back(a * j);
  return std::accumulate(v.begin(), v.end(), b);
}
CASE(vectors_of_structs) {
  std::vector<Point> v((k & 1) + 2);
  v[1].x = a;
  for (auto& p : v) p *= b;
  return v[0].y + v[1].x;
}
CASE(tables) {
  std::vector<std::vector<real>> t(3, std::vector<real>(2, b));
  t[k & 1][1] = a;
  auto row = t[1];
  t[1][1] = 0;
  t[2] = t[0];
  return row[1] * t[2][1];
}
CASE(arrays) {
  std::array<real, 3> u{a, b}, v = u;
  v.fill(b);
  auto [p, q, r] = u;
  u[0] = 0;
  return p * q + r + std::get<1>(v) + u.size();
}
inline std::tuple<real, int, real> three(real x) { return {x, 2, x * x}; }
CASE(tuples) {
  auto [p, n, q] = three(a);
  real r;
  std::tie(r, std::ignore, a) = three(b);
  auto both = std::make_pair(p, n);
  auto& [u, m] = both;
  u *= q;
  return both.first * m + r * a + std::get<2>(three(2));
}
CASE(optionals) {
  std::optional<real> o;
  if (k > 0) o = a;
  return o.value_or(b) * (o ? *o : 2);
}
CASE(sorting) {
  real v[] = {a, b, 0.25, a * b};
  std::sort(v, v + 4, std::greater<real>());
  std::reverse(v, v + 4);
  return v[0] + 2 * v[2] + (std::lower_bound(v, v + 4, 0.125) - v);
}
CASE(algorithms) {
  real v[4], w[4];
  std::iota(v, v + 4, a);
  std::partial_sum(v, v + 4, w);
  std::fill_n(v, 2, b);
  return *std::min_element(w, w + 4) * std::inner_product(v, v + 4, w, real(0)) +
         std::count_if(v, v + 4, [](real x) { return x > 0; });
}
CASE(extremes) {
  constexpr int most = std::max(3, 4);
  real v[most] = {};
  return std::max<real>(a, 0) + std::min({a, b, v[3]}) + std::clamp<real>(b, -0.5, 0.5) + std::max(k, int64_t(1)) +
         std::numeric_limits<short>::max();
}
CASE(reference_to_the_larger) {
  const real &most = std::max(a, b), &within = std::clamp(b, a, a + real(0.5));
  a *= 3;
  return most + 2 * within;
}
CASE(moved) {
  std::vector<real> v{a, b};
  real* p = v.data();
  auto w = std::move(v);
  *p *= b;
  return w[0] + v.size();
}
CASE(complex) {
  std::complex<real> z(a, b), w = std::exp(z) / (z * z + real(2));
  w -= std::conj(z);
  return std::abs(w) + w.imag();
}
CASE(constructed_elements) {
  std::vector<Counted> v(2, Counted(a));
  v.push_back(Counted(b));
  return v[1].v * v[2].v;
}
CASE(traits) {
  using U = std::conditional_t<std::is_floating_point_v<decltype(a * k)>, real, int>;
  static_assert(std::is_same<U, real>::value);
  return U(a) / 2;
}

// Vectors that grow, tables, and arrays of pointers.
CASE(pushed_in_loops) {
  std::vector<real> v;
  for (int i = 0; i < k + 5; ++i)
    for (int j = 0; j < 3; ++j)
      if ((i + j) % 2) v.push_back(a * i + b * j);
  real s = v.size();
  for (size_t i = 0; i < v.size(); ++i) s += v[i] * i;
  return s;
}
CASE(pushed_in_a_triangle) {
  std::vector<real> v{b};
  for (int i = 0; i < k + 3; ++i)
    for (int j = 0; j < std::min(i, 2); ++j) {
      v.push_back(a * i + v.back() * j / 8);
      v.push_back(b);
    }
  for (int i = 0; i < k; ++i) v.push_back(v[i]);
  return std::accumulate(v.begin(), v.end(), real(0));
}
CASE(queue) {
  std::priority_queue<std::tuple<real, int>> q;
  for (int i = 0; i < k + 6; ++i) {
    real d = std::sin(a * i + b);
    if (q.size() < 3 || d < std::get<0>(q.top())) {
      q.emplace(d, i);
      if (q.size() > 3) q.pop();
    }
  }
  real s = 0;
  while (!q.empty()) {
    auto t = q.top();
    s = 2 * s + std::get<0>(t) * std::get<1>(t);
    q.pop();
  }
  return s;
}
CASE(inserted) {
  std::vector<real> v{a, b};
  v.insert(v.begin(), 3);
  v.erase(v.begin() + 1);
  v.insert(v.end(), {a, a});
  return v[0] + 2 * v[1] + v[3];
}
CASE(swapped_with_a_younger_vector) {
  std::vector<real> v(k + 3, b);
  for (int t = 0; t < k + 2; ++t) {
    std::vector<real> w(v.size(), a);
    w[0] += v[0];
    std::swap(v, w);
    v[0] += w[0];
  }
  return v[0];
}
CASE(rows_in_a_range) {
  std::vector<std::vector<real>> m(k + 3, std::vector<real>(2, a));
  real s = 0;
  for (auto& r : m)
    for (real x : r) s += x * b;
  return s;
}
CASE(resized_table) {
  std::vector<std::vector<real>> m;
  m.resize(k + 3, std::vector<real>(2, a));
  m.back()[1] = b;
  return m.at(0).at(0) * m[k + 2][1];
}
CASE(listed_table) {
  std::vector<std::vector<real>> m{{a, b}, {b, 2}};
  return m[k & 1][0] * m[1][1];
}
CASE(copied_table) {
  std::vector<std::vector<real>> m(k + 3, std::vector<real>(2, a));
  auto n = m;
  n[0][0] = b;
  for (int t = 0; t < k; ++t) {
    m = n;
    n[0][1] += m[0][0];
  }
  auto row = m[0];
  row[0] = 7;
  return m[0][0] * n[0][1];
}
CASE(table_of_three_axes) {
  std::vector<std::vector<std::vector<real>>> m(2, std::vector<std::vector<real>>(k + 3, std::vector<real>(2, a)));
  m[1][0][1] = b;
  return m[1][0][1] * m[0][0][1];
}
CASE(vector_of_pointers) {
  real d[16];
  for (int i = 0; i < 16; ++i) d[i] = a * i + b;
  std::vector<real*> p(k + 3);
  for (int i = 0; i < k + 3; ++i) p[i] = d + 2 * i;
  real s = 0;
  for (auto q : p) s += q[0] * q[1];
  return s;
}
CASE(stacked_arrays) {
  std::vector<real> u(70 + k, a), v(70 + k, b), w(70 + k, 2);
  real *p = u.data(), *q = v.data() + 1, *r = w.data();
  for (int t = 0; t < k + 4; ++t) {
    p[t] += q[t] * r[1];
    if (t % 3)
      std::swap(p, q);
    else
      std::swap(q, r);
    u[1] *= b;
  }
  return u[1] + v[2] + 3 * w[2] + p[1] + u[0];
}
CASE(alignment) {
  real v[4] = {a, b};
  return (reinterpret_cast<uintptr_t>(v + 1) % sizeof(real) == 0) ? v[0] : v[1];
}
CASE(backwards) {
  std::vector<real> v{a, b, 3};
  real s = 0;
  for (auto it = v.rbegin(); it != v.rend(); ++it) s = s * 2 + *it;
  return s;
}
CASE(statement_expression) {
  return ({
    real t = a * b;
    t + 1;
  });
}
CASE(more_algorithms) {
  real v[] = {a, b, real(k)}, w[3];
  std::adjacent_difference(v, v + 3, w), std::rotate(w, w + 1, w + 3);
  std::inclusive_scan(w, w + 3, w), std::exclusive_scan(w, w + 3, v, real(1));
  const auto [least, most] = std::minmax_element(v, v + 3);
  const real squares = std::transform_reduce(w, w + 3, real(0), std::plus<>(), [](real x) { return x * x; });
  const auto kept = std::remove_if(w, w + 3, [](real x) { return x < 0.125; }) - w;
  return *least + 2 * *most + squares * kept + std::gcd(k, 6L) + __builtin_ctz(unsigned(k) | 64) + __builtin_fabs(b);
}
