#include "python/native/Binder.h"

#include "python/native/TorchThreads.h"

#include <algorithm>
#include <utility>

namespace fusestep::python {
namespace {

bool fits(const fusestep_tensor &tensor, const fusestep_tensor &layout) {
  return tensor.dtype == layout.dtype &&
         toGpu(tensor.device) == toGpu(layout.device) &&
         std::ranges::equal(std::span(tensor.shape, tensor.rank),
                            std::span(layout.shape, layout.rank));
}

} // namespace

Binder::Binder(const Rule &rule, PyObject *plainTypes)
    : optimizer(rule), reader(plainTypes) {}

bool Binder::Bound::hasLayout(const fusestep_tensor &tensor) const {
  if (tensor.rank != rank || tensor.dtype != dtype || tensor.strides ||
      toGpu(tensor.device) != gpu)
    return false;
  for (int32_t axis = 0; axis < rank; ++axis)
    if (tensor.shape[axis] != shape[axis])
      return false;
  return true;
}

void Binder::Bound::remember(const fusestep_tensor &tensor) {
  const bool fitsRecord = !tensor.strides && tensor.rank <= std::ssize(shape);
  data = tensor.data;
  dtype = tensor.dtype;
  gpu = toGpu(tensor.device);
  rank = fitsRecord ? tensor.rank : unrecorded;
  if (fitsRecord)
    std::copy_n(tensor.shape, rank, shape.begin());
}

void Binder::Bound::prefetch() const {
  if (!record)
    return;
  __builtin_prefetch(object);
  for (const int words : {-8, 0, 8, 16})
    __builtin_prefetch(record + words);
}

const Binder::Key *Binder::intern(const char *name) {
  for (const std::unique_ptr<Key> &key : keys)
    if (key->name == name)
      return key.get();
  return keys.emplace_back(new Key{name, own(PyUnicode_InternFromString(name))})
      .get();
}

void Binder::addParam(size_t group, PyObject *tensor, const char *name) {
  check(fusestep_add_param(optimizer.get(), group, name, nullptr, nullptr));
  indices.emplace(tensor, params.size());
  Param &param = params.emplace_back();
  param.tensor = share(tensor);
  param.weight.key = intern("param");
  param.grad.key = intern("grad");
  param.copy.key = intern("copy");
}

fusestep_tensor Binder::read(size_t index, Bound &bound, PyObject *tensor,
                             PyObject *host) {
  held.push_back(share(tensor));
  if (const std::optional<fusestep_tensor> plain = reader.readPlain(tensor)) {
    bound.object = tensor;
    bound.record = plain->shape;
    return *plain;
  }
  held.push_back(own(PyObject_CallMethod(host, "describe", "nOO",
                                         static_cast<Py_ssize_t>(index),
                                         bound.key->text.get(), tensor)));
  return reader.readDescription(held.back().get());
}

void Binder::bind(size_t index, Bound &bound, const fusestep_tensor &tensor) {
  if (tensor.data == bound.data && bound.hasLayout(tensor))
    return;
  check(
      fusestep_bind(optimizer.get(), index, bound.key->name.c_str(), &tensor));
  bound.remember(tensor);
}

/// Binds a weight, gradient or copy, on whose layouts the plan depends.
void Binder::bindOperand(size_t index, Bound &bound, PyObject *tensor,
                         PyObject *host) {
  if (tensor != Py_None) {
    const fusestep_tensor descriptor = read(index, bound, tensor, host);
    if (!bound.hasLayout(descriptor))
      params[index].revision = 0;
    bind(index, bound, descriptor);
    if (bound.gpu >= 0)
      gpus.insert(bound.gpu);
  } else if (bound.rank != Bound::absent) {
    optimizer.unbind(index, bound.key->name.c_str());
    bound.rank = Bound::absent;
    params[index].revision = 0;
  }
}

void Binder::bindHyper(size_t group, const char *name, PyObject *description) {
  const fusestep_tensor value = reader.readDescription(description);
  check(fusestep_bind_hyper(optimizer.get(), group, name, &value));
}

void Binder::bindWeight(size_t index, PyObject *host) {
  Param &param = params.at(index);
  bindOperand(index, param.weight, param.tensor.get(), host);
  held.clear();
}

/// Walks the dict, because looking a tensor up would call its __hash__.
void Binder::findEntries(PyObject *state) {
  PyObject *key = nullptr;
  PyObject *entry = nullptr;
  size_t next = 0;
  for (Py_ssize_t position = 0; PyDict_Next(state, &position, &key, &entry);) {
    if (next >= params.size() || params[next].tensor.get() != key) {
      const auto found = indices.find(key);
      if (found == indices.end())
        continue;
      next = found->second;
    }
    if (PyDict_Check(entry))
      params[next].entry = share(entry);
    ++next;
  }
}

void Binder::bindGradient(size_t index, PyObject *host, PyObject *copies,
                          PyObject *written) {
  Param &param = params[index];
  PyObject *weight = param.tensor.get();
  const Object grad =
      weight == Py_None
          ? share(Py_None)
          : own(PyObject_GetAttr(weight, param.grad.key->text.get()));
  const bool active = grad.get() != Py_None;
  const Object copy =
      share(active && copies != Py_None
                ? PyList_GetItem(copies, static_cast<Py_ssize_t>(index))
                : Py_None);
  bindOperand(index, param.weight, active ? weight : Py_None, host);
  bindOperand(index, param.grad, grad.get(), host);
  bindOperand(index, param.copy, copy.get(), host);
  if (!active)
    return;
  if (param.revision != revision)
    settle(index);
  for (PyObject *tensor : {weight, copy.get()})
    if (tensor != Py_None && PyList_Append(written, tensor) != 0)
      throw PythonError();
}

/// Finds the plan, which refuses types that have none, and lists its state.
void Binder::settle(size_t index) {
  Param &param = params[index];
  const std::span<const fusestep_state> layout = optimizer.stateLayout(index);
  const auto getName = [](const Bound &bound) -> std::string_view {
    return bound.key->name;
  };
  if (!std::ranges::equal(param.state, layout, {}, getName,
                          &fusestep_state::name)) {
    for (const Bound &bound : std::exchange(param.state, {}))
      optimizer.unbind(index, bound.key->name.c_str());
    for (const fusestep_state &state : layout)
      param.state.push_back({intern(state.name)});
  }
  for (size_t i = 0; i < layout.size(); ++i) {
    Bound &bound = param.state[i];
    bound.rank = Bound::unrecorded;
    if (bound.paged != (layout[i].paged != 0))
      bound.data = nullptr;
    bound.paged = layout[i].paged != 0;
  }
  param.revision = revision;
}

/// Returns false where the state does not fit its layout.
bool Binder::bindState(size_t index, PyObject *host, bool provided) {
  Param &param = params[index];
  if (!param.entry)
    return false;
  for (size_t i = 0; i < param.state.size(); ++i) {
    Bound &bound = param.state[i];
    PyObject *tensor = PyDict_GetItem(param.entry.get(), bound.key->text.get());
    if (!tensor || tensor == Py_None || PyLong_Check(tensor))
      return false;
    const fusestep_tensor descriptor = read(index, bound, tensor, host);
    if (!bound.hasLayout(descriptor) &&
        !fits(descriptor, optimizer.stateLayout(index)[i].tensor))
      return false;
    // Only the host can tell whether new memory is paged.
    if (bound.paged && descriptor.data != bound.data && !provided)
      return false;
    bind(index, bound, descriptor);
  }
  return true;
}

Object Binder::step(PyObject *host, PyObject *state, PyObject *copies,
                    int32_t threads) {
  const auto letGo = [](Binder *self) {
    self->held.clear();
    self->gpus.clear();
    for (Param &param : self->params)
      param.entry.reset();
  };
  const std::unique_ptr<Binder, decltype(letGo)> atExit(this);

  // A step that is refused for a gradient makes no state.
  Object written = own(PyList_New(0));
  const auto ahead = [&](size_t index, size_t by) -> const Param & {
    return params[std::min(index + by, params.size() - 1)];
  };
  for (size_t index = 0; index < params.size(); ++index) {
    ahead(index, 2).weight.prefetch();
    ahead(index, 2).grad.prefetch();
    bindGradient(index, host, copies, written.get());
  }
  findEntries(state);
  for (size_t index = 0; index < params.size(); ++index) {
    for (const Bound &bound : ahead(index, 2).state)
      bound.prefetch();
    if (params[index].grad.rank == Bound::absent ||
        bindState(index, host, /*provided=*/false))
      continue;
    params[index].entry = own(PyObject_CallMethod(
        host, "provide", "n", static_cast<Py_ssize_t>(index)));
    if (!bindState(index, host, /*provided=*/true))
      throw Error(FUSESTEP_INVALID,
                  "the state provided does not fit its layout");
  }

  for (const int32_t gpu : gpus) {
    void *stream = PyLong_AsVoidPtr(
        own(PyObject_CallMethod(host, "stream", "i", gpu)).get());
    checkPython();
    optimizer.setStream(gpu, stream);
  }
  optimizer.setThreads(threads, getTorchThreads());
  const WithoutGil unlocked;
  optimizer.step();
  return written;
}

} // namespace fusestep::python
