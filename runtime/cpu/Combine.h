// Puts together the results of chunks, and of tensors, in a fixed order.

#ifndef FUSESTEP_RUNTIME_CPU_COMBINE_H
#define FUSESTEP_RUNTIME_CPU_COMBINE_H

#include "runtime/core/Job.h"

namespace fusestep::runtime::cpu {

double getIdentity(Plan::Combine combine);

/// Combines `count` arrays of `length`, which follow each other, into one.
template <typename Real>
void fold(Plan::Combine combine, const Real *partials, int64_t count,
          int64_t length, Real *total);

/// `room` must have the capacity for all the shares.
void pool(const Pooling &pooling, std::vector<std::pair<double, double>> &room);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_COMBINE_H
