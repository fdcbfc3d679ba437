// One parameter's share of a step, checked and ready for a back end.

#ifndef FUSESTEP_RUNTIME_CORE_JOB_H
#define FUSESTEP_RUNTIME_CORE_JOB_H

#include "runtime/core/Group.h"

namespace fusestep::runtime {

struct Job {
  [[nodiscard]] bool prefetches(const Tensor &tensor) const {
    return tensor.managed && settings->isPaged(elements);
  }

  const Plan *plan;
  const Group *settings;
  size_t group;

  // By default a job only checks the plan's requirements.

  /// One for each of the plan's buffers; null for those that the back end
  /// provides: the step, the hyperparameters and the scalars.
  std::span<const Tensor *const> tensors{}; // NOLINT(*-redundant-member-init)
  int64_t elements = 0;
  /// The step count, on the device that runs the plan.
  int64_t *counter = nullptr;
  /// On the host, the number of this step for this parameter.
  int64_t step = 1;
  /// All tensors can be walked in the order of their memory.
  bool flat = true;
  /// The weight shares memory with another, so they must take turns.
  bool exclusive = false;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_JOB_H
