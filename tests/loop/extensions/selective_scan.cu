#include <torch/extension.h>

struct ScanParameters {
  using index_t = uint32_t;
  int length, channels;
  index_t batch_stride, step_stride;
  void* __restrict__ x, * __restrict__ delta, * __restrict__ decay, * __restrict__ gate, * __restrict__ out;
};

template <int States, bool Softplus, typename input_t>
__global__ void __launch_bounds__(32) scan(ScanParameters p) {
  const int batch = blockIdx.y, channel = blockIdx.x * 32 + threadIdx.x;
  if (channel >= p.channels) return;
  const input_t* x = reinterpret_cast<input_t*>(p.x) + batch * p.batch_stride + channel;
  const input_t* delta = reinterpret_cast<input_t*>(p.delta) + batch * p.batch_stride + channel;
  const float* decay = reinterpret_cast<float*>(p.decay) + channel * States;
  const input_t* gate = reinterpret_cast<input_t*>(p.gate) + batch * p.length * States;
  input_t* out = reinterpret_cast<input_t*>(p.out) + batch * p.batch_stride + channel;
  float state[States] = {0};
  for (int t = 0; t < p.length; ++t, x += p.step_stride, delta += p.step_stride, gate += States) {
    float step = *delta, y = 0;
    if constexpr (Softplus) step = step <= 20.f ? log1pf(expf(step)) : step;
#pragma unroll
    for (int s = 0; s < States; ++s) {
      state[s] = exp2f(step * decay[s] * M_LOG2E) * state[s] + step * *x;
      y += state[s] * gate[s];
    }
    out[t * p.step_stride] = y;
  }
}

at::Tensor selective_scan(const at::Tensor& x, const at::Tensor& delta, const at::Tensor& decay,
                          const at::Tensor& gate) {
  TORCH_CHECK(delta.sizes() == x.sizes() && x.stride(-1) == 1);
  at::Tensor out = torch::empty_like(x);
  ScanParameters p;
  memset(&p, 0, sizeof(p));
  p.length = x.size(1), p.channels = x.size(2), p.batch_stride = x.stride(0), p.step_stride = x.stride(1);
  p.x = x.data_ptr(), p.delta = delta.data_ptr(), p.decay = decay.data_ptr(), p.gate = gate.data_ptr(),
  p.out = out.data_ptr();
  const dim3 grid((p.channels + 31) / 32, x.size(0));
  switch (decay.size(1)) {
    case 2:
      scan<2, true, float><<<grid, 32>>>(p);
      break;
    case 4:
      scan<4, true, float><<<grid, 32>>>(p);
      break;
    default:
      AT_ERROR("there must be 2 or 4 states");
  }
  return out;
}
