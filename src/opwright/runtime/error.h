// Messages and failures. The operator's name is put in front where a call returns to torch.
#pragma once

#include <stdint.h>

#include <initializer_list>
#include <string>

namespace ow::runtime {

struct Sizes {
  const int64_t* items;
  int64_t rank;

  int64_t operator[](int64_t axis) const { return items[axis]; }
};

// A piece of a message. It formats nothing until a message is needed, which keeps checks cheap to run and compile.
struct Piece {
  const char* text = nullptr;
  const int64_t* sizes = nullptr;
  int64_t number = 0;
  bool is_shape = false;

  Piece(const char* text) : text(text) {}
  Piece(const std::string& text) : text(text.c_str()) {}
  Piece(int64_t number) : number(number) {}
  Piece(int32_t number) : number(number) {}
  Piece(Sizes shape) : sizes(shape.items), number(shape.rank), is_shape(true) {}
};

// How some messages start. Python tells them by these words, in every release.
constexpr const char *not_built = "no code is built for ", *cuda_full = "CUDA out of memory.";
constexpr const char* interrupted = "interrupted by a signal.";

std::string join(std::initializer_list<Piece> pieces);
[[noreturn]] __attribute__((cold)) void fail(std::initializer_list<Piece> pieces);

// Rethrows the exception in flight as the std::runtime_error that torch turns into RuntimeError.
[[noreturn]] void rethrow_for_torch(const char* operator_name);

// torch's C functions only return a code, and print the cause themselves.
inline void check(int32_t status, const char* action) {
  if (status != 0) fail({"torch failed to ", action, "."});
}

}  // namespace ow::runtime
