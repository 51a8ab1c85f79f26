// CUDA on the CPU: the twin of <opwright/cuda/backend.h>.
#pragma once

#include <assert.h>
#include <opwright/emulate/atomics.h>
#include <opwright/emulate/engine.h>
#include <opwright/emulate/halves.h>
#include <opwright/emulate/intrinsics.h>
#include <opwright/emulate/runtime_api.h>
#include <opwright/emulate/warp.h>

#include <type_traits>

// A host compiler would take this as leave to keep a value in a register across a barrier.
#define __restrict__

// A failed assert() in a kernel is an error that Python can catch, as it is on a GPU.
#define __assert_fail(condition, file, line, function) \
  ow::emulate::trap("failed assert(" condition ")", {file, line, 0})
#define __trap() ow::emulate::trap("called __trap()", OW_SITE)

namespace ow {

template <class U>
U* shared() {
  return emulate::DynamicShared{};
}

namespace detail {

inline void check_launch() {}  // the emulator raises at once

template <class... Parameters>
void start(void (*kernel)(Parameters...), const Geometry& geometry, cudaStream_t, Parameters... arguments) {
  static_assert(!(std::is_reference_v<Parameters> || ...), "a GPU cannot follow a reference to the host's memory");
  static_assert((sizeof(Parameters) + ... + 0) <= 32764, "a kernel's parameters may take up to 32764 bytes");
  const auto body = [&] { kernel(arguments...); };
  emulate::run(geometry, [](const void* state) { (*static_cast<decltype(&body)>(state))(); }, &body);
}

}  // namespace detail
}  // namespace ow
