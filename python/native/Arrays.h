// Buffers that come as DLPack capsules, for fusestep.arrays. A capsule is only
// borrowed: it still owns its tensor, and the caller keeps it alive.

#ifndef FUSESTEP_PYTHON_NATIVE_ARRAYS_H
#define FUSESTEP_PYTHON_NATIVE_ARRAYS_H

#include "python/native/Binder.h"

namespace fusestep::python {

/// `label` is for messages.
void addArray(Binder &binder, size_t group, PyObject *capsule,
              const char *label);

/// `capsules` is a list with a gradient, or None, for each parameter.
void stepArrays(Binder &binder, PyObject *capsules);

void setThreads(Binder &binder, int32_t threads);

/// These take a path as bytes.
void saveState(Binder &binder, PyObject *path);
void restoreState(Binder &binder, PyObject *path);

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_ARRAYS_H
