// Stands in for the parts of CUB that work within a block or a warp. Threads exchange values through memory of their
// own here, so TempStorage is empty, and the choice of an algorithm changes nothing.

namespace cub {

typedef std::plus<> Sum;
struct Max {
  template <class V>
  V operator()(const V& a, const V& b) const {
    return b > a ? b : a;
  }
};
struct Min {
  template <class V>
  V operator()(const V& a, const V& b) const {
    return b < a ? b : a;
  }
};

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
// The striped ones are left out, since they give a thread other elements.
enum BlockLoadAlgorithm { BLOCK_LOAD_DIRECT, BLOCK_LOAD_VECTORIZE, BLOCK_LOAD_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE };
enum BlockStoreAlgorithm {
  BLOCK_STORE_DIRECT,
  BLOCK_STORE_VECTORIZE,
  BLOCK_STORE_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE
};

struct Storage {
  char unused_;
};

// Over each `Threads` threads in a row. The first of them gets the result.
template <class V, int Threads = 32>
struct WarpReduce {
  typedef Storage TempStorage;
  WarpReduce() {}
  WarpReduce(Storage&) {}
  template <class F>
  V Reduce(V value, F f, int count = Threads) {
    V* const all = __ow_exchange<V>();
    const int own = __ow_thread();
    all[own] = value;
    __ow_barrier();
    if (own % Threads == 0)
      for (int i = 1; i < ow::math::min(count, Threads); ++i) value = f(value, all[own + i]);
    __ow_barrier();
    return value;
  }
  template <int N, class F>
  V Reduce(V (&values)[N], F f) {
    return Reduce(std::accumulate(values + 1, values + N, values[0], f), f);
  }
  V Sum(V value, int count = Threads) { return Reduce(value, cub::Sum(), count); }
  template <int N>
  V Sum(V (&values)[N]) {
    return Reduce(values, cub::Sum());
  }
};
template <class V, int X, BlockReduceAlgorithm = BLOCK_REDUCE_RAKING, int Y = 1, int Z = 1>
using BlockReduce = WarpReduce<V, X * Y * Z>;

template <class V, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1>
struct BlockScan {
  typedef Storage TempStorage;
  BlockScan() {}
  BlockScan(Storage&) {}
  template <class F>
  void InclusiveScan(V value, V& result, F f) {
    result = scanned(value, f)[__ow_thread()];
  }
  template <class F>
  void InclusiveScan(V value, V& result, F f, V& total) {
    const V* const all = scanned(value, f);
    result = all[__ow_thread()], total = all[X * Y * Z - 1];
  }
  template <int N, class F>
  void InclusiveScan(V (&values)[N], V (&results)[N], F f) {
    const V* const all = scanned(std::accumulate(values + 1, values + N, values[0], f), f);
    results[0] = __ow_thread() ? f(all[__ow_thread() - 1], values[0]) : values[0];
    for (int i = 1; i < N; ++i) results[i] = f(results[i - 1], values[i]);
  }
  template <class A, class B, class... Total>
  void InclusiveSum(A&& value, B& result, Total&... total) {
    InclusiveScan(value, result, cub::Sum(), total...);
  }
  void ExclusiveSum(V value, V& result, V& total) {
    const V* const all = scanned(value, cub::Sum());
    result = __ow_thread() ? all[__ow_thread() - 1] : V(), total = all[X * Y * Z - 1];
  }
  void ExclusiveSum(V value, V& result) { ExclusiveSum(value, result, value); }

 private:
  template <class F>
  const V* scanned(V value, F f) {
    V* const all = __ow_exchange<V>();
    __ow_barrier();
    all[__ow_thread()] = value;
    __ow_barrier();
    if (__ow_thread() == 0)
      for (int i = 1; i < X * Y * Z; ++i) all[i] = value = f(value, all[i]);
    __ow_barrier();
    return all;
  }
};

template <class V, int X, int N, BlockLoadAlgorithm = BLOCK_LOAD_DIRECT, int Y = 1, int Z = 1>
struct BlockLoad {
  typedef Storage TempStorage;
  BlockLoad() {}
  BlockLoad(Storage&) {}
  template <class From>
  void Load(From* first, V (&values)[N], int count = X * Y * Z * N) {
    for (int i = 0; i < N; ++i)
      if (__ow_thread() * N + i < count) values[i] = first[__ow_thread() * N + i];
  }
  template <class From, class Other>
  void Load(From* first, V (&values)[N], int count, Other otherwise) {
    std::fill_n(values, N, otherwise);
    Load(first, values, count);
  }
};

template <class V, int X, int N, BlockStoreAlgorithm = BLOCK_STORE_DIRECT, int Y = 1, int Z = 1>
struct BlockStore {
  typedef Storage TempStorage;
  BlockStore() {}
  BlockStore(Storage&) {}
  template <class To>
  void Store(To* first, V (&values)[N], int count = X * Y * Z * N) {
    for (int i = 0; i < N; ++i)
      if (__ow_thread() * N + i < count) first[__ow_thread() * N + i] = values[i];
  }
};

}  // namespace cub
