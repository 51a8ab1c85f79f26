// Counts what a launch would ask of a GPU's memory. docs/cuda.md has the model.
//
// Each thread's accesses are recorded. The nth access from one line of each thread of a warp is then one instruction,
// whose distinct 32-byte sectors pass through the warp's share of the first-level cache.
#pragma once

#include <opwright/emulate/engine.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace ow::emulate {

class Counters {
 public:
  explicit Counters(int threads) : threads_(threads) {}

  void record(int thread, const char* name, const void* address, Touch kind, int line) {
    Trace& trace = threads_[thread];
    if (++trace.length > max_events) return;
    const int site = 3 * line + int(kind);
    trace.events.push_back({name, reinterpret_cast<uintptr_t>(address), site, trace.seen[site]++, kind});
  }

  void add_steps(int thread, int64_t count) { threads_[thread].steps += count; }

  void end_block() {
    for (size_t first = 0; first < threads_.size(); first += warpSize) {
      run_warp(&threads_[first], int(std::min<size_t>(warpSize, threads_.size() - first)));
    }
    for (Trace& trace : threads_) {
      steps_ = std::max(steps_, trace.steps);
      trace = Trace();
    }
  }

  // As JSON. `scale` is the number of blocks for each one that ran.
  std::string report(uint64_t blocks, double scale) const {
    const auto number = [=](double count) { return std::to_string(int64_t(count * scale + 0.5)); };
    std::string text =
        "{\"threads\": " + std::to_string(blocks * threads_.size()) + ", \"steps\": " + std::to_string(steps_);
    text += ", \"atomics\": " + number(atomics_) + ", \"requested\": " + number(requested_) + ", \"sectors\": {";
    for (const auto& [name, moved] : moved_) {
      text += (text.back() == '{' ? "\"" : ", \"") + name + "\": [" + number(moved.read) + ", " +
              number(moved.written) + "]";
    }
    return text + "}}";
  }

 private:
  static constexpr int64_t max_events = 1 << 15;  // of one thread. The rest are taken to be like these
  static constexpr size_t cached_sectors = 128;   // 256 KiB for 64 warps

  struct Event {
    const char* name;
    uintptr_t address;
    int site, turn;
    Touch kind;
  };
  struct Trace {
    std::vector<Event> events;
    std::map<int, int> seen;  // by site
    int64_t length = 0, steps = 0;
  };
  struct Moved {
    double read = 0, written = 0;
  };
  struct Sector {
    uintptr_t number;
    bool is_loaded, is_dirty;
  };
  struct Instruction {
    const Event* first = nullptr;
    size_t time = 0;
    std::vector<uintptr_t> sectors;
  };

  void run_warp(const Trace* lanes, int count) {
    std::map<std::pair<int, int>, Instruction> by_site;
    double length = 0, recorded = 0, atomics = 0;
    for (const Trace* lane = lanes; lane < lanes + count; ++lane) {
      length += lane->length, recorded += lane->events.size();
      for (const Event& event : lane->events) {
        Instruction& instruction = by_site[{event.site, event.turn}];
        instruction.first = &event;
        instruction.time = std::max<size_t>(instruction.time, &event - lane->events.data());
        instruction.sectors.push_back(event.address / 32);
        atomics += event.kind == Touch::atomic;
      }
    }
    std::vector<Instruction*> program;
    for (auto& each : by_site) program.push_back(&each.second);
    std::stable_sort(program.begin(), program.end(), [](auto* a, auto* b) { return a->time < b->time; });
    const double weight = recorded ? length / recorded : 0;
    atomics_ += atomics * weight;
    std::vector<Sector> cache;  // the most recently used is last
    for (Instruction* instruction : program) {
      std::vector<uintptr_t>& sectors = instruction->sectors;
      std::sort(sectors.begin(), sectors.end());
      sectors.erase(std::unique(sectors.begin(), sectors.end()), sectors.end());
      requested_ += weight * sectors.size();
      Moved& moved = moved_[instruction->first->name];
      for (uintptr_t number : sectors) use(cache, number, instruction->first->kind, moved, weight);
    }
  }

  static void use(std::vector<Sector>& cache, uintptr_t number, Touch kind, Moved& moved, double weight) {
    const auto found = std::find_if(cache.begin(), cache.end(), [=](Sector each) { return each.number == number; });
    Sector sector = found == cache.end() ? Sector{number, false, false} : *found;
    if (found != cache.end() || cache.size() == cached_sectors)
      cache.erase(found == cache.end() ? cache.begin() : found);
    if (kind != Touch::write && !sector.is_loaded) moved.read += weight, sector.is_loaded = true;
    if (kind != Touch::read && !sector.is_dirty) moved.written += weight, sector.is_dirty = true;
    cache.push_back(sector);
  }

  std::vector<Trace> threads_;
  std::map<std::string, Moved> moved_;
  double requested_ = 0, atomics_ = 0;
  int64_t steps_ = 0;
};

}  // namespace ow::emulate
