// Runs one of `entries` on arrays from standard input, and writes its results to standard output.
// Usage: program INDEX COUNT PRESENT P N FLAG
#pragma once

#include <opwright/elementwise.h>
#include <stdio.h>

struct Entry {
  ow::abi::Loop* loop;
  size_t inputs, outputs, item_bytes;
};

template <class F, class S>
constexpr Entry entry() {
  return {ow::loop<F, S>, F::inputs, F::outputs, sizeof(S)};
}

extern const Entry entries[];

// <stdlib.h> is left out, so that it does not declare abs for the bodies.
template <class Number>
Number parse(const char* text, const char* format) {
  Number number = 0;
  sscanf(text, format, &number);
  return number;
}

int main(int, char** arguments) {
  const auto integer = [&](int i) { return parse<long>(arguments[i], "%ld"); };
  const Entry& chosen = entries[integer(1)];
  const size_t count = integer(2), bytes = count * chosen.item_bytes;
  ow::abi::Scalar scalars[3];
  scalars[0].real = parse<double>(arguments[4], "%lf");
  scalars[1].integer = integer(5);
  scalars[2].integer = integer(6);

  // Arrays are aligned only to their items, and lie end to end, so that a write past one spoils the next.
  static double memory[1 << 20];
  char* const start = reinterpret_cast<char*>(memory) + chosen.item_bytes;
  void* data[ow::abi::max_operands];
  for (size_t i = 0; i < chosen.inputs + chosen.outputs; ++i) data[i] = start + i * bytes;
  if (fread(start, bytes, chosen.inputs, stdin) != chosen.inputs || getchar() != EOF) return 1;
  chosen.loop(count, data, scalars, integer(3));
  return fwrite(data[chosen.inputs], bytes, chosen.outputs, stdout) != chosen.outputs;
}
