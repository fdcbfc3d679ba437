// Writes a scheduled plan as CUDA C++.

#ifndef FUSESTEP_COMPILER_TARGET_CUDA_EMITCUDA_H
#define FUSESTEP_COMPILER_TARGET_CUDA_EMITCUDA_H

#include "dialect/IR/Optim.h"

namespace fusestep::cuda {

/// The kernels are those that fusestep/cuda_table.h describes.
mlir::FailureOr<std::string> emitCuda(optim::PlanOp plan);

} // namespace fusestep::cuda

#endif // FUSESTEP_COMPILER_TARGET_CUDA_EMITCUDA_H
