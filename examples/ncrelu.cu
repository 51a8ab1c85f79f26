#include <opwright/kernel.h>

constexpr int threads = 256;

// One thread for each element of x. The index is 64-bit, since a tensor may have more than 2^31 of them.
template <class T>
__global__ void ncrelu_kernel(ow::In<T, 3> x, ow::Out<T, 3> out) {
  const int64_t i = int64_t(blockIdx.x) * threads + threadIdx.x, size = x.size(1) * x.size(2);
  if (i >= x.numel()) return;
  const ow::acc_t<T> value = x.data()[i];
  T* positive = out.data() + i + i / size * size;
  positive[0] = value < 0 ? 0 : value;
  positive[size] = value > 0 ? 0 : value;
}

template <class T>
__global__ void ncrelu_backward_kernel(ow::In<T, 3> grad, ow::In<T, 3> x, ow::Out<T, 3> out) {
  const int64_t i = int64_t(blockIdx.x) * threads + threadIdx.x, size = x.size(1) * x.size(2);
  if (i >= x.numel()) return;
  const T* both = grad.data() + i + i / size * size;
  const ow::acc_t<T> value = x.data()[i], positive = both[0], negative = both[size];
  out.data()[i] = (value >= 0 ? positive : 0) + (value <= 0 ? negative : 0);
}

// These run on the host. An empty tensor makes an empty grid, which launches nothing.
template <class T>
void ncrelu_cuda(ow::In<T, 3> x, ow::Out<T, 3> out) {
  ow::launch(ncrelu_kernel<T>, {(x.numel() + threads - 1) / threads, threads}, x, out);
}

template <class T>
void ncrelu_backward_cuda(ow::In<T, 3> grad, ow::In<T, 3> x, ow::Out<T, 3> out) {
  ow::launch(ncrelu_backward_kernel<T>, {(x.numel() + threads - 1) / threads, threads}, grad, x, out);
}
