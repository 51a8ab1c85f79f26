// Whether tensors share memory. The answers are exact, so that two columns of one matrix can both be mutated.
#pragma once

#include "tensor.h"

namespace ow::runtime {

bool overlaps_itself(const Tensor& tensor);
bool overlap(const Tensor& a, const Tensor& b);

}  // namespace ow::runtime
