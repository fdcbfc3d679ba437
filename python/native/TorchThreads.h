// Lends torch's OpenMP threads to the runtime. They spin for a while after each
// of torch's operations, and would fight a second pool for the cores.

#ifndef FUSESTEP_PYTHON_NATIVE_TORCHTHREADS_H
#define FUSESTEP_PYTHON_NATIVE_TORCHTHREADS_H

#include "fusestep/runtime.h"

namespace fusestep::python {

/// Null if torch has no OpenMP, and in a forked child, where GNU OpenMP would
/// wait for threads that the child does not have.
fusestep_parallel getTorchThreads();

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_TORCHTHREADS_H
