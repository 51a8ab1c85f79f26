// Blocks of two dimensions, in which each thread keeps two sums across barriers.
__global__ void gram(const float* x, float* out, int n, int m) {
  __shared__ float left[16][17], right[16][17];
  const int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 16 + ty, column = blockIdx.x * 16 + tx;
  float sums[2] = {};
  for (int first = 0; first < m; first += 16) {
    const int other = blockIdx.x * 16 + ty;
    left[ty][tx] = row < n && first + tx < m ? x[row * m + first + tx] : 0.f;
    right[ty][tx] = other < n && first + tx < m ? x[other * m + first + tx] : 0.f;
    __syncthreads();
    for (int k = 0; k < 16; ++k) sums[k % 2] += left[ty][k] * right[tx][k];
    __syncthreads();
  }
  if (row < n && column < n) out[row * n + column] = sums[0] + sums[1];
}

// A tree in shared memory.
__global__ void squares(const float* x, float* out, int m) {
  extern __shared__ float parts[];
  float sum = 0;
  for (int j = threadIdx.x; j < m; j += blockDim.x) sum += x[blockIdx.x * m + j] * x[blockIdx.x * m + j];
  parts[threadIdx.x] = sum;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x == 0) out[blockIdx.x] = parts[0];
}
