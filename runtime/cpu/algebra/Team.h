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
  void
  share(int64_t tasks,
        const std::function<void(int64_t task, int32_t member)> &run) const;

  const Libraries &libraries;

private:
  const Threads *threads = nullptr;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_TEAM_H
