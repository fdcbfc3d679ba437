// BLAS's gemm on the oneDNN inside torch, which exports only its inner kernels.

#ifndef FUSESTEP_PYTHON_NATIVE_TORCHGEMM_H
#define FUSESTEP_PYTHON_NATIVE_TORCHGEMM_H

#include "fusestep/blas.hpp"

namespace fusestep::python {

/// For float or blas::Bf16; null if this torch has no such kernel. The routine
/// runs on the calling thread, and takes no length of zero.
template <typename Operand> blas::Gemm<Operand, float> *findOneDnnGemm();

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_TORCHGEMM_H
