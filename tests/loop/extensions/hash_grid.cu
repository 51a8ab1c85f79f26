#include <stdint.h>

template <uint32_t D>
__device__ uint32_t hash_of(const uint32_t cell[D]) {
  constexpr uint32_t primes[3] = {1u, 2654435761u, 805459861u};
  uint32_t result = 0;
#pragma unroll
  for (uint32_t d = 0; d < D; ++d) result ^= cell[d] * primes[d];
  return result;
}

template <typename scalar_t, uint32_t D, uint32_t F>
__global__ void encode(const float* points, const scalar_t* table, scalar_t* out, const uint32_t count,
                       const uint32_t entries) {
  const uint32_t p = blockIdx.x * blockDim.x + threadIdx.x, level = blockIdx.y;
  if (p >= count) return;
  table += level * entries * F;
  points += p * D;
  out += (p * gridDim.y + level) * F;
  float fraction[D];
  uint32_t base[D];
  for (uint32_t d = 0; d < D; d++) {
    fraction[d] = points[d] * (4u << level);
    base[d] = floorf(fraction[d]);
    fraction[d] -= (float)base[d];
  }
  scalar_t sums[F] = {0};
  for (uint32_t corner = 0; corner < (1 << D); corner++) {
    float weight = 1;
    uint32_t cell[D];
    for (uint32_t d = 0; d < D; d++) {
      const bool is_far = corner & (1 << d);
      weight *= is_far ? fraction[d] : 1 - fraction[d];
      cell[d] = base[d] + is_far;
    }
    const uint32_t entry = hash_of<D>(cell) % entries;
    for (uint32_t f = 0; f < F; f++) sums[f] += weight * table[entry * F + f];
  }
  for (uint32_t f = 0; f < F; f++) out[f] = sums[f];
}
