#include "python/native/Arrays.h"

#include "fusestep/dlpack.hpp"

namespace fusestep::python {
namespace {

/// DLManagedTensorVersioned, which is newer than Debian 12's dlpack.h.
struct Versioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(Versioned *);
  uint64_t flags;
  DLTensor tensor;
};

constexpr uint64_t readOnlyFlag = 1, copiedFlag = 2;

Tensor unpack(PyObject *capsule, bool written) {
  if (PyCapsule_IsValid(capsule, "dltensor"))
    return fromDlpack(static_cast<const DLManagedTensor *>(
                          PyCapsule_GetPointer(capsule, "dltensor"))
                          ->dl_tensor);
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned"))
    throw Error(FUSESTEP_INVALID, "__dlpack__ did not give an unused capsule");
  const auto &managed = *static_cast<const Versioned *>(
      PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  if (managed.major != 1)
    throw Error(FUSESTEP_UNSUPPORTED, "its DLPack is newer than version 1");
  if (written && (managed.flags & readOnlyFlag) != 0)
    throw Error(FUSESTEP_INVALID, "it is read-only");
  if (written && (managed.flags & copiedFlag) != 0)
    throw Error(FUSESTEP_INVALID, "it can be exported only as a copy");
  return fromDlpack(managed.tensor);
}

Tensor view(PyObject *capsule, bool written, const std::string &label) {
  try {
    return unpack(capsule, written);
  } catch (const Error &error) {
    throw Error(error.status(), (label + ": " + error.what()).c_str());
  }
}

const char *toPath(PyObject *bytes) {
  char *path = nullptr;
  if (PyBytes_AsStringAndSize(bytes, &path, nullptr) != 0)
    throw PythonError();
  return path;
}

} // namespace

void addArray(Binder &binder, size_t group, PyObject *capsule,
              const char *label) {
  binder.optimizer.addParam(group, view(capsule, /*written=*/true, label));
}

void stepArrays(Binder &binder, PyObject *capsules) {
  for (Py_ssize_t i = 0; i < PyList_Size(capsules); ++i)
    if (PyObject *capsule = PyList_GetItem(capsules, i); capsule == Py_None)
      binder.optimizer.unbind(i, "grad");
    else
      binder.optimizer.bind(
          i, "grad",
          view(capsule, /*written=*/false, "gradient " + std::to_string(i)));
  checkPython();
  const WithoutGil unlocked;
  binder.optimizer.step();
}

void setThreads(Binder &binder, int32_t threads) {
  binder.optimizer.setThreads(threads);
}

void saveState(Binder &binder, PyObject *path) {
  const std::string file = toPath(path);
  const WithoutGil unlocked;
  binder.optimizer.save(file);
}

void restoreState(Binder &binder, PyObject *path) {
  const std::string file = toPath(path);
  const WithoutGil unlocked;
  binder.optimizer.restore(file);
}

} // namespace fusestep::python
