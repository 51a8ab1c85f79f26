#include <opwright/kernel.h>

#include <pthread.h>

#include <stdexcept>
#include <string>

using ow::In;
using ow::Out;

template <class T>
void view_facts(In<T, 3> x, Out<int64_t, 1> out) {
  const int64_t facts[] = {x.size(0), x.size(1), x.size(-1), x.numel(), int64_t(x.data())};
  for (int i = 0; i < 5; ++i) out(i) = facts[i];
}

void every_parameter(In<float, 0> x, In<float, 1> bias, double real, int64_t integer, bool flag,
                     std::array<int64_t, 2> pair, std::string_view word, int64_t level, Out<double, 1> out) {
  const double values[] = {x(),
                           bias ? bias(0) : -1,
                           real,
                           double(integer),
                           double(flag),
                           double(pair[0]),
                           double(pair[1]),
                           double(word.size()),
                           double(level)};
  for (int i = 0; i < 9; ++i) out(i) = values[i];
}

template <class T>
void total(In<T, 1> x, Out<T, 0> out) {
  out.fill(T(0));
  ow::parallel_for(x.size(0), [&](int64_t i) { ow::atomic_add(out.data(), x(i)); });
}

void shaped(In<float, 2>, In<float, 1>, int64_t, std::array<int64_t, 2>, Out<float, 3> out) { out.fill(1); }

void positives(In<float, 2> x, int64_t mode, Out<float, 2> values, Out<int64_t, 1> columns) {
  int64_t count = 0;
  for (int64_t j = 0; j < x.size(1); ++j) {
    if (x(0, j) <= 0) continue;
    for (int64_t i = 0; i < x.size(0); ++i) values(i, count) = x(i, j);
    columns(count++) = j;
  }
  if (mode != 1) values.truncate(mode == 2 ? x.size(1) + 1 : count);
  if (mode == 3) columns.truncate(0);
}

void fails(In<float, 1> x, int64_t how, Out<float, 1>) {
  ow::parallel_for(x.size(0), [&](int64_t i) {
    if (i + 1 < x.size(0)) return;
    OW_CHECK(how != 0, "checked " + std::to_string(i));
    if (how == 1) throw std::out_of_range("out of range");
    if (how == 2) throw std::invalid_argument("caf\xe9");
    if (how == 3) throw 3;
    ow::scratch<float>(how == 4 ? -1 : int64_t(1) << 50, 4);
  });
}

void thread_ids(In<float, 1> x, Out<int64_t, 1> out) {
  ow::parallel_for(x.size(0), [&](int64_t i) { out(i) = pthread_self(); });
}

template <class T>
void add_to(Out<T, 1> a, In<T, 1> b) {
  for (int64_t i = 0; i < a.size(0); ++i) a(i) += b(i);
}

template <class T>
void product(In<T, 1> a, In<T, 1> b, Out<T, 1> out) {
  for (int64_t i = 0; i < a.size(0); ++i) out(i) = a(i) * b(i);
}

void element(In<float, 2> x, int64_t column, Out<float, 0> out) { out() = x(0, column); }
