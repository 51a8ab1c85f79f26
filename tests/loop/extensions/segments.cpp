#include <torch/script.h>

#include <map>

enum Reduction { SUM, MEAN, MAX };
const std::map<std::string, Reduction> REDUCTIONS = {{"sum", SUM}, {"mean", MEAN}, {"max", MAX}};

template <typename scalar_t, Reduction R>
struct Reducer {
  static inline scalar_t start() { return R == MAX ? std::numeric_limits<scalar_t>::lowest() : (scalar_t)0; }
  static inline void update(scalar_t* total, scalar_t value) {
    *total = R == MAX ? std::max(*total, value) : *total + value;
  }
  static inline scalar_t finish(scalar_t total, int count) { return R == MEAN ? total / std::max(count, 1) : total; }
};

#define WITH_REDUCTION(name, ...)            \
  [&] {                                      \
    switch (REDUCTIONS.at(name)) {           \
      case SUM: {                            \
        static constexpr Reduction R = SUM;  \
        return __VA_ARGS__();                \
      }                                      \
      case MEAN: {                           \
        static constexpr Reduction R = MEAN; \
        return __VA_ARGS__();                \
      }                                      \
      case MAX: {                            \
        static constexpr Reduction R = MAX;  \
        return __VA_ARGS__();                \
      }                                      \
    }                                        \
  }()

torch::Tensor reduce_segments(torch::Tensor x, torch::Tensor starts, std::string how) {
  const auto segments = starts.numel() - 1, width = x.numel() / x.size(0);
  auto out = torch::empty({segments, width}, x.options());
  const auto* start = starts.data_ptr<int64_t>();
  AT_DISPATCH_ALL_TYPES_AND(at::ScalarType::Half, x.scalar_type(), "reduce_segments", [&] {
    const auto* in = x.data_ptr<scalar_t>();
    WITH_REDUCTION(how, [&] {
      for (auto s = 0; s < segments; s++) {
        std::vector<scalar_t> totals(width, Reducer<scalar_t, R>::start());
        for (auto e = start[s]; e < start[s + 1]; e++)
          for (auto k = 0; k < width; k++)
            Reducer<scalar_t, R>::update(&totals[k], in[e * width + k] * in[e * width + k]);
        for (auto k = 0; k < width; k++)
          out.data_ptr<scalar_t>()[s * width + k] = Reducer<scalar_t, R>::finish(totals[k], start[s + 1] - start[s]);
      }
    });
  });
  return out;
}
