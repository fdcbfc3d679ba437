// One parameter's share of a step, checked and ready for a back end.

#ifndef FUSESTEP_RUNTIME_CORE_JOB_H
#define FUSESTEP_RUNTIME_CORE_JOB_H

#include "runtime/core/Plan.h"
#include "runtime/core/Tensor.h"

#include <span>

namespace fusestep::runtime {

struct Job {
  const Plan *plan;
  /// One for each of the plan's buffers; null for those that the back end
  /// provides: the step, the hyperparameters and the scalars.
  std::span<const Tensor *const> tensors;
  const double *hypers;
  /// The number of this step for this parameter, from 1.
  int64_t step;
  int64_t elements;
  /// All tensors can be walked in the order of their memory.
  bool flat;
  /// The weight shares memory with another, so they must take turns.
  bool exclusive;
  size_t group;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_JOB_H
