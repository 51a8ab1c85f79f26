#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

template <typename T>
T log_sum_exp(int n, const T* x) {
  const T top = *std::max_element(x, x + n);
  return top + log(std::accumulate(x, x + n, T(0), [top](T sum, T each) { return sum + exp(each - top); }));
}

void likelihood(int n, int k, int d, const double* points, const double* means, const double* log_weights,
                double* result) {
  double* terms = new double[k];
  double* centred = (double*)malloc(d * sizeof(double));
  double total = 0;
  for (const double* point = points; point != points + n * d; point += d) {
    for (int c = 0; c < k; c++) {
      std::transform(point, point + d, &means[c * d], centred, std::minus<double>());
      terms[c] = log_weights[c] - 0.5 * std::inner_product(centred, centred + d, centred, 0.0);
    }
    total += log_sum_exp(k, terms);
  }
  *result = total - n * log_sum_exp(k, log_weights);
  free(centred);
  delete[] terms;
}
