// A block's shared memory: its limits, and traps for reading it too early or writing past its end.
#pragma once

#include <opwright/cuda/geometry.h>
#include <opwright/emulate/runtime_api.h>
#include <string.h>

#include <vector>

namespace ow::emulate {

class SharedMemory {
 public:
  // It is at one address for as long as the host thread lives, since `extern __shared__` arrays keep a pointer to it.
  static unsigned char* dynamic() {
    alignas(128) static thread_local unsigned char bytes[capacity + fence];
    return bytes;
  }

  explicit SharedMemory(int64_t dynamic_bytes) : dynamic_bytes_(dynamic_bytes) {
    check_total();
    memset(dynamic() + dynamic_bytes, poison, fence);
  }

  void begin_block() {
    memset(dynamic(), poison, size_t(dynamic_bytes_));
    declared_.clear();
    static_bytes_ = 0;
  }

  // Every thread that passes a __shared__ variable calls this. The first of the block to do so poisons it.
  void declare(void* address, size_t bytes) {
    for (void* known : declared_) {
      if (known == address) return;
    }
    declared_.push_back(address);
    memset(address, poison, bytes);
    static_bytes_ += int64_t(bytes);
    if (static_bytes_ > detail::plain_shared_bytes) {
      detail::fail_launch("a kernel may have %" PRId64 " bytes of static shared memory; got %" PRId64
                          ". Give ow::launch a shared_bytes, and use ow::shared<U>().",
                          detail::plain_shared_bytes, static_bytes_);
    }
    check_total();
  }

  void end_launch() const {
    for (int64_t offset = dynamic_bytes_; offset < dynamic_bytes_ + fence; ++offset) {
      if (dynamic()[offset] == poison) continue;
      detail::fail_launch("a kernel wrote to byte %" PRId64 " of dynamic shared memory, but was launched with %" PRId64
                          " bytes. Give ow::launch the size in bytes: {grid, block, count * sizeof(U)}.",
                          offset, dynamic_bytes_);
    }
  }

 private:
  static constexpr int64_t capacity = cudaDevAttrMaxSharedMemoryPerBlockOptin, fence = 16 * 1024;
  static constexpr unsigned char poison = 0xff;  // NaN in every floating-point type

  void check_total() const {
    if (static_bytes_ + dynamic_bytes_ <= capacity) return;
    detail::fail_launch("the largest GPUs have %" PRId64
                        " bytes of shared memory for a block; the launch needs %" PRId64 ". Work in smaller tiles.",
                        capacity, static_bytes_ + dynamic_bytes_);
  }

  int64_t dynamic_bytes_, static_bytes_ = 0;
  std::vector<void*> declared_;
};

}  // namespace ow::emulate
