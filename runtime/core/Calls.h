// A phase that calls a library, in the terms of a back end's linear algebra.

#ifndef FUSESTEP_RUNTIME_CORE_CALLS_H
#define FUSESTEP_RUNTIME_CORE_CALLS_H

#include "runtime/core/Job.h"
#include "runtime/core/LinearAlgebra.h"

#include <variant>

namespace fusestep::runtime {

struct LibraryCall {
  /// `bases` has the address of each of the plan's buffers, or is empty if the
  /// call is only to be prepared.
  LibraryCall(const Job &job, const Plan::Call &call,
              std::span<std::byte *const> bases);

  std::variant<Product, Leading> routine;
  /// Unless null, the routine may be skipped if this is zero.
  const float *guard = nullptr;
  /// To be copied beforehand, whatever the guard.
  struct {
    void *to;
    const void *from;
    size_t bytes;
  } fallback{};
};

/// Refuses a weight that the plan's routines cannot take, on whichever rank.
void verifyCalls(const Plan &plan, Grid whole);

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_CALLS_H
