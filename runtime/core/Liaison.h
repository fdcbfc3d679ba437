// Fits collectives between the segments of one device's work.

#ifndef FUSESTEP_RUNTIME_CORE_LIAISON_H
#define FUSESTEP_RUNTIME_CORE_LIAISON_H

#include "runtime/core/Loans.h"
#include "runtime/core/Packs.h"
#include "runtime/core/States.h"

namespace fusestep::runtime {

/// Plans differ in their number of segments, and ranks in their parameters. So
/// that all meet at each collective, the jobs' segments are lined up: by the
/// pools before them, then by the turn of a lent matrix, and then by the
/// collectives since the last pool.
class Liaison final : public Interlude {
public:
  /// Rewrites the work, if any of it needs other ranks. It must then last until
  /// it has run.
  void arrange(Work &work, fusestep_device device,
               const fusestep_collectives &host, const Allocator &allocate);

  /// Whether the work moves tensors, which no kernel can be told to skip.
  [[nodiscard]] bool hasLoans() const { return !loans.empty(); }

  void open() override;
  void follow(size_t segment) override;

private:
  [[nodiscard]] size_t getSegment(size_t epoch, size_t turn,
                                  size_t round) const {
    return (((epoch * loans.countTurns()) + turn) * rounds) + round;
  }
  void lineUp(Job &job, size_t segments);

  fusestep_collectives host{};
  Loans loans;
  Packs packs;
  size_t rounds = 1;
  /// What the jobs' spans point into.
  std::deque<std::vector<Plan::Segment>> timetables;
  std::deque<std::vector<const Tensor *>> lists;

  Memory room;
  size_t roomBytes = 0;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_LIAISON_H
