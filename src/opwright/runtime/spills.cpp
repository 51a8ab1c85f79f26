// The tables behind loop::Spills: for each line of 16 elements that has spilled, the sums that were moved aside.
#include <stdlib.h>

#include <new>

#include "call.h"

namespace ow::runtime {
namespace {

constexpr int line_items = 16;

struct Line {
  uintptr_t first;  // the address of its first element, or 0 while the slot is free
  double sums[line_items];
};

// A hash table with open addressing.
struct Table {
  int64_t capacity, used, item_bytes;
  Line* lines() { return reinterpret_cast<Line*>(this + 1); }

  static Table* create(int64_t capacity, int64_t item_bytes) {
    Table* const table = static_cast<Table*>(calloc(1, sizeof(Table) + capacity * sizeof(Line)));
    if (!table) throw std::bad_alloc();
    table->capacity = capacity, table->item_bytes = item_bytes;
    return table;
  }

  Line& find(uintptr_t first) {
    uint64_t slot = first * 0x9e3779b97f4a7c15u >> 32;
    while (lines()[slot &= capacity - 1].first && lines()[slot].first != first) ++slot;
    used += !lines()[slot].first;
    lines()[slot].first = first;
    return lines()[slot];
  }
};

Table* doubled(Table* old) {
  Table* const table = Table::create(2 * old->capacity, old->item_bytes);
  for (int64_t i = 0; i < old->capacity; ++i) {
    if (old->lines()[i].first) table->find(old->lines()[i].first) = old->lines()[i];
  }
  free(old);
  return table;
}

template <class S>
double take(void* element) {
  const S value = *static_cast<S*>(element);
  *static_cast<S*>(element) = 0;
  return value;
}

template <class S>
void add_back(const Line& line) {
  for (int i = 0; i < line_items; ++i) {
    // The others may lie outside the buffer, or belong to another thread.
    if (line.sums[i] != 0) reinterpret_cast<S*>(line.first)[i] += line.sums[i];
  }
}

}  // namespace

void* spill(void* state, void* element, int32_t item_bytes) {
  Table* table = state ? static_cast<Table*>(state) : Table::create(16, item_bytes);
  if (4 * table->used >= 3 * table->capacity) table = doubled(table);
  const uintptr_t address = reinterpret_cast<uintptr_t>(element), offset = address & (line_items * item_bytes - 1);
  Line& line = table->find(address - offset);
  item_bytes == 4 ? line.sums[offset / 4] += take<float>(element) : line.sums[offset / 8] += take<double>(element);
  return table;
}

void settle(void* state, bool adds_back) noexcept {
  Table* const table = static_cast<Table*>(state);
  for (int64_t i = 0; adds_back && i < table->capacity; ++i) {
    if (table->lines()[i].first) (table->item_bytes == 4 ? add_back<float> : add_back<double>)(table->lines()[i]);
  }
  free(table);
}

}  // namespace ow::runtime
