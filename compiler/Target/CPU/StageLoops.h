// The vector loops of one stage.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_STAGELOOPS_H
#define FUSESTEP_COMPILER_TARGET_CPU_STAGELOOPS_H

#include "compiler/Target/CPU/Frame.h"

namespace fusestep::cpu {

/// Items that one pass through the stages covers.
struct Stretch {
  Stretch(mlir::Value start, mlir::Value length)
      : start(start), length(length) {}

  /// From the start of the call.
  mlir::Value start;
  mlir::Value length;
  /// The buffers of rows and columns that are vectors here, each at `start`.
  llvm::DenseMap<mlir::Value, mlir::Value> vectors;
  /// Those of which it needs only one value, each at that value.
  llvm::DenseMap<mlir::Value, mlir::Value> shared;
  /// Each item has its own place in the vectors, so totals only store to them.
  bool tiled = false;
};

/// Runs a stage over a stretch: interleaved registers while they are full, and
/// then one masked register at a time.
void emitLoops(Frame &frame, const Stage &stage, const Stretch &stretch);

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_STAGELOOPS_H
