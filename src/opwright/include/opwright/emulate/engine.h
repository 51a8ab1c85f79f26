// What emulated device code asks of the emulator, which is in runtime/emulator/.
#pragma once

#include <opwright/cuda/geometry.h>

namespace ow::emulate {

// A place in the source. `serial` tells apart two on one line.
struct Site {
  const char* file;
  int line, serial;
};

// Runs `body(state)` once for each thread of the grid. `may_be_large` allows more than 48 KiB of shared memory.
void run(const detail::Geometry& geometry, void (*body)(const void* state), const void* state,
         bool may_be_large = true);

// Waits for the threads of the block that have not returned. Returns how many threads voted true.
int barrier(Site site, bool vote);

struct Lanes {
  unsigned present;  // the lanes that took part
  uint64_t values[warpSize];
};

// Waits for the lanes in `mask` that have not returned, and gives each of them the values of all.
Lanes exchange(const char* operation, Site site, unsigned mask, uint64_t value);
unsigned active_lanes(Site site);
int lane();

void* dynamic_shared();

// For runtime/emulator/counters.h: an access of memory, and the running thread's iterations since it was last woken.
enum class Touch { read, write, atomic };
void touch(const char* name, const void* address, Touch kind, int line);
inline thread_local int64_t steps = 0;

// The rewriter in codegen/rewrite/emulation.py adds the uses of these.
// Memory for a __shared__ variable, between guard zones, and no more aligned than nvcc would make it.
void* place_shared(const char* name, size_t bytes, size_t alignment);
template <class U>
U& place_shared(const char* name, U& declared, size_t alignment) {
  return *static_cast<U*>(place_shared(name, sizeof declared, alignment));
}
bool declare_shared(const volatile void* address, size_t bytes, size_t alignment);
void declare_bounds(int64_t max_threads, int64_t min_blocks = 0, int64_t max_blocks = 0);
struct DynamicShared {
  template <class U>
  operator U*() const {
    return static_cast<U*>(dynamic_shared());
  }
};

// Raises an error that says which thread is running.
[[noreturn]] void trap(const char* what, Site site);

}  // namespace ow::emulate

#define OW_SITE \
  ow::emulate::Site { __FILE__, __LINE__, __COUNTER__ }
