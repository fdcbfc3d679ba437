// A phase that calls a library, in the terms of a back end's linear algebra.

#ifndef FUSESTEP_RUNTIME_CORE_CALLS_H
#define FUSESTEP_RUNTIME_CORE_CALLS_H

#include "runtime/core/Job.h"
#include "runtime/core/LinearAlgebra.h"

#include <algorithm>

namespace fusestep::runtime {

struct LibraryCall {
  /// `bases` has the address of each of the plan's buffers, or is empty if the
  /// call is only to be prepared. With several `tensors`, the buffers of the
  /// others follow this job's.
  LibraryCall(const Job &job, const Plan::Call &call,
              std::span<std::byte *const> bases, int64_t tensors = 1);

  Routine routine;
  /// Unless null, the routine may be skipped if this is zero.
  const float *guard = nullptr;
  /// To be copied beforehand, whatever the guard.
  struct {
    void *to;
    const void *from;
    size_t bytes;
  } fallback{};
};

/// Brings together the items whose jobs multiply matrices of one shape, so that
/// their calls can be batched. None passes a job that must keep its turn.
template <typename Item> void sortByShape(std::span<Item> items, auto getJob) {
  const auto getRank = [&](const Item &item) {
    const Job *job = std::invoke(getJob, item);
    return std::pair(job->plan->hasMatrices ? job->shape : Grid{}, job);
  };
  const auto keepsTurn = [](const Job *job) {
    return job->exclusive || job->stager;
  };
  for (auto begin = items.begin(); begin != items.end();) {
    const auto end =
        std::ranges::find_if(begin + 1, items.end(), keepsTurn, getJob);
    if (!std::ranges::is_sorted(begin, end, {}, getRank))
      std::ranges::sort(begin, end, {}, getRank);
    begin = end;
  }
}

/// Refuses a weight that the plan's routines cannot take, on whichever rank.
void verifyCalls(const Plan &plan, Grid whole);

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_CALLS_H
