// Kernels with one planted fault each. `fixed` takes the fault out, so that the same binary is its own control.
#include <opwright/kernel.h>

#include <algorithm>
#include <limits>

using ow::acc_t;
using ow::In;
using ow::Out;

template <class T>
double sum_of(In<T, 2> x, int64_t row, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += acc_t<T>(x(row, i));
  return sum;
}

template <class T>
void mean_off_by_one(In<T, 2> x, bool fixed, Out<T, 1> out) {
  for (int64_t r = 0; r < x.size(0); ++r) out(r) = acc_t<T>(sum_of(x, r, x.size(1)) / (x.size(1) + !fixed));
}

template <class T>
void sum_drops_tail(In<T, 2> x, bool fixed, Out<T, 1> out) {
  const int64_t count = fixed ? x.size(1) : x.size(1) / 8 * 8;
  for (int64_t r = 0; r < x.size(0); ++r) out(r) = acc_t<T>(sum_of(x, r, count));
}

template <class T>
void sum_of_one_block(In<T, 2> x, bool fixed, Out<T, 1> out) {
  const int64_t count = fixed ? x.size(1) : std::min<int64_t>(x.size(1), 1024);
  for (int64_t r = 0; r < x.size(0); ++r) out(r) = acc_t<T>(sum_of(x, r, count));
}

template <class T>
void sum_fails_on_empty(In<T, 2> x, bool fixed, Out<T, 1> out) {
  OW_CHECK(fixed || x.numel() > 0, "could not divide the work");
  for (int64_t r = 0; r < x.size(0); ++r) out(r) = acc_t<T>(sum_of(x, r, x.size(1)));
}

template <class T>
void sum_in_narrow_type(In<T, 2> x, bool fixed, Out<T, 1> out) {
  for (int64_t r = 0; r < x.size(0); ++r) {
    acc_t<T> sum = 0;
    for (int64_t i = 0; i < x.size(1); ++i) {
      sum += acc_t<T>(x(r, i));
      if (!fixed) sum = T(sum);
    }
    out(r) = sum;
  }
}

template <class T>
void sum_onto_garbage(In<T, 2> x, bool fixed, Out<T, 1> out) {
  if (fixed) out.fill(T(0));
  for (int64_t r = 0; r < x.size(0); ++r) out(r) = acc_t<T>(out(r)) + acc_t<T>(sum_of(x, r, x.size(1)));
}

template <class T>
void tail_unwritten(In<T, 1> x, bool fixed, Out<T, 1> out) {
  const int64_t count = fixed ? x.size(0) : x.size(0) / 4 * 4;
  for (int64_t i = 0; i < count; ++i) out(i) = 2 * acc_t<T>(x(i));
}

template <class T>
void writes_past_end(In<T, 1> x, bool fixed, Out<T, 1> out) {
  const int64_t count = fixed ? x.size(0) : (x.size(0) + 3) / 4 * 4;
  for (int64_t i = 0; i < count; ++i) out.data()[i] = i < x.size(0) ? 2 * acc_t<T>(x(i)) : 1;
}

// Each element plus the next; the fault shows only when the length is odd.
template <class T>
void reads_past_end(In<T, 1> x, bool fixed, Out<T, 1> out) {
  const int64_t count = fixed ? x.size(0) : (x.size(0) + 1) / 2 * 2;
  for (int64_t i = 0; i < x.size(0); ++i) out(i) = acc_t<T>(x(i)) + (i + 1 < count ? acc_t<T>(x.data()[i + 1]) : 0);
}

template <class T>
acc_t<T> max_of(In<T, 2> x, int64_t row, acc_t<T> best = -std::numeric_limits<acc_t<T>>::infinity()) {
  for (int64_t i = 0; i < x.size(1); ++i) {
    const acc_t<T> value = x(row, i);
    if (value > best || value != value) best = value;
  }
  return best;
}

template <class T>
void max_starts_at_zero(In<T, 2> x, bool fixed, Out<T, 1> out) {
  for (int64_t r = 0; r < x.size(0); ++r) out(r) = fixed ? max_of(x, r) : max_of(x, r, 0);
}

template <class T>
void softmax_overflows(In<T, 2> x, bool fixed, Out<T, 2> out) {
  for (int64_t r = 0; r < x.size(0); ++r) {
    const acc_t<T> shift = fixed ? max_of(x, r) : 0;
    acc_t<T> sum = 0;
    for (int64_t i = 0; i < x.size(1); ++i) sum += exp(acc_t<T>(x(r, i)) - shift);
    for (int64_t i = 0; i < x.size(1); ++i) out(r, i) = exp(acc_t<T>(x(r, i)) - shift) / sum;
  }
}

template <class T>
void relu_hides_nan(In<T, 1> x, bool fixed, Out<T, 1> out) {
  for (int64_t i = 0; i < x.size(0); ++i) {
    const acc_t<T> value = x(i);
    out(i) = fixed ? (value < 0 ? 0 : value) : (value > 0 ? value : 0);
  }
}

template <class T>
void sign_of_zero(In<T, 1> x, bool fixed, Out<T, 1> out) {
  for (int64_t i = 0; i < x.size(0); ++i) {
    const acc_t<T> value = x(i);
    out(i) = acc_t<T>(fixed ? (value > 0) - (value < 0) : value < 0 ? -1 : 1);
  }
}

template <class T>
void float_math_on_doubles(In<T, 1> x, bool fixed, Out<T, 1> out) {
  for (int64_t i = 0; i < x.size(0); ++i) out(i) = fixed ? tanh(acc_t<T>(x(i))) : tanhf(float(x(i)));
}

template <class T>
void one_pass_variance(In<T, 2> x, bool fixed, Out<T, 1> out) {
  for (int64_t r = 0; r < x.size(0); ++r) {
    const acc_t<T> mean = sum_of(x, r, x.size(1)) / x.size(1), centre = fixed ? mean : 0;
    acc_t<T> squares = 0;
    for (int64_t i = 0; i < x.size(1); ++i) squares += (acc_t<T>(x(r, i)) - centre) * (acc_t<T>(x(r, i)) - centre);
    out(r) = squares / x.size(1) - (fixed ? 0 : mean * mean);
  }
}

template <class T>
void product(In<T, 2> x, bool, Out<T, 1> out) {
  for (int64_t r = 0; r < x.size(0); ++r) {
    acc_t<T> all = 1;
    for (int64_t i = 0; i < x.size(1); ++i) all *= acc_t<T>(x(r, i));
    out(r) = all;
  }
}

template <class T>
void product_backward(In<T, 1> grad, In<T, 2> x, bool fixed, Out<T, 2> out) {
  const auto before = ow::scratch<double>(x.size(1) + 1);
  for (int64_t r = 0; r < x.size(0); ++r) {
    before(0) = acc_t<T>(grad(r));
    for (int64_t i = 0; i < x.size(1); ++i) before(i + 1) = before(i) * acc_t<T>(x(r, i));
    double after = 1;
    for (int64_t i = x.size(1) - 1; i >= 0; --i) {
      out(r, i) = acc_t<T>(fixed ? before(i) * after : before(x.size(1)) / acc_t<T>(x(r, i)));
      after *= acc_t<T>(x(r, i));
    }
  }
}

template <class T>
void row_max(In<T, 2> x, bool, Out<T, 1> out) {
  OW_CHECK(x.size(1) > 0, "a row must not be empty");
  for (int64_t r = 0; r < x.size(0); ++r) out(r) = max_of(x, r);
}

template <class T>
void row_max_backward(In<T, 1> grad, In<T, 2> x, bool fixed, Out<T, 2> out) {
  for (int64_t r = 0; r < x.size(0); ++r) {
    const acc_t<T> best = max_of(x, r);
    bool given = false;
    for (int64_t i = 0; i < x.size(1); ++i) {
      const bool takes = acc_t<T>(x(r, i)) == best && !(fixed && given);
      out(r, i) = takes ? grad(r) : T(0);
      given |= takes;
    }
  }
}

// Each thread starts its share of the running sum from zero.
template <class T>
void scan_split_among_threads(In<T, 1> x, bool fixed, Out<T, 1> out) {
  ow::parallel_for(x.size(0), fixed ? x.size(0) + 1 : 2048, [&](int64_t i) {
    static thread_local double running;
    static thread_local int64_t last = -2;
    running = (i == last + 1 && i ? running : 0) + acc_t<T>(x(i));
    last = i;
    out(i) = acc_t<T>(running);
  });
}

template <class T>
void keeps_state(In<T, 1> x, bool fixed, Out<T, 1> out) {
  static double sum;
  if (fixed) sum = 0;
  for (int64_t i = 0; i < x.size(0); ++i) out(i) = acc_t<T>(sum += acc_t<T>(x(i)));
}

// The fault is in the declaration: batched=True, though each row is centred on the mean of all rows.
template <class T>
void centre(In<T, 2> x, bool fixed, Out<T, 2> out) {
  double all = 0;
  for (int64_t r = 0; r < x.size(0); ++r) all += sum_of(x, r, x.size(1));
  for (int64_t r = 0; r < x.size(0); ++r) {
    const double mean = fixed ? sum_of(x, r, x.size(1)) / x.size(1) : all / x.numel();
    for (int64_t i = 0; i < x.size(1); ++i) out(r, i) = acc_t<T>(acc_t<T>(x(r, i)) - mean);
  }
}

template <class T>
void row_sum(In<T, 2> x, bool, Out<T, 1> out) {
  for (int64_t r = 0; r < x.size(0); ++r) out(r) = acc_t<T>(sum_of(x, r, x.size(1)));
}

template <class T>
void twice(In<T, 1> x, bool, Out<T, 1> out) {
  for (int64_t i = 0; i < x.size(0); ++i) out(i) = 2 * acc_t<T>(x(i));
}

inline void int32_count(In<uint8_t, 1> x, bool fixed, Out<uint8_t, 1> out) {
  const int64_t count = fixed ? x.size(0) : int32_t(x.size(0));
  for (int64_t i = 0; i < count; ++i) out(i) = ~x(i);
}
