// Writes the operations of a phase as CUDA C++.

#ifndef FUSESTEP_COMPILER_TARGET_CUDA_STATEMENTS_H
#define FUSESTEP_COMPILER_TARGET_CUDA_STATEMENTS_H

#include "dialect/IR/Optim.h"

namespace fusestep::cuda {

/// What one kernel does of a phase.
struct Body {
  optim::PhaseOp phase;
  std::string name;
  bool stores = true;
  bool accumulates = true;
  /// It goes through tiles, which cut across a format's blocks.
  bool tiled = false;
};

/// The prelude's class for the total that `op` adds to.
std::string spellTotal(optim::AccumulateOp op);

/// The statements of `body`, in terms of `job` and, in a loop, the cursor `at`.
/// Their tables are declared in `globals`.
mlir::FailureOr<std::string> emitStatements(const Body &body,
                                            llvm::raw_ostream &globals);

} // namespace fusestep::cuda

#endif // FUSESTEP_COMPILER_TARGET_CUDA_STATEMENTS_H
