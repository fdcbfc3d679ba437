// The rounds in which the CPU's back end calls libraries.

#include "runtime/core/Calls.h"
#include "runtime/cpu/Backend.h"

namespace fusestep::runtime::cpu {
namespace {

/// About as much of a matrix as keeps a thread busy in its products.
constexpr int64_t elementsPerThread = int64_t{1} << 15;

} // namespace

/// Tensors of one shape take equally long, so they are batched: a thread takes
/// one through all of the round's calls, in its own cache and with no waiting.
void Backend::prepareCalls(std::span<Stint> round) {
  while (!round.empty()) {
    const Job &job = *round.front().progress->job;
    const auto end = std::ranges::find_if(round, [&](const Stint &stint) {
      const Job &other = *stint.progress->job;
      return other.plan != job.plan || other.shape != job.shape ||
             stint.phases.data() != round.front().phases.data();
    });
    std::span alike(round.begin(), end);
    round = {end, round.end()};
    if (job.elements == 0)
      continue;

    // The last few are better shared, if each has work for more threads.
    const int64_t left = std::ssize(alike) % team.count;
    int64_t apart = std::ssize(alike) -
                    (left < job.elements / elementsPerThread ? left : 0);
    for (const Plan::Phase &phase : alike.front().phases) {
      const Routine routine = LibraryCall(job, phase.call, {}).routine;
      algebra.prepare(routine);
      if (apart > 0 && !algebra.prepareApart(routine))
        apart = 0;
    }
    for (Stint &stint : alike.first(apart))
      stint.apart = true;
  }
}

void Backend::makeCalls(std::span<const Stint> round) {
  const auto make = [&](const Stint &stint, Caller &caller, auto &maker) {
    for (const Plan::Phase &phase : stint.phases)
      if (const std::optional<Routine> routine =
              caller.beginCall(*stint.progress->job, getRoom(stint), phase))
        maker.run(*routine);
  };
  for (const Stint &stint : round)
    if (!stint.apart)
      make(stint, callers.front(), algebra);
  if (std::ranges::none_of(round, &Stint::apart))
    return;
  // Shapes are in order, so the last tend to take longest.
  algebra.share(std::ssize(round),
                [&](int64_t task, int32_t member, const Algebra::Desk &desk) {
                  if (const Stint &stint = round.rbegin()[task]; stint.apart)
                    make(stint, callers[member], desk);
                });
}

} // namespace fusestep::runtime::cpu
