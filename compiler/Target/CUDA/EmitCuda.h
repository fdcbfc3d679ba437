// Writes a scheduled plan as CUDA C++.

#ifndef FUSESTEP_COMPILER_TARGET_CUDA_EMITCUDA_H
#define FUSESTEP_COMPILER_TARGET_CUDA_EMITCUDA_H

#include "dialect/IR/Optim.h"

namespace fusestep::cuda {

/// A scalar phase becomes one kernel, with a thread for each tensor. A sweep
/// becomes two: one for aligned, contiguous tensors, and one, whose name ends
/// in
/// "_strided", for the rest. All take the table of fusestep/cuda_table.h.
mlir::FailureOr<std::string> emitCuda(optim::PlanOp plan);

} // namespace fusestep::cuda

#endif // FUSESTEP_COMPILER_TARGET_CUDA_EMITCUDA_H
