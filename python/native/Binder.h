// Points a runtime optimizer at the tensors that Python holds right now.

#ifndef FUSESTEP_PYTHON_NATIVE_BINDER_H
#define FUSESTEP_PYTHON_NATIVE_BINDER_H

#include "python/native/TensorReader.h"

#include "fusestep/runtime.hpp"

#include <array>
#include <set>
#include <unordered_map>

namespace fusestep::python {

/// Any weight, gradient or state may be replaced between steps, so each step
/// reads them all again. From Python that would cost more than the kernels.
///
/// What is out of the ordinary goes to the `host` object:
///   host.describe(index, buffer, tensor)  describes it or raises.
///   host.provide(index)  makes the state fit its layout, and returns it.
///   host.stream(gpu)  gives the stream to use there.
class Binder {
public:
  Binder(const Rule &rule, PyObject *plainTypes);

  /// `tensor` is None for a place that is to stay empty.
  void addParam(size_t group, PyObject *tensor, const char *name);

  void bindHyper(size_t group, const char *name, PyObject *description);

  /// Follows a change of options or formats.
  void unsettle() { ++revision; }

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

  /// What the runtime was last told about a buffer. Comparing with this small
  /// record spares a visit to the runtime's larger ones.
  struct Bound {
    static constexpr int32_t absent = -1;
    static constexpr int32_t unrecorded = -2;

    [[nodiscard]] bool hasLayout(const fusestep_tensor &tensor) const;
    void remember(const fusestep_tensor &tensor);

    /// Fetches what reading this tensor touched last time. A sweep has pushed
    /// all of it out of the caches since.
    void prefetch() const;

    const Key *key = nullptr;
    /// The Python object and torch's record of its shape, which may be gone.
    const void *object = nullptr;
    const int64_t *record = nullptr;
    void *data = nullptr;
    fusestep_dtype dtype = FUSESTEP_F32;
    int32_t rank = absent;
    int32_t gpu = -1;
    bool paged = false;
    std::array<int64_t, 4> shape{};
  };

  struct Param {
    Object tensor;
    /// For this step: its state, if any.
    Object entry;
    /// The revision at which `state` was listed; zero if a layout has changed.
    uint64_t revision = 0;
    Bound weight, grad, copy;
    std::vector<Bound> state;
  };

  const Key *intern(const char *name);
  fusestep_tensor read(size_t index, Bound &bound, PyObject *tensor,
                       PyObject *host);
  void bind(size_t index, Bound &bound, const fusestep_tensor &tensor);
  void bindOperand(size_t index, Bound &bound, PyObject *tensor,
                   PyObject *host);
  void findEntries(PyObject *state);
  void bindGradient(size_t index, PyObject *host, PyObject *copies,
                    PyObject *written);
  void settle(size_t index);
  bool bindState(size_t index, PyObject *host, bool provided);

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
