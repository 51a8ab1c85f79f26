// A block's shared memory: its limits, and traps for reading it too early or writing outside it.
#pragma once

#include <opwright/cuda/geometry.h>
#include <opwright/emulate/runtime_api.h>
#include <string.h>

#include <deque>
#include <vector>

namespace ow::emulate {

// Memory beside a shared array, which no kernel may write.
struct Fence {
  static constexpr int64_t bytes = 16 * 1024;
  unsigned char* start;

  void raise() const { memcpy(start, pattern(), bytes); }

  // The offset of the first byte that was written, or -1.
  int64_t breach() const {
    if (!memcmp(start, pattern(), bytes)) return -1;
    int64_t offset = 0;
    while (start[offset] == pattern()[offset]) ++offset;
    return offset;
  }

 private:
  // NaN in every floating-point type, and a signalling one in float and double, so that even `+=` changes it.
  const unsigned char* pattern() const {
    static const std::vector<uint64_t> words(bytes / 8 + 1, 0xfff5ffa5ffa5ffa5u);
    return reinterpret_cast<const unsigned char*>(words.data()) + reinterpret_cast<uintptr_t>(start) % 8;
  }
};

class SharedMemory {
 public:
  // It is at one address for as long as the host thread lives, since `extern __shared__` arrays keep a pointer to it.
  static unsigned char* dynamic() {
    alignas(128) static thread_local unsigned char bytes[capacity + 2 * Fence::bytes];
    return bytes + Fence::bytes;
  }

  static bool is_dynamic(const void* address) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(dynamic()) < uintptr_t(capacity);
  }

  // A static variable keeps its address too. It is aligned as `offset` is, and no further.
  static void* place(const char* name, size_t bytes, int64_t offset) {
    constexpr size_t period = 1024;
    Variable& variable = variables().emplace_back();
    variable.memory.resize(bytes + 2 * (Fence::bytes + period));
    unsigned char* lowest = variable.memory.data() + Fence::bytes;
    variable.name = name;
    variable.start = lowest + (size_t(offset) - reinterpret_cast<uintptr_t>(lowest)) % period;
    variable.bytes = int64_t(bytes);
    variable.raise_fences();
    memset(variable.start, poison, bytes);
    return variable.start;
  }

  // No kernel passes the declaration of a variable at namespace scope, so each block poisons all of those.
  // This is called while the library loads. Each host thread has its own copy of the variable, under the same name.
  static void declare_outside(const void* address) {
    for (const Variable& variable : variables()) {
      if (variable.start == address) outside().push_back(variable.name);
    }
  }

  // nvcc lays variables out in the order of their declarations, each at the alignment of its type.
  int64_t next_offset(size_t alignment) const {
    return int64_t((static_bytes_ + alignment - 1) / alignment * alignment);
  }

  SharedMemory(int64_t dynamic_bytes, bool may_be_large) : dynamic_bytes_(dynamic_bytes), may_be_large_(may_be_large) {
    check_total();
    Fence{dynamic() - Fence::bytes}.raise();
    Fence{dynamic() + dynamic_bytes}.raise();
    for (const Variable& variable : variables()) variable.raise_fences();
  }

  void begin_block() {
    memset(dynamic(), poison, size_t(dynamic_bytes_));
    for (const char* name : outside()) {
      for (const Variable& variable : variables()) {
        if (variable.name == name) memset(variable.start, poison, size_t(variable.bytes));
      }
    }
    declared_.clear();
    static_bytes_ = 0;
  }

  // Every thread that passes a __shared__ variable calls this. The first of the block to do so poisons it.
  void declare(void* address, size_t bytes, size_t alignment) {
    for (void* known : declared_) {
      if (known == address) return;
    }
    declared_.push_back(address);
    memset(address, poison, bytes);
    static_bytes_ = next_offset(alignment) + int64_t(bytes);
    if (static_bytes_ > detail::plain_shared_bytes) {
      detail::fail_launch("a kernel may have %" PRId64 " bytes of static shared memory; got %" PRId64
                          ". Give ow::launch a shared_bytes, and use ow::shared<U>().",
                          detail::plain_shared_bytes, static_bytes_);
    }
    check_total();
  }

  void end_launch() const {
    for (const Variable& variable : variables()) {
      const int64_t before = variable.before().breach(), after = variable.after().breach();
      if (before < 0 && after < 0) continue;
      detail::fail_launch("a kernel wrote to byte %" PRId64 " of the __shared__ variable %s, which has %" PRId64
                          " bytes. Check the index against its size.",
                          after < 0 ? before - Fence::bytes : variable.bytes + after, variable.name, variable.bytes);
    }
    if (const int64_t offset = Fence{dynamic() - Fence::bytes}.breach(); offset >= 0) {
      detail::fail_launch("a kernel wrote to byte %" PRId64 " of dynamic shared memory. Check for a negative index.",
                          offset - Fence::bytes);
    }
    if (const int64_t offset = Fence{dynamic() + dynamic_bytes_}.breach(); offset >= 0) {
      detail::fail_launch("a kernel wrote to byte %" PRId64 " of dynamic shared memory, but was launched with %" PRId64
                          " bytes. Give ow::launch the size in bytes: {grid, block, count * sizeof(U)}.",
                          dynamic_bytes_ + offset, dynamic_bytes_);
    }
  }

 private:
  static constexpr int64_t capacity = cudaDevAttrMaxSharedMemoryPerBlockOptin;
  static constexpr unsigned char poison = 0xff;  // NaN in every floating-point type

  struct Variable {
    std::vector<unsigned char> memory;
    const char* name;
    unsigned char* start;
    int64_t bytes;

    Fence before() const { return {start - Fence::bytes}; }
    Fence after() const { return {start + bytes}; }
    void raise_fences() const { before().raise(), after().raise(); }
  };

  static std::deque<Variable>& variables() {
    static thread_local std::deque<Variable> all;
    return all;
  }

  static std::vector<const char*>& outside() {
    static std::vector<const char*> names;
    return names;
  }

  void check_total() const {
    if (!may_be_large_ && static_bytes_ + dynamic_bytes_ > detail::plain_shared_bytes) {
      detail::fail_launch("static and dynamic shared memory come to %" PRId64
                          " bytes. Ask for more than 48 KiB with cudaFuncSetAttribute, or use ow::launch.",
                          static_bytes_ + dynamic_bytes_);
    }
    if (static_bytes_ + dynamic_bytes_ <= capacity) return;
    detail::fail_launch("the largest GPUs have %" PRId64
                        " bytes of shared memory for a block; the launch needs %" PRId64 ". Work in smaller tiles.",
                        capacity, static_bytes_ + dynamic_bytes_);
  }

  int64_t dynamic_bytes_, static_bytes_ = 0;
  bool may_be_large_;
  std::vector<void*> declared_;
};

}  // namespace ow::emulate
