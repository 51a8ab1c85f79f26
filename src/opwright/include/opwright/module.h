// How generated code describes its operators to the runtime. Internal, like abi.h.
#pragma once

#include <opwright/abi.h>

namespace ow::abi {

// An integer in a shape expression. It remembers an overflow or a division by zero.
struct Size {
  int64_t value;
  bool valid;

  constexpr Size(int64_t value = 0, bool valid = true) : value(value), valid(valid) {}

  friend Size operator+(Size a, Size b) {
    a.valid &= !__builtin_add_overflow(a.value, b.value, &a.value) & b.valid;
    return a;
  }
  friend Size operator-(Size a, Size b) {
    a.valid &= !__builtin_sub_overflow(a.value, b.value, &a.value) & b.valid;
    return a;
  }
  friend Size operator*(Size a, Size b) {
    a.valid &= !__builtin_mul_overflow(a.value, b.value, &a.value) & b.valid;
    return a;
  }
  // Division rounds down, as Python's // does.
  friend Size operator/(Size a, Size b) {
    if (b.value == 0 || (b.value == -1 && a.value == INT64_MIN)) return {0, false};
    const bool down = a.value % b.value != 0 && (a.value < 0) != (b.value < 0);
    return {a.value / b.value - down, a.valid && b.valid};
  }
  friend Size operator%(Size a, Size b) { return a - a / b * b; }
  static Size min(Size a, Size b) { return {a.value < b.value ? a.value : b.value, a.valid && b.valid}; }
  static Size max(Size a, Size b) { return {a.value > b.value ? a.value : b.value, a.valid && b.valid}; }
};

// One word of a shape pattern.
struct Axis {
  enum Kind { plain, group, bounded };
  const char* text;
  Kind kind;
  int32_t symbol;  // the group, or the k of "k<=n"
  Size (*size)(const Size* symbols, const Argument* arguments);
};

// Matches one axis of one argument, and binds `symbol` from it unless that is -1 or already bound.
struct Step {
  int32_t parameter, axis, symbol;
};

enum class Kind { tensor, real, integer, boolean, tuple, text, list };
// A `strided` tensor is not made contiguous.
enum Flags { required = 0, optional = 1, mutated = 2, strided = 4 };

template <class T>
struct List {
  const T* items = nullptr;
  int32_t size = 0;

  constexpr List() = default;
  template <int32_t N>
  constexpr List(const T (&array)[N]) : items(array), size(N) {}
  const T* begin() const { return items; }
  const T* end() const { return items + size; }
  const T& operator[](int32_t i) const { return items[i]; }
};

// A parameter, a result or a save.
struct Parameter {
  const char* name;
  Kind kind = Kind::tensor;
  int32_t flags = required;
  // A tuple's length. For an elementwise result, the input whose shape and dtype it has, or -1 for the common ones.
  int32_t detail = -1;
  DType dtype = DType::generic;
  List<Axis> shape = {};
  List<const char*> choices = {};  // of a Literal
};

enum class Form { elementwise, kernel, loop };

struct Signature {
  const char* name;
  Form form;
  int32_t order;  // of a derivative, whose last parameter has a bit for each result that is needed; else 0
  List<Parameter> parameters;
  List<Parameter> results;  // saves come last
  int32_t saves = 0;
  List<DType> dtypes = {};  // what T may be
  List<const char*> symbols = {};
  List<Step> steps = {};
};

struct Nest;  // in loop/nest.h

// One compiled function. Exactly one of `loop`, `launch`, `kernel` and `nest` is set.
struct Entry {
  const char* key;  // the derivative, such as "vjp.jvp"; empty for the operator itself
  const Signature* signature;
  Target target;
  DType dtype;  // T; generic for a kernel that has no T; for an elementwise function, see code_dtype()
  Loop* loop = nullptr;
  Launch* launch = nullptr;
  Kernel* kernel = nullptr;
  Loop* pairs = nullptr;  // does what `loop` does, on `count` pairs of bfloat16
  const Nest* nest = nullptr;
  Mend* mend = nullptr;  // beside the `loop` of a derivative, in its careful variant
};

// A module exports one such function.
using Open = void(const Host* runtime, List<Entry>* entries);

}  // namespace ow::abi
