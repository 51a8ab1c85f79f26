#include <torch/extension.h>

#include <cmath>
#include <limits>
#include <vector>

using namespace std;

torch::Tensor soft_dtw(torch::Tensor costs) {
  const auto cost = costs.accessor<float, 3>();
  const size_t n = costs.size(1), m = costs.size(2);
  auto out = torch::zeros(costs.size(0));
  auto soft_min = [](initializer_list<float> all) {
    const float least = min(all);
    float sum = 0;
    for (float each : all) sum += exp(least - each);
    return least - log(sum);
  };
  for (int b = 0; b < cost.size(0); b++) {
    vector<vector<float>> table(n + 1, vector<float>(m + 1, 1e4f));
    table[0][0] = 0;
    for (size_t i = 1; i <= n; i++) {
      const auto& above = table[i - 1];
      for (size_t j = 1; j <= m; j++)
        table[i][j] = cost[b][i - 1][j - 1] + soft_min({above[j - 1], above[j], table[i][j - 1]});
    }
    out[b] = table[n].back();
  }
  return out;
}
