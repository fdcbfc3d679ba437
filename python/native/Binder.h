// Points a runtime optimizer at the tensors that Python holds right now.

#ifndef FUSESTEP_PYTHON_NATIVE_BINDER_H
#define FUSESTEP_PYTHON_NATIVE_BINDER_H

#include "python/native/TensorReader.h"

#include "fusestep/runtime.hpp"

#include <unordered_map>

namespace fusestep::python {

/// Any weight, gradient or state may be replaced between steps, so each step
/// reads them all again. From Python that would cost more than the kernels.
///
/// What is out of the ordinary goes to the `host` object:
///   host.describe(index, buffer, tensor)  describes it or raises.
///   host.provide(index)  makes the state fit its layout, and returns it.
class Binder {
public:
  Binder(const Rule &rule, PyObject *plainTypes);

  /// `tensor` is None for a place that is to stay empty.
  void addParam(size_t group, PyObject *tensor, const char *name);

  /// Binds one weight alone, so that its state's layout is known.
  void bindWeight(size_t index, PyObject *host);

  /// `state` maps parameters to dicts. `copies` is None or has a tensor for
  /// each parameter. Returns a list of the tensors that were written, other
  /// than state.
  Object step(PyObject *host, PyObject *state, PyObject *copies,
              int32_t threads);

  Optimizer optimizer;

private:
  struct Key {
    std::string name;
    Object text;
  };

  struct Param {
    Object tensor;
    /// The state buffers that are bound.
    std::vector<const Key *> keys;
    /// For this step: its state, if any, and whether it has a gradient.
    Object entry;
    bool active = false;
  };

  const Key *intern(const char *name);
  fusestep_tensor read(size_t index, const char *buffer, PyObject *tensor,
                       PyObject *host);
  void bind(size_t index, const char *buffer, PyObject *tensor, PyObject *host);
  void findEntries(PyObject *state);
  void bindGradient(size_t index, PyObject *host, PyObject *copies,
                    PyObject *written);
  bool bindState(size_t index, PyObject *host);

  TensorReader reader;
  std::vector<Param> params;
  std::unordered_map<PyObject *, size_t> indices;
  std::vector<std::unique_ptr<Key>> keys;
  const Key *gradKey;
  /// Keeps what is bound alive while other Python threads run.
  std::vector<Object> held;
};

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_BINDER_H
