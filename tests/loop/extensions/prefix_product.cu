// A warp for each row, which it scans 32 elements at a time.
__global__ void running_product(const float* x, float* out, int rows, int width) {
  const int lane = threadIdx.x % warpSize, row = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize;
  if (row >= rows) return;
  float carry = 1.f;
  for (int j = lane; __any_sync(~0u, j < width); j += warpSize) {
    float value = j < width ? x[row * width + j] : 1.f;
    for (int by = 1; by < warpSize; by *= 2) {
      const float earlier = __shfl_up_sync(~0u, value, by);
      if (lane >= by) value *= earlier;
    }
    if (j < width) out[row * width + j] = carry * value;
    carry *= __shfl_sync(~0u, value, warpSize - 1);
  }
}
