// Shares library calls among the optimizer's threads. Each call stays on its
// thread, so no second pool competes with the host's.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_TEAM_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_TEAM_H

#include "runtime/cpu/algebra/Algebra.h"
#include "runtime/cpu/algebra/Libraries.h"

namespace fusestep::runtime::cpu {

class Team {
public:
  Team(const Libraries &libraries, const Threads &threads)
      : libraries(libraries), threads(&threads) {}
  /// The calling thread alone.
  explicit Team(const Libraries &libraries) : libraries(libraries) {}

  [[nodiscard]] int32_t getSize() const { return threads ? threads->count : 1; }

  /// Begins the tasks in order. Those under way at once have different members,
  /// which are less than the size and than `tasks`. Passes on an exception.
  template <typename Run> void share(int64_t tasks, const Run &run) const {
    // A copy of `run` might need memory, and by now a step must not fail.
    distribute(tasks, std::cref(run));
  }

  const Libraries &libraries;

private:
  void distribute(
      int64_t tasks,
      const std::function<void(int64_t task, int32_t member)> &run) const;

  const Threads *threads = nullptr;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_TEAM_H
