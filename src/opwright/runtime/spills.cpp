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
void move_aside(Table& table, S* first, uint64_t lanes) {
  for (Line* line = nullptr; lanes; lanes &= lanes - 1) {
    S* const element = first + __builtin_ctzll(lanes);
    const uintptr_t position = reinterpret_cast<uintptr_t>(element) / sizeof(S) % line_items;
    const uintptr_t start = reinterpret_cast<uintptr_t>(element - position);
    if (!line || line->first != start) line = &table.find(start);
    line->sums[position] += *element;
    *element = 0;
  }
}

template <class S>
void add_back(const Line& line) {
  for (int i = 0; i < line_items; ++i) {
    // The others may lie outside the buffer, or belong to another thread.
    if (line.sums[i] != 0) reinterpret_cast<S*>(line.first)[i] += line.sums[i];
  }
}

}  // namespace

void* spill(void* state, void* first, uint64_t lanes, int32_t item_bytes) {
  Table* table = state ? static_cast<Table*>(state) : Table::create(32, item_bytes);
  if (4 * table->used >= 3 * table->capacity) table = doubled(table);  // then five more lines fit
  item_bytes == 4 ? move_aside(*table, static_cast<float*>(first), lanes)
                  : move_aside(*table, static_cast<double*>(first), lanes);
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
