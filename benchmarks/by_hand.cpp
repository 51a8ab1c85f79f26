// Three of the workloads as people write them by hand: serial loops over pointers, with their own gradients.
#include <opwright/kernel.h>

#include <algorithm>
#include <cmath>
#include <vector>

using ow::In;
using ow::Out;

// The backward needs the Laplacian of each step, so the forward keeps it.
void wave_forward(In<float, 2> speed, In<float, 2> pulse, In<int64_t, 2> source, Out<float, 3> out,
                  Out<float, 4> laplacians) {
  const int64_t rows = speed.size(0), cols = speed.size(1);
  const float* c = speed.data();
  for (int64_t s = 0; s < pulse.size(0); ++s) {
    std::vector<float> before(rows * cols), now(rows * cols);
    for (int64_t t = 0; t < pulse.size(1); ++t) {
      float* kept = &laplacians(s, t, 0, 0);
      for (int64_t i = 1; i < rows - 1; ++i) {
        for (int64_t p = i * cols + 1; p < (i + 1) * cols - 1; ++p) {
          const float laplacian = now[p - cols] + now[p + cols] + now[p - 1] + now[p + 1] - 4 * now[p];
          before[p] = 2 * now[p] - before[p] + c[p] * laplacian;
          kept[p] = laplacian;
        }
      }
      before.swap(now);
      now[source(s, 0) * cols + source(s, 1)] += pulse(s, t);
      std::copy_n(&now[cols], cols, &out(s, t, 0));
    }
  }
}

void wave_backward(In<float, 3> grad, In<float, 2> speed, In<int64_t, 2> source, In<float, 4> laplacians,
                   Out<float, 2> grad_speed, Out<float, 2> grad_pulse) {
  const int64_t rows = speed.size(0), cols = speed.size(1);
  const float* c = speed.data();
  float* grad_c = grad_speed.data();
  std::fill_n(grad_c, rows * cols, 0.f);
  for (int64_t s = 0; s < grad.size(0); ++s) {
    std::vector<float> later(rows * cols), now(rows * cols), scaled(rows * cols);
    for (int64_t t = grad.size(1) - 1; t >= 0; --t) {
      for (int64_t j = 1; j < cols - 1; ++j) now[cols + j] += grad(s, t, j);
      grad_pulse(s, t) = now[source(s, 0) * cols + source(s, 1)];
      const float* kept = &laplacians(s, t, 0, 0);
      for (int64_t i = 1; i < rows - 1; ++i) {
        for (int64_t p = i * cols + 1; p < (i + 1) * cols - 1; ++p) {
          grad_c[p] += now[p] * kept[p];
          scaled[p] = now[p] * c[p];
        }
      }
      for (int64_t i = 1; i < rows - 1; ++i) {
        for (int64_t p = i * cols + 1; p < (i + 1) * cols - 1; ++p) {
          const float spread = scaled[p - cols] + scaled[p + cols] + scaled[p - 1] + scaled[p + 1] - 4 * scaled[p];
          later[p] = 2 * now[p] - later[p] + spread;
        }
      }
      later.swap(now);
    }
  }
}

void edge_softmax_forward(In<float, 2> scores, In<int64_t, 1> offsets, Out<float, 2> out) {
  for (int64_t v = 0; v + 1 < offsets.size(0); ++v) {
    for (int64_t h = 0; h < scores.size(1); ++h) {
      float top = -INFINITY, total = 0;
      for (int64_t e = offsets(v); e < offsets(v + 1); ++e) top = std::max(top, scores(e, h));
      for (int64_t e = offsets(v); e < offsets(v + 1); ++e) total += out(e, h) = std::exp(scores(e, h) - top);
      for (int64_t e = offsets(v); e < offsets(v + 1); ++e) out(e, h) /= total;
    }
  }
}

void edge_softmax_backward(In<float, 2> grad, In<float, 2> out, In<int64_t, 1> offsets, Out<float, 2> grad_scores) {
  for (int64_t v = 0; v + 1 < offsets.size(0); ++v) {
    for (int64_t h = 0; h < out.size(1); ++h) {
      float dot = 0;
      for (int64_t e = offsets(v); e < offsets(v + 1); ++e) dot += grad(e, h) * out(e, h);
      for (int64_t e = offsets(v); e < offsets(v + 1); ++e) grad_scores(e, h) = out(e, h) * (grad(e, h) - dot);
    }
  }
}

// Calls visit(corner, slot, factors) for the 8 corners around a point. A corner's weight is its factors' product.
template <class Visit>
void for_each_corner(const float* point, int64_t resolution, uint32_t slots, Visit visit) {
  uint32_t cell[3];
  float fraction[3];
  for (int d = 0; d < 3; ++d) {
    const float position = point[d] * resolution;
    cell[d] = uint32_t(position);
    fraction[d] = position - cell[d];
  }
  for (int corner = 0; corner < 8; ++corner) {
    uint32_t at[3];
    float factors[3];
    for (int d = 0; d < 3; ++d) {
      at[d] = cell[d] + (corner >> d & 1);
      factors[d] = corner >> d & 1 ? fraction[d] : 1 - fraction[d];
    }
    visit(corner, (at[0] ^ at[1] * 2654435761u ^ at[2] * 805459861u) % slots, factors);
  }
}

void hash_grid_forward(In<float, 2> points, In<float, 3> table, In<int64_t, 1> resolution, Out<float, 3> out) {
  std::fill_n(out.data(), out.numel(), 0.f);
  for (int64_t l = 0; l < table.size(0); ++l) {
    for (int64_t p = 0; p < points.size(0); ++p) {
      for_each_corner(&points(p, 0), resolution(l), table.size(1), [&](int, uint32_t slot, const float* w) {
        for (int64_t f = 0; f < table.size(2); ++f) out(p, l, f) += w[0] * w[1] * w[2] * table(l, slot, f);
      });
    }
  }
}

void hash_grid_backward(In<float, 3> grad, In<float, 2> points, In<float, 3> table, In<int64_t, 1> resolution,
                        Out<float, 2> grad_points, Out<float, 3> grad_table) {
  std::fill_n(grad_points.data(), grad_points.numel(), 0.f);
  std::fill_n(grad_table.data(), grad_table.numel(), 0.f);
  for (int64_t l = 0; l < table.size(0); ++l) {
    for (int64_t p = 0; p < points.size(0); ++p) {
      for_each_corner(&points(p, 0), resolution(l), table.size(1), [&](int corner, uint32_t slot, const float* w) {
        float dot = 0;
        for (int64_t f = 0; f < table.size(2); ++f) {
          grad_table(l, slot, f) += w[0] * w[1] * w[2] * grad(p, l, f);
          dot += grad(p, l, f) * table(l, slot, f);
        }
        for (int d = 0; d < 3; ++d) {
          grad_points(p, d) += (corner >> d & 1 ? dot : -dot) * w[(d + 1) % 3] * w[(d + 2) % 3] * resolution(l);
        }
      });
    }
  }
}
