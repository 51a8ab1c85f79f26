// Loops over bare pointers, as in an extension written by hand. The faults are mostly in how they are called.
#include <math.h>
#include <stdint.h>

template <class Body>
static void typed(int64_t item_size, const void* x, void* out, Body body) {
  if (item_size == 8) return body(static_cast<const double*>(x), static_cast<double*>(out));
  body(static_cast<const float*>(x), static_cast<float*>(out));
}

// out = factor * x^power
extern "C" void monomial(int64_t item_size, const void* in, void* out, int64_t count, int64_t factor, int64_t power) {
  typed(item_size, in, out, [=](auto* x, auto* y) {
    for (int64_t i = 0; i < count; ++i) y[i] = factor * (power == 2 ? x[i] * x[i] : x[i]);
  });
}

extern "C" void strided_copy(int64_t item_size, const void* in, void* out, int64_t rows, int64_t columns,
                             int64_t row_stride, int64_t column_stride, int64_t fixed) {
  typed(item_size, in, out, [=](auto* x, auto* y) {
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t offset = fixed ? r * row_stride : int32_t(r * row_stride);
      for (int64_t c = 0; c < columns; ++c) y[r * columns + c] = x[offset + c * column_stride];
    }
  });
}

// An empty tensor's pointer is null.
extern "C" void minus_first(int64_t item_size, const void* in, void* out, int64_t count, int64_t fixed) {
  if (fixed && !count) return;
  typed(item_size, in, out, [=](auto* x, auto* y) {
    const volatile auto first = x[0];
    for (int64_t i = 0; i < count; ++i) y[i] = x[i] - first;
  });
}

// x = m * 2^e with |m| < 1, by halving, which never gets anywhere with infinity.
extern "C" void mantissa(int64_t item_size, const void* in, void* out, int64_t count, int64_t fixed) {
  typed(item_size, in, out, [=](auto* x, volatile auto* y) {
    for (int64_t i = 0; i < count; ++i) {
      y[i] = x[i];
      while (fabs(y[i]) >= 1 && !(fixed && isinf(y[i]))) y[i] = y[i] / 2;
    }
  });
}
