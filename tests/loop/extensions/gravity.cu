inline __host__ __device__ float3 operator-(float3 a, float3 b) { return make_float3(a.x - b.x, a.y - b.y, a.z - b.z); }
inline __host__ __device__ float3 operator*(float3 a, float s) { return make_float3(a.x * s, a.y * s, a.z * s); }
inline __host__ __device__ void operator+=(float3& a, float3 b) { a.x += b.x, a.y += b.y, a.z += b.z; }
inline __host__ __device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
inline __host__ __device__ float3 position(const float4& body) { return {body.x, body.y, body.z}; }

__global__ void attract(const float4* bodies, float3* pulls, int n) {
  extern __shared__ float4 cached[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float3 own = i < n ? position(bodies[i]) : float3{};
  float3 pull = {0.f, 0.f, 0.f};
  for (int first = 0; first < n; first += blockDim.x) {
    cached[threadIdx.x] = first + threadIdx.x < n ? bodies[first + threadIdx.x] : make_float4(0, 0, 0, 0);
    __syncthreads();
    for (int k = 0; k < blockDim.x; ++k) {
      const float3 apart = position(cached[k]) - own;
      const float inverse = rsqrtf(dot(apart, apart) + 0.25f);
      pull += apart * (cached[k].w * inverse * inverse * inverse);
    }
    __syncthreads();
  }
  if (i < n) pulls[i] = pull;
}
