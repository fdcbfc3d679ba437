// Linear algebra on the CPU; docs/linear-algebra.md has the methods.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_ALGEBRA_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_ALGEBRA_H

#include "runtime/core/LinearAlgebra.h"
#include "runtime/cpu/algebra/Team.h"
#include "runtime/cpu/algebra/Workspace.h"

#include <memory>

namespace fusestep::runtime::cpu {

/// Opens no library until a call is prepared. Calls come from outside any
/// parallel region. Either all threads make a call together, or they work
/// apart, each on calls of its own. The results have the same bits.
class Algebra final : public LinearAlgebra {
public:
  /// A team and its workspace.
  struct Desk {
    void run(const Routine &call) const;

    Team team;
    Workspace room;
  };

  /// The number of threads must not change between preparing and running.
  explicit Algebra(const Threads &threads) : threads(threads) {}

  void prepare(const Routine &call) override;
  void run(const Routine &call) override;

  /// Lets `share` make a call that has been prepared, unless a workspace for
  /// each thread would take too much memory.
  [[nodiscard]] bool prepareApart(const Routine &call);

  /// As Team::share, and `task` also gets a desk of its thread's own.
  template <typename Task> void share(int64_t tasks, const Task &task) {
    const Libraries::Restraint restraint(libraries);
    getTeam().share(tasks, [&](int64_t index, int32_t member) {
      task(index, member, Desk{getLoner(), getRoom().skip(member, deskBytes)});
    });
  }

private:
  [[nodiscard]] Team getTeam() const { return {libraries, threads}; }
  [[nodiscard]] Team getLoner() const { return {libraries, threads.count}; }
  [[nodiscard]] Workspace getRoom() const {
    return Workspace(static_cast<std::byte *>(memory.get()));
  }
  void reserve(size_t wanted);

  const Threads &threads;
  Libraries libraries;
  std::unique_ptr<void, void (*)(void *)> memory{nullptr, std::free};
  size_t bytes = 0;
  int32_t desks = 0;
  size_t deskBytes = 0;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_ALGEBRA_H
