// Decides which phases a plan has, and what each computes.

#ifndef FUSESTEP_COMPILER_PLAN_PLACEMENT_H
#define FUSESTEP_COMPILER_PLAN_PLACEMENT_H

#include "dialect/IR/Optim.h"

#include <vector>

namespace fusestep {

struct Placement {
  optim::PhaseKind kind;
  /// Of a sweep.
  optim::Space space;
  /// In the plan's order, less the constants. Several sweeps may compute the
  /// same element value, and the group's phase repeats what it needs.
  llvm::SmallVector<mlir::Operation *> ops;
};

/// Whether the result of `op` is complete only once its phase has ended.
bool isBoundary(mlir::Operation *op);

/// The phases of an expanded plan, in order, with the fewest sweeps that its
/// reductions and the epochs of its pools allow. It adds `optim.spread` where a
/// value must pass through a phase of another kind.
mlir::FailureOr<std::vector<Placement>> place(optim::PlanOp plan);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_PLAN_PLACEMENT_H
