// Tells the runtime about shards, and lends it a Python object's collectives.

#ifndef FUSESTEP_PYTHON_NATIVE_COLLECTIVES_H
#define FUSESTEP_PYTHON_NATIVE_COLLECTIVES_H

#include "python/native/Object.h"

#include "fusestep/runtime.h"

namespace fusestep::python {

/// `cuts` is a tuple with the four members of each fusestep_cut in turn.
void setShard(fusestep_optimizer *optimizer, size_t param, PyObject *shape,
              PyObject *cuts, PyObject *peers);

/// A tuple of a state's whole shape, and the bits of the cuts that divide it.
Object getWholeState(fusestep_optimizer *optimizer, size_t param, size_t state);

/// The caller keeps `collectives` alive. If one of its methods raises, the step
/// fails with Python's error still set.
void lendCollectives(fusestep_optimizer *optimizer, PyObject *collectives);

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_COLLECTIVES_H
