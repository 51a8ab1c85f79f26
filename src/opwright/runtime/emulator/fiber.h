// Coroutines with stacks of their own.
#pragma once

// The checked longjmp takes a jump to another stack for corruption.
#undef _FORTIFY_SOURCE

#include <opwright/cuda/geometry.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

namespace ow::emulate {

// A suspended flow of control. swapcontext() would do, but it makes a system call each time, and setjmp() does not.
struct Context {
  sigjmp_buf registers;
};

[[noreturn]] __attribute__((noinline)) inline void jump(Context& to) { siglongjmp(to.registers, 1); }

__attribute__((noinline)) inline void transfer(Context& from, Context& to) {
  if (!sigsetjmp(from.registers, 0)) jump(to);
}

class Fiber {
 public:
  Fiber() = default;
  Fiber(const Fiber&) = delete;
  ~Fiber() {
    if (memory_) munmap(memory_, guard_bytes + stack_bytes);
  }

  // Suspends `from` and runs `entry`, which must never return, from the top of this fiber's stack.
  __attribute__((noinline)) void enter(Context& from, void (*entry)()) {
    if (!memory_) allocate();
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {memory_ + guard_bytes, 0, stack_bytes};
    start.uc_link = nullptr;
    makecontext(&start, entry, 0);
    if (!sigsetjmp(from.registers, 0)) setcontext(&start);
  }

  Context context;

 private:
  // A CUDA thread may have 512 KiB of local memory. Only the pages that are touched cost anything.
  static constexpr size_t stack_bytes = 640 * 1024, guard_bytes = 64 * 1024;

  void allocate() {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    void* memory = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) detail::fail_launch("there is no memory for the stack of an emulated CUDA thread.");
    memory_ = static_cast<char*>(memory);
    mprotect(memory_, guard_bytes, PROT_NONE);
  }

  char* memory_ = nullptr;
};

}  // namespace ow::emulate
