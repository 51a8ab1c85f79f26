// Operators of examples/loops.py as extensions have them: host functions and kernels, with flat indices.
#include <torch/extension.h>

#define KERNEL_LOOP(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)

static int blocks(int64_t total) { return std::min<int64_t>((total + 255) / 256, 4096); }

__global__ void recurrence_kernel(const float* a, const float* b, int total, int time, int width, float* out) {
  KERNEL_LOOP(index, total) {
    int at = index / width * time * width + index % width;
    float h = 0;
    for (int t = 0; t < time; ++t, at += width) out[at] = h = a[at] * h + b[at];
  }
}

at::Tensor recurrence(at::Tensor a, at::Tensor b) {
  auto out = at::empty_like(a);
  const int total = a.size(0) * a.size(2);
  recurrence_kernel<<<blocks(total), 256>>>(a.data_ptr<float>(), b.data_ptr<float>(), total, a.size(1), a.size(2),
                                            out.data_ptr<float>());
  return out;
}

__global__ void selective_scan_kernel(const float* x, const float* dt, const float* A, const float* B, const float* C,
                                      int time, int width, float* out) {
  const int n = blockIdx.y, c = blockIdx.x * blockDim.x + threadIdx.x;
  if (c >= width) return;
  float h[16] = {};
  for (int t = 0; t < time; ++t) {
    const int row = n * time + t;
    float step = dt[row * width + c], y = 0;
    for (int s = 0; s < 16; ++s) {
      h[s] = expf(step * A[c * 16 + s]) * h[s] + step * x[row * width + c] * B[row * 16 + s];
      y += C[row * 16 + s] * h[s];
    }
    out[row * width + c] = y;
  }
}

at::Tensor selective_scan(at::Tensor x, at::Tensor dt, at::Tensor A, at::Tensor B, at::Tensor C) {
  auto out = at::empty_like(x);
  selective_scan_kernel<<<dim3((x.size(2) + 63) / 64, x.size(0)), 64>>>(
      x.data_ptr<float>(), dt.data_ptr<float>(), A.data_ptr<float>(), B.data_ptr<float>(), C.data_ptr<float>(),
      x.size(1), x.size(2), out.data_ptr<float>());
  return out;
}

at::Tensor rms_norm(at::Tensor input, at::Tensor weight, float eps) {
  auto result = at::empty_like(input);
  const int64_t rows = input.size(0), width = input.size(1);
  const float *x = input.data_ptr<float>(), *w = weight.data_ptr<float>();
  float* out = result.data_ptr<float>();
  for (int64_t i = 0; i < rows; ++i, x += width, out += width) {
    const float scale = 1 / std::sqrt(std::inner_product(x, x + width, x, 0.f) / width + eps);
    for (int64_t j = 0; j < width; ++j) out[j] = x[j] * scale * w[j];
  }
  return result;
}

at::Tensor cross_entropy(at::Tensor logits, at::Tensor target) {
  auto out = at::empty({logits.size(0)}, logits.options());
  const int width = logits.size(1);
  at::parallel_for(0, logits.size(0), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* row = logits.data_ptr<float>() + i * width;
      float top = -INFINITY, total = 0;
      for (int j = 0; j < width; ++j) top = std::max(top, row[j]);
      for (int j = 0; j < width; ++j) total += std::exp(row[j] - top);
      out.data_ptr<float>()[i] = std::log(total) + top - row[target.data_ptr<int64_t>()[i]];
    }
  });
  return out;
}

at::Tensor scatter_add(at::Tensor x, at::Tensor index, int size) {
  auto out = at::zeros({size, x.size(1)}, x.options());
  const int width = x.size(1);
  for (int i = 0; i < x.size(0); ++i) {
    float* row = out.data_ptr<float>() + index.data_ptr<int64_t>()[i] * width;
    for (int c = 0; c < width; ++c) row[c] += x.data_ptr<float>()[i * width + c];
  }
  return out;
}

__global__ void causal_conv_kernel(int total, const float* x, const float* weight, const float* bias, int channels,
                                   int time, int taps, float* out) {
  KERNEL_LOOP(index, total) {
    const int t = index % time, c = index / time % channels;
    float sum = bias[c];
    for (int k = 0; k < taps; ++k)
      if (t + k >= taps - 1) sum += weight[c * taps + k] * x[index + k - (taps - 1)];
    out[index] = sum;
  }
}

at::Tensor causal_conv(at::Tensor x, at::Tensor weight, at::Tensor bias) {
  auto out = at::empty_like(x);
  causal_conv_kernel<<<blocks(x.numel()), 256>>>(x.numel(), x.data_ptr<float>(), weight.data_ptr<float>(),
                                                 bias.data_ptr<float>(), x.size(1), x.size(2), weight.size(1),
                                                 out.data_ptr<float>());
  return out;
}
