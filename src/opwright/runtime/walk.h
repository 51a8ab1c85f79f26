// An elementwise call as nested loops over memory, and how the CPU runs them.
#pragma once

#include "call.h"

namespace ow::runtime {

struct Walk {
  struct Operand {
    char* data;  // null for an input that was not given, or an output that nobody needs
    DType dtype;
    bool summed;    // an output that is smaller than the loops, so that values add up in it
    int64_t numel;  // of an output, which is dense
    int64_t strides[max_dims];
  };

  int32_t inputs, count;  // operands are inputs, then outputs
  int32_t rank;           // at least 2, fastest axis first
  int64_t sizes[max_dims];
  int64_t numel;  // at least 1
  DType compute;
  DType code;  // by which its compiled function is found
  uint64_t present;
  abi::Scalar scalars[max_arguments];
  Operand operands[abi::max_operands];
};

void run_on_cpu(Call& call, const Walk& walk, const abi::Entry& entry);

}  // namespace ow::runtime
