// The stand-ins for the standard library, CUDA and torch.
#define OW_HAS_LIBRARIES

// A copy that outlives the function which makes it.
template <class V>
V* __ow_keep(V value) {
  return &value;
}

// clang-format off
#include "ow_traits.h"
#include "ow_utility.h"
#include "ow_algorithm.h"
#include "ow_containers.h"
#include "ow_complex.h"
#include "ow_cuda.h"
#include "ow_c10.h"
#include "ow_torch.h"
// clang-format on
