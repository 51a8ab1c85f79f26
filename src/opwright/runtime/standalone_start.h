// Picks among the parts of a standalone library when it is loaded. This alone is compiled for every processor.
#pragma once

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "standalone.h"

namespace ow::standalone {

enum Level { baseline, avx2, avx512 };

using Constructor = void (*)();

// A module or a runtime, sealed; see sealed.ld.
template <class Entry>
struct Part {
  Level level;
  Entry* entry;
  const Constructor *begin, *end;
};

// The twin of build/isa.py.
inline Level supported() {
#if defined(__x86_64__)
  const auto has = [](uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d;
  constexpr unsigned older = bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B | bit_MOVBE;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, older | bit_AVX | bit_FMA | bit_F16C | bit_OSXSAVE)) return baseline;
  unsigned saved;  // the registers that the kernel saves
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has(saved, 0x6) || !__get_cpuid(0x80000001, &a, &b, &c, &d) || !has(c, bit_LZCNT)) return baseline;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2 | bit_BMI | bit_BMI2)) return baseline;
  const bool wide = has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | unsigned(bit_AVX512VL));
  return wide && has(saved, 0xe6) ? avx512 : avx2;
#else
  return baseline;
#endif
}

inline Level allowed() {
  const char* text = getenv("OPWRIGHT_ISA");
  const Level ceiling = !text ? avx512 : !strcmp(text, "baseline") ? baseline : !strcmp(text, "avx2") ? avx2 : avx512;
  return ceiling < supported() ? ceiling : supported();
}

// Runs the constructors of the best part. `parts` are in rising order, and the first is for the baseline.
template <class Entry, int N>
Entry* choose(const Part<Entry> (&parts)[N]) {
  static const Level level = allowed();
  const Part<Entry>* best = parts + N - 1;
  while (best->level > level) --best;
  for (const Constructor* constructor = best->begin; constructor != best->end; ++constructor) (*constructor)();
  return best->entry;
}

inline Enter* enter = nullptr;

// torch gives a boxed kernel no context, so each operator has its own.
template <int32_t index>
void kernel(uint64_t* stack, uint64_t, uint64_t) {
  enter(index, stack);
}

}  // namespace ow::standalone
