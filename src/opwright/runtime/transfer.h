// Moves values between tensors of any dtype and stride and contiguous blocks of the compute type S.
#pragma once

#include <opwright/abi.h>

namespace ow::runtime {

// `rows` runs of `length` elements in a tensor. Strides are in elements.
struct Patch {
  char* data;
  int64_t length, rows, stride, row_stride;
};

template <class S>
void gather(S* block, const Patch& patch, abi::DType dtype);

// The patch's runs are contiguous, and its dtype is a float.
template <class S>
void scatter(const S* block, const Patch& patch, abi::DType dtype);

// Adds to a patch of doubles, whose stride is 0 or 1.
template <class S>
void accumulate(const S* block, const Patch& patch);

}  // namespace ow::runtime
