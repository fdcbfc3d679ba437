// Arranges a phase as a series of loops over one tile of blocks.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_STAGES_H
#define FUSESTEP_COMPILER_TARGET_CPU_STAGES_H

#include "dialect/IR/Optim.h"

namespace fusestep::cpu {

struct Stage {
  /// Runs once for each block, before the loop.
  llvm::SmallVector<mlir::Operation *> once;
  /// Runs for each element.
  llvm::SmallVector<mlir::Operation *> loop;
  /// Gathered by the loop, for later stages.
  llvm::SmallVector<optim::ReduceOp> reductions;
};

/// A reduction's result is known only after a loop over the whole block, so
/// what uses it needs a later loop. Without
/// blocks there is one stage.
struct Stages {
  explicit Stages(optim::PhaseOp phase);

  /// Zero in a phase that computes nothing for each block.
  int64_t block = 0;
  /// Runs once for the call.
  llvm::SmallVector<mlir::Operation *> uniform;
  llvm::SmallVector<Stage> stages;
  /// Element values that a later stage needs. They wait on the stack, which for
  /// one tile stays in the first-level cache.
  llvm::SetVector<mlir::Value> carried;
  /// Block values that a loop needs, which wait there too.
  llvm::SetVector<mlir::Value> spread;
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_STAGES_H
