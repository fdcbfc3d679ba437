// Points a runtime optimizer at the tensors that Python holds right now.

#ifndef FUSESTEP_PYTHON_NATIVE_BINDER_H
#define FUSESTEP_PYTHON_NATIVE_BINDER_H

#include "python/native/Bound.h"

#include "fusestep/runtime.hpp"

#include <set>
#include <unordered_map>

namespace fusestep::python {

/// Any weight, gradient or state may be replaced between steps, so each step
/// reads them all again. From Python that would cost more than the kernels.
///
/// What is out of the ordinary goes to the `host` object:
///   host.describe(index, buffer, tensor)  describes it or raises.
///   host.provide(index)  makes the state fit its layout, and returns it.
///   host.bind_groups()  follows the binding of weights.
///   host.stream(gpu)  gives the stream to use there.
class Binder {
public:
  Binder(const Rule &rule, PyObject *plainTypes);

  /// `tensor` is None for a place that is to stay empty.
  void addParam(size_t group, PyObject *tensor, const char *name);

  void bindHyper(size_t group, const char *name, PyObject *description);

  /// These take descriptions, or None.
  void bindGroup(size_t group, const char *name, PyObject *description);
  void setLossScale(PyObject *scale, PyObject *overflow);

  /// Follows a change of options or formats.
  void unsettle() { ++revision; }

  /// Follows a change in how a weight is spread over ranks.
  void forgetSpreads(size_t index);

  /// Binds one weight alone, so that its state's layout is known.
  void bindWeight(size_t index, PyObject *host);

  /// `state` maps parameters to dicts. `copies` is None or has a tensor for
  /// each parameter. Returns a list of the tensors that were written, other
  /// than state, and whose versions are left for the caller to bump.
  Object step(PyObject *host, PyObject *state, PyObject *copies,
              int32_t threads);

  /// Steps one parameter, whose state is `entry` if that is a dict.
  void stepParam(size_t index, PyObject *host, PyObject *entry,
                 int32_t threads);

  /// Does the groups' work that stepParam has left, and nothing else.
  void finish();

  Optimizer optimizer;

private:
  struct Param {
    Object tensor;
    Bound weight, grad, copy;
    std::vector<Bound> state;
    /// For this step: its state, if any.
    Object entry;
    /// The revision at which `state` was listed; zero if a layout has changed.
    uint64_t revision = 0;
    /// The list has changed since, so `entry` may hold what is no longer
    /// needed.
    bool relisted = false;
    /// It has been stepped on its own, and its group has yet to follow.
    bool stepped = false;
  };

  [[nodiscard]] const Param &ahead(size_t index, size_t by) const {
    return params[std::min(index + by, params.size() - 1)];
  }
  void prefetchOfWeight(size_t index, Record::Part part) const;

  const Key *intern(const char *name);
  fusestep_tensor read(size_t index, Bound &bound, PyObject *tensor,
                       PyObject *host);
  void bind(size_t index, Bound &bound, const fusestep_tensor &tensor);
  void bindOperand(size_t index, Bound &bound, PyObject *tensor,
                   PyObject *host);
  void unbind(size_t index, Bound &bound);
  void findEntries(PyObject *state);
  bool bindOperands(size_t index, PyObject *host, PyObject *copy);
  void settle(size_t index);
  bool tryState(size_t index, PyObject *host, bool provided);
  void bindState(size_t index, PyObject *host);
  Object bumpVersions(PyObject *copies);
  void bindShared(PyObject *host, int32_t threads);

  TensorReader reader;
  uint64_t revision = 1;
  /// The GPUs that this step has met.
  std::set<int32_t> gpus;
  std::vector<Param> params;
  std::unordered_map<PyObject *, size_t> indices;
  std::vector<std::unique_ptr<Key>> keys;
  /// Keeps what is bound alive while other Python threads run.
  std::vector<Object> held;
};

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_BINDER_H
