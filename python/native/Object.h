// Owned references to Python objects. The extension keeps to the stable ABI of
// Python 3.10, which the binding libraries do not reach back to.

#ifndef FUSESTEP_PYTHON_NATIVE_OBJECT_H
#define FUSESTEP_PYTHON_NATIVE_OBJECT_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <exception>
#include <memory>
#include <vector>

namespace fusestep::python {

/// Thrown once Python's error indicator has been set.
struct PythonError : std::exception {};

struct Release {
  void operator()(PyObject *object) const { Py_DECREF(object); }
};

using Object = std::unique_ptr<PyObject, Release>;

/// Takes a new reference, which is null if the call that made it failed.
inline Object own(PyObject *object) {
  if (!object)
    throw PythonError();
  return Object(object);
}

/// Takes a borrowed reference likewise.
inline Object share(PyObject *object) {
  Py_XINCREF(object);
  return own(object);
}

/// Follows a call whose result does not tell whether it failed.
inline void checkPython() {
  if (PyErr_Occurred())
    throw PythonError();
}

template <typename Integer>
void readIntegers(PyObject *tuple, std::vector<Integer> &values) {
  values.clear();
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i)
    values.push_back(
        static_cast<Integer>(PyLong_AsLongLong(PyTuple_GetItem(tuple, i))));
  checkPython();
}

inline Object toTuple(const int64_t *values, int32_t count) {
  Object tuple = own(PyTuple_New(count));
  for (int32_t i = 0; i < count; ++i)
    PyTuple_SetItem(tuple.get(), i,
                    own(PyLong_FromLongLong(values[i])).release());
  return tuple;
}

/// Lets other Python threads run for as long as it lives.
class WithoutGil {
public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil &) = delete;
  WithoutGil &operator=(const WithoutGil &) = delete;
  ~WithoutGil() { PyEval_RestoreThread(thread); }

private:
  PyThreadState *thread = PyEval_SaveThread();
};

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_OBJECT_H
