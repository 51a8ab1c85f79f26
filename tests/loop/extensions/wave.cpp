#include <algorithm>
#include <vector>

#define AT(field, y, x) field[(y) * nx + (x)]

void propagate(const float* speed, const float* start, int ny, int nx, int steps, float* end) {
  std::vector<float> before(start, start + ny * nx), now(before), next(ny * nx, 0.f);
  for (int t = 0; t < steps; ++t) {
    std::fill(next.begin(), next.end(), 0.f);
#pragma omp parallel for collapse(2)
    for (int y = 1; y < ny - 1; ++y)
      for (int x = 1; x < nx - 1; ++x) {
        const float curve =
            AT(now, y - 1, x) + AT(now, y + 1, x) + AT(now, y, x - 1) + AT(now, y, x + 1) - 4 * AT(now, y, x);
        AT(next, y, x) = 2 * AT(now, y, x) - AT(before, y, x) + AT(speed, y, x) * AT(speed, y, x) * curve;
      }
    before.swap(now);
    std::swap(now, next);
  }
  std::copy(now.begin(), now.end(), end);
}
