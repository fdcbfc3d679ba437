// Lends the runtime the BLAS and LAPACK inside torch, so that matrix rules need
// nothing else installed.

#ifndef FUSESTEP_PYTHON_NATIVE_TORCHBLAS_H
#define FUSESTEP_PYTHON_NATIVE_TORCHBLAS_H

namespace fusestep::python {

/// A fusestep_find_routine. It finds nothing until torch has been imported.
void *findTorchRoutine(const char *name);

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_TORCHBLAS_H
