// Shares library calls among the optimizer's threads. Each call stays on its
// thread, so no second pool competes with the host's.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_TEAM_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_TEAM_H

#include "runtime/cpu/algebra/Libraries.h"

#include <algorithm>

namespace fusestep::runtime::cpu {

/// The optimizer's parallel region. `run` may call a task on fewer threads than
/// are wanted.
struct Threads {
  int32_t count;
  std::function<void(void (*task)(void *), void *argument, int32_t wanted)> run;
};

class Team {
public:
  Team(const Libraries &libraries, const Threads &threads)
      : libraries(libraries), size(threads.count), threads(&threads) {}
  /// The calling thread alone. It cuts work as a team of this size would, and
  /// so gets the same bits.
  Team(const Libraries &libraries, int32_t size)
      : libraries(libraries), size(size) {}

  [[nodiscard]] int32_t getSize() const { return size; }
  /// The most that work on so many tasks at once.
  [[nodiscard]] int32_t countMembers(int64_t tasks) const {
    return std::min<int64_t>(threads ? size : 1, tasks);
  }

  /// Begins the tasks in order. Those under way at once have different members,
  /// numbered from zero. Passes on an exception.
  template <typename Run> void share(int64_t tasks, const Run &run) const {
    // A copy of `run` might need memory, and by now a step must not fail.
    distribute(tasks, std::cref(run));
  }

  const Libraries &libraries;

private:
  void distribute(
      int64_t tasks,
      const std::function<void(int64_t task, int32_t member)> &run) const;

  int32_t size;
  const Threads *threads = nullptr;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_TEAM_H
