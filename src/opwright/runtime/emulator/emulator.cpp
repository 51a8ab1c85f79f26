// Runs a CUDA grid on the calling thread, one block after another, with a fiber for each thread that has to wait.
#define OW_EMULATE 1

#include "fiber.h"  // first, since it sets a feature macro

#include <opwright/emulate/engine.h>

#include <exception>
#include <optional>
#include <vector>

#include "block.h"
#include "counters.h"
#include "order.h"
#include "shared_memory.h"

namespace ow::emulate {
namespace {

class Launch;
thread_local Launch* current = nullptr;

class Launch {
 public:
  Launch(const detail::Geometry& geometry, void (*body)(const void*), const void* state, bool may_be_large)
      : block(geometry.block.dim()),
        shared(geometry.shared_bytes, may_be_large),
        body_(body),
        state_(state),
        fibers_(block.size()),
        fiber_of_(block.size()) {
    idle_.reserve(block.size());
    gridDim = geometry.grid.dim();
    blockDim = geometry.block.dim();
    current = this;
  }

  // Threads that wait when another fails are dropped where they are, as on a GPU.
  ~Launch() { current = nullptr; }

  void run(int64_t schedule) {
    const uint64_t count = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
    const abi::Counter* const counter = abi::host->counter();
    const uint64_t sampled =
        counter && counter->sample ? std::min<uint64_t>(count, 1 + counter->sample / block.size()) : count;
    if (counter) counters.emplace(block.size());
    const Order blocks(sampled < count ? 1 : schedule, count, 0);
    for (uint64_t turn = 0; turn < sampled; ++turn) {
      const uint64_t id = blocks[turn];
      blockIdx = {unsigned(id % gridDim.x), unsigned(id / gridDim.x % gridDim.y), unsigned(id / gridDim.x / gridDim.y)};
      shared.begin_block();
      block.begin(Order(schedule, block.size(), id + 1));
      while ((thread = block.next())) {
        resume();
        if (failure_) std::rethrow_exception(failure_);
        if (counters) counters->add_steps(thread->id, steps);
        block.stopped(*thread);
      }
      if (counters) counters->end_block();
    }
    shared.end_launch();
    if (counter) counter->report(counters->report(count, double(count) / sampled).c_str());
  }

  // Called by the running thread. It returns when the block has woken that thread again.
  void wait(State state, const char* operation, Site site, uint64_t value) {
    thread->state = state;
    thread->operation = operation;
    thread->site = site;
    thread->value = value;
    transfer(fiber_of_[thread->id]->context, scheduler_);
  }

  // Ends the launch with the error that `raise` throws, without unwinding the running thread.
  template <class Raise>
  [[noreturn]] void abandon(Raise raise) {
    try {
      raise();
    } catch (...) {
      failure_ = std::current_exception();
    }
    jump(scheduler_);
  }

  Block block;
  SharedMemory shared;
  std::optional<Counters> counters;
  Thread* thread = nullptr;

 private:
  void resume() {
    threadIdx = thread->index, steps = 0;
    Fiber*& fiber = fiber_of_[thread->id];
    if (!fiber && idle_.empty()) {
      fiber = &fibers_[started_++];
      return fiber->enter(scheduler_, [] { current->serve(); });
    }
    if (!fiber) {
      fiber = idle_.back();
      idle_.pop_back();
    }
    transfer(scheduler_, fiber->context);
  }

  // The life of a fiber: it runs one thread after another.
  [[noreturn]] void serve() {
    for (Fiber* self = fiber_of_[thread->id];;) {
      try {
        body_(state_);
      } catch (...) {
        failure_ = std::current_exception();  // it cannot unwind past the top of this stack
      }
      thread->state = State::returned;
      fiber_of_[thread->id] = nullptr;
      idle_.push_back(self);
      transfer(self->context, scheduler_);
    }
  }

  void (*body_)(const void*);
  const void* state_;
  Context scheduler_;
  std::vector<Fiber> fibers_;
  std::vector<Fiber*> fiber_of_, idle_;
  int started_ = 0;
  std::exception_ptr failure_;
};

Launch& inside(const char* operation) {
  if (!current) detail::fail_launch("%s was reached outside a kernel. Start kernels with ow::launch.", operation);
  return *current;
}

Lanes meet(State state, const char* operation, Site site, unsigned mask, uint64_t value) {
  Launch& launch = inside(operation);
  if (!(mask >> lane() & 1)) trap("is not in the mask that it gave", site);
  Lanes lanes;
  launch.thread->mask = mask;
  launch.thread->lanes = &lanes;
  launch.wait(state, operation, site, value);
  launch.thread->lanes = nullptr;
  return lanes;
}

}  // namespace

void run(const detail::Geometry& geometry, void (*body)(const void*), const void* state, bool may_be_large) {
  if (current) detail::fail_launch("ow::launch was called inside a kernel. Call it from the host function.");
  Launch(geometry, body, state, may_be_large).run(abi::host->schedule());
}

int barrier(Site site, bool vote) {
  Launch& launch = inside("__syncthreads");
  launch.wait(State::at_barrier, "__syncthreads", site, vote);
  return int(launch.thread->value);
}

Lanes exchange(const char* operation, Site site, unsigned mask, uint64_t value) {
  return meet(State::in_exchange, operation, site, mask, value);
}

unsigned active_lanes(Site site) { return meet(State::in_activemask, "__activemask", site, ~0u, 0).present; }

int lane() { return inside("a warp operation").thread->id % warpSize; }

void* dynamic_shared() { return SharedMemory::dynamic(); }

void touch(const char* name, const void* address, Touch kind, int line) {
  if (!current->counters || SharedMemory::is_dynamic(address)) return;
  current->counters->record(current->thread->id, name, address, kind, line);
}

void* place_shared(const char* name, size_t bytes, size_t alignment) {
  return SharedMemory::place(name, bytes, current ? current->shared.next_offset(alignment) : 0);
}

bool declare_shared(const volatile void* address, size_t bytes, size_t alignment) {
  if (current) {
    current->shared.declare(const_cast<void*>(address), bytes, alignment);
  } else {
    SharedMemory::declare_outside(const_cast<void*>(address));
  }
  return true;
}

void declare_bounds(int64_t max_threads, int64_t, int64_t) {
  const int threads = inside("a __global__ function").block.size();
  if (threads <= max_threads) return;
  detail::fail_launch("the kernel's __launch_bounds__ allow %" PRId64 " threads in a block; got %d.", max_threads,
                      threads);
}

void trap(const char* what, Site site) {
  if (!current) detail::fail_launch("host code %s at %s:%d.", what, site.file, site.line);
  detail::fail_launch("thread (%u, %u, %u) of block (%u, %u, %u) %s at %s:%d.", threadIdx.x, threadIdx.y, threadIdx.z,
                      blockIdx.x, blockIdx.y, blockIdx.z, what, site.file, site.line);
}

// A GPU faults on a misaligned access, which a CPU may allow. -fsanitize=alignment has the compiler call this first.
struct Access {
  const char* file;
  uint32_t line;
};

extern "C" __attribute__((visibility("hidden"))) void __ubsan_handle_type_mismatch_v1(const Access* access, void*) {
  if (current) current->abandon([=] { trap("used a misaligned address", {access->file, int(access->line), 0}); });
}

}  // namespace ow::emulate
