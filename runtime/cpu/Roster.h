// Decides which thread runs which task of a parallel region.

#ifndef FUSESTEP_RUNTIME_CPU_ROSTER_H
#define FUSESTEP_RUNTIME_CPU_ROSTER_H

#include <atomic>
#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

namespace fusestep::runtime::cpu {

/// A region's tasks come in turns, and each seat has an equal run of every
/// turn's. A thread does its own run, and then helps with the others. So it
/// meets the same data in turn after turn, and step after step. That matters
/// most where cores do not share a cache, as on AMD's chiplets: what one has
/// read is as far from the other as memory is.
class Roster {
public:
  void reserve(size_t mostSeats, size_t turns);

  /// Begins a region, within what has been reserved.
  void open(size_t wanted, size_t turns);

  /// The seat that this thread had last, if it can. Nothing if a host has sent
  /// more threads than were wanted.
  std::optional<size_t> takeSeat();

  /// Calls `run` with numbers below `tasks`, until none of the turn's is left
  /// to begin. So no seat needs to be taken.
  template <typename Run>
  void serve(size_t seat, size_t turn, int64_t tasks, bool backward, Run run) {
    for (size_t i = 0; i < present; ++i) {
      const size_t owner = (seat + i) % present;
      const int64_t begin = tasks * owner / present;
      const int64_t end = tasks * (owner + 1) / present;
      const std::atomic_ref begun(counts[(turn * present) + owner].begun);
      // Looking first spares a write to the line of each run that is over.
      while (begun < end - begin)
        if (const int64_t k = begun++; k < end - begin)
          run(backward ? end - 1 - k : begin + k);
    }
  }

private:
  struct Seat {
    std::thread::id last;
    bool taken = false;
  };
  struct alignas(64) Count {
    int64_t begun = 0;
  };

  std::vector<Seat> seats;
  std::vector<Count> counts;
  size_t present = 0;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ROSTER_H
