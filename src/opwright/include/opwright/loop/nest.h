// How the generated code of a loop operator and the runtime describe things to each other. Internal, like abi.h.
#pragma once

#include <opwright/module.h>

namespace ow::abi {

constexpr int max_axes = 8;  // of a launch

// A tensor with one stride for each declared axis. The last is 1.
struct View {
  void* data;
  int64_t strides[max_rank];
};

// A buffer whose elements several tasks combine values into. Such tasks each get a copy, and the copies are merged.
struct Share {
  void* data;  // serves as the first copy. Null for a gradient that the call does not want
  int64_t numel, item_bytes;
  uint32_t axes;      // bit i: tasks that differ along axis i may reach one element
  bool atomic;        // on CUDA there are then no copies. The runtime may set it too
  uint64_t identity;  // the bits that each element of a copy starts as, on the CPU. On CUDA they are zero
  void (*merge)(void* into, const void* from, int64_t count);  // on the CPU
  bool across_lanes = false;                                   // on CUDA, the tasks that run side by side have one copy
  bool is_written_once = false;  // on CUDA, the items at one place along `axes` add once to each element

  // Set by the runtime.
  bool assigns = false;  // each copy has one such place, so the additions assign, and the copies need no zeros
  int64_t copies = 1;
  void* others = nullptr;        // the copies after the first
  int64_t steps[max_axes] = {};  // a task's copy is the sum over axes of its chunk times this
};

// A nest of parallel loops. Each axis is cut into chunks, and a task is one chunk of each.
struct Tasks {
  int32_t axes;
  int64_t counts[max_axes];
  int32_t fastest, unit;  // SIMD lanes or GPU threads run along this axis, or -1; it is cut at multiples of `unit`
  double operations;      // of one item
  Share* shares;
  int32_t share_count;
  // Only on CUDA:
  int32_t team = 1, lanes = 1;  // the threads of a task; and the tasks along the fastest axis that run side by side
  bool takes_turns = false;     // a team has atomics of its own, which it can put in order
  bool has_pool = false;        // there are arrays whose size only the GPU knows
  int64_t workspace_bytes = 0;  // of the other arrays, for each task

  // Set by the runtime.
  int64_t chunks[max_axes] = {}, total = 0;
  int32_t turns = 1;
  char *workspace = nullptr, *pool = nullptr;
  int64_t pool_bytes = 0;
  unsigned long long* pool_used = nullptr;
};

// One call.
struct Work {
  const Argument* arguments;
  const int64_t* sizes;  // by symbol
  const View* views;
  int64_t bytes;  // of all its tensors
  // Cuts the nest into tasks, and calls `run` on ranges of them from several threads; or, on CUDA, once on all.
  void (*launch)(const Work& work, Tasks& tasks, void (*run)(int64_t first, int64_t end, void* state), void* state);
};

struct Buffer {
  enum Flags {
    zeroed = 1,   // it starts as zeros; for an input, if it is None
    wide = 2,     // it is held in the compute type, or in int64
    doubled = 4,  // it is held as doubles
    dense = 8,    // it is contiguous, even as an input
  };

  int32_t argument;          // its position among the parameters and results, or -1
  const Parameter* scratch;  // for scratch memory, which is no argument
  int32_t flags;
  int32_t copy_of;  // the buffer that scratch memory starts as, or the optional input that a seed belongs to, or -1
};

// One variant of an operator or of a derivative.
struct Nest {
  enum Flags {
    has_double = 1,
    is_quick = 2,           // it may call `Host::retry`
    has_short_offsets = 4,  // an input must lie within 2^31 elements
  };

  List<Buffer> buffers;
  int32_t flags;
  bool (*accepts)(const Work& work);  // whether it was built for such a call. It reads only sizes and arguments
  void (*run)(const Work& work);
};

}  // namespace ow::abi
