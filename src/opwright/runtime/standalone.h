// What the generated start of a standalone library and its runtime say to each other.
#pragma once

#include <opwright/module.h>

namespace ow::standalone {

using Boxed = void(uint64_t* stack, uint64_t argument_count, uint64_t result_count);

struct Declaration {
  const char* library;
  const char* name;
  const char* schema;        // everything after the name
  const char* inner_schema;  // the same with a handle in front
  bool refuses_gradients;    // false if there can be none
  Boxed* kernel;
  abi::Open* cpu;  // null if there is no such code
  abi::Open* cuda;
};

// The public kernel of declaration `index`.
using Enter = void(int32_t index, uint64_t* stack);

// The one function of the runtime. It sets `enter` before any operator can be called.
using Register = void(const Declaration* declarations, int32_t count, Enter** enter);

}  // namespace ow::standalone
