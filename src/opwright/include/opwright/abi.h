// The boundary between a compiled operator (a "module") and the runtime. Internal: a module only ever meets the
// runtime that was built from the same headers. Modules link to neither the runtime nor torch.
#pragma once

#include <opwright/config.h>

namespace ow::abi {

constexpr int max_operands = 64;  // inputs plus outputs of one elementwise function
constexpr int max_rank = 16;      // axes of a view, and of an elementwise iteration once axes are merged

// clang-format off
enum class DType : int32_t {
  float32, float64, float16, bfloat16, int8, int16, int32, int64, uint8, uint16, uint32, uint64, boolean,
  complex64, complex128,
  generic,      // T
  accumulator,  // acc_t<T>
};
// clang-format on

enum class Target : int32_t { cpu, cuda, emulated };

// A float, int or bool argument.
union Scalar {
  double real;
  int64_t integer;
};

// Elementwise on the CPU: `count` contiguous values of the compute type, or pairs, at each of `data`, inputs and then
// outputs. No pointer is null, and no output overlaps anything. Bit i of `present` is clear when input i was not given.
using Loop = void(int64_t count, void* const* data, const Scalar* scalars, uint64_t present);

// Computes a derivative again at one element, with more care, and replaces the outputs that are not finite.
using Mend = void(const void* in, void* out, const Scalar* scalars, uint64_t present);

// Elementwise on CUDA. Each element is computed `turns` times, and each operand moves by its `step` between turns.
// An output whose step is zero gets the sum of its turns.
struct Operand {
  void* data;  // null for an input that was not given, or an output that nobody needs
  DType dtype;
  int64_t strides[max_rank];  // in elements
  int64_t step;
};

struct Iteration {
  int64_t numel;            // at least 1
  int32_t rank;             // at least 1
  int64_t sizes[max_rank];  // fastest axis first
  const Operand* operands;  // inputs, then outputs
  const Scalar* scalars;
  uint64_t present;
  int32_t turns;  // at least 1; more only for a derivative
};

using Launch = void(const Iteration& iteration);

// A general kernel takes one of these for each parameter, result and save.
struct Argument {
  Scalar scalar;
  const char* text;           // a Literal string, or a tensor's name
  void* data;                 // of a list, an Argument for each item; their number is in `scalar`
  bool given;                 // false for an optional tensor that is None
  int32_t index;              // position among the arguments
  int64_t sizes[max_rank];    // a view's sizes, or a tuple's items
  int64_t strides[max_rank];  // of a strided view, in elements
};

using Kernel = void(const Argument* arguments);

// Is told what each emulated launch, and each fill or copy by the runtime, would cost on a GPU.
struct Counter {
  void (*report)(const char* json);
  int64_t sample;  // if not 0, only blocks with about this many threads in all are run, so results are incomplete
};

// What the runtime does for the call in progress. Each may throw.
struct Host {
  void (*parallel_for)(int64_t count, int64_t grain, void (*body)(int64_t begin, int64_t end, void* state),
                       void* state);
  void* (*scratch)(const int64_t* sizes, int32_t rank, int64_t item_bytes);
  void (*truncate)(int32_t index, int64_t count);
  void (*fail)(const char* message);  // always throws; the operator's name is put in front
  void* (*stream)();                  // torch's current cudaStream_t; null under emulation
  int64_t (*schedule)();              // the thread order that emulate_cuda() was given
  void (*hold)() noexcept;            // keeps the exception that this thread is handling
  void (*rethrow)();                  // throws it again
  // Scratch memory that lives until `*owner` is released.
  void* (*acquire)(const int64_t* sizes, int32_t rank, int64_t item_bytes, void** owner);
  void (*release)(void* owner) noexcept;
  void (*retry)();  // always throws; a loop operator then runs the careful variant of its derivative
  void (*poll)();   // throws if the user has pressed Ctrl-C. A loop that may never end calls it now and then
  // Moves floats or doubles into a table of sums, which starts as null, and leaves zeros. Bit i of `lanes` stands for
  // first[i]. Returns the table.
  void* (*spill)(void* table, void* first, uint64_t lanes, int32_t item_bytes);
  void (*settle)(void* table, bool adds_back) noexcept;  // frees the table
  const Counter* (*counter)();                           // null unless this thread has asked for counts
};

// Each module has its own, set when it is attached.
__attribute__((visibility("hidden"))) inline const Host* host = nullptr;

}  // namespace ow::abi
