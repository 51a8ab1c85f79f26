template <int Tile>
__global__ void product(const float* a, const float* b, float* c, int rows, int depth, int columns) {
  __shared__ float left[Tile][Tile], right[Tile][Tile + 1];
  const int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * Tile + ty, column = blockIdx.x * Tile + tx;
  float sum = 0;
  for (int phase = 0; phase < (depth + Tile - 1) / Tile; ++phase) {
    left[ty][tx] = row < rows && phase * Tile + tx < depth ? a[row * depth + phase * Tile + tx] : 0.0f;
    right[ty][tx] = column < columns && phase * Tile + ty < depth ? b[(phase * Tile + ty) * columns + column] : 0.0f;
    __syncthreads();
    for (int k = 0; k < Tile; ++k) sum += left[ty][k] * right[k][tx];
    __syncthreads();
  }
  if (row < rows && column < columns) c[row * columns + column] = sum;
}
