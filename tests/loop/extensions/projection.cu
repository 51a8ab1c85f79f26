#include <cooperative_groups.h>
#include <cuda.h>

#include <glm/glm.hpp>

namespace cg = cooperative_groups;

__device__ glm::mat3 rotation(glm::vec4 q) {
  q = glm::normalize(q);
  const float w = q.x, x = q.y, y = q.z, z = q.w;
  return glm::mat3(1.f - 2.f * (y * y + z * z), 2.f * (x * y + w * z), 2.f * (x * z - w * y),  // the first column
                   2.f * (x * y - w * z), 1.f - 2.f * (x * x + z * z), 2.f * (y * z + w * x),  //
                   2.f * (x * z + w * y), 2.f * (y * z - w * x), 1.f - 2.f * (x * x + y * y));
}

// The covariance on the screen of each Gaussian in front of the camera.
__global__ void project(int count, const float3* means, const glm::vec3* scales, const glm::vec4* turns, float focal,
                        float3* covariances) {
  auto i = cg::this_grid().thread_rank();
  if (i >= count) return;
  const float3 p = means[i];
  if (p.z <= 0.2f) return;
  glm::mat3 S(1.0f);
  for (int k = 0; k < 3; ++k) S[k][k] = scales[i][k];
  const glm::mat3 J(focal / p.z, 0, 0, 0, focal / p.z, 0, -focal * p.x / (p.z * p.z), -focal * p.y / (p.z * p.z), 0);
  const glm::mat3 M = J * rotation(turns[i]) * S, C = M * glm::transpose(M);
  covariances[i] = {C[0][0] + 0.25f, C[0][1], C[1][1] + 0.25f};
}
