#include "python/native/Binder.h"

#include "python/native/TorchThreads.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace fusestep::python {
namespace {

bool fits(const fusestep_tensor &tensor, const fusestep_tensor &layout) {
  return tensor.dtype == layout.dtype &&
         toGpu(tensor.device) == toGpu(layout.device) &&
         std::ranges::equal(std::span(tensor.shape, tensor.rank),
                            std::span(layout.shape, layout.rank));
}

/// Fetches a dict's table, which CPython points to from the object's fifth
/// word.
void prefetchItems(const Object &dict) {
  if (!dict)
    return;
  const char *table = reinterpret_cast<const char *const *>(dict.get())[4];
  __builtin_prefetch(table);
  __builtin_prefetch(table + 64);
}

Object getCopy(PyObject *copies, size_t index) {
  return share(copies == Py_None
                   ? Py_None
                   : PyList_GetItem(copies, static_cast<Py_ssize_t>(index)));
}

template <typename Action> class AtExit {
public:
  explicit AtExit(Action action) : action(action) {}
  AtExit(const AtExit &) = delete;
  AtExit &operator=(const AtExit &) = delete;
  ~AtExit() { action(); }

private:
  Action action;
};

} // namespace

Binder::Binder(const Rule &rule, PyObject *plainTypes)
    : optimizer(rule), reader(plainTypes) {}

const Key *Binder::intern(const char *name) {
  for (const std::unique_ptr<Key> &key : keys)
    if (key->name == name)
      return key.get();
  return keys.emplace_back(new Key{name, own(PyUnicode_InternFromString(name))})
      .get();
}

void Binder::addParam(size_t group, PyObject *tensor, const char *name) {
  check(fusestep_add_param(optimizer.get(), group, name, nullptr, nullptr));
  indices.emplace(tensor, params.size());
  params.emplace_back(share(tensor), Bound(intern("param")),
                      Bound(intern("grad")), Bound(intern("copy")));
}

fusestep_tensor Binder::read(size_t index, Bound &bound, PyObject *tensor,
                             PyObject *host) {
  fusestep_tensor found;
  held.push_back(share(tensor));
  PyObject *plain = tensor;
  if (bound.spread && reader.findSpread(tensor) == bound.spread)
    plain = held.emplace_back(reader.getPart(tensor)).get();
  if (const Handle handle = reader.findHandle(plain)) {
    bound.object = plain;
    bound.record = *handle;
    bound.storage = bound.record->find(Record::Storage);
    if (reader.readPlain(plain, handle, found))
      return found;
  }
  held.push_back(own(PyObject_CallMethod(host, "describe", "nOO",
                                         static_cast<Py_ssize_t>(index),
                                         bound.key->text.get(), tensor)));
  found = reader.readDescription(held.back().get());
  bound.spread = reader.findSpread(tensor);
  if (bound.spread &&
      reader.getPart(tensor).get() != PyTuple_GetItem(held.back().get(), 0))
    bound.spread.reset();
  return found;
}

void Binder::prefetchOfWeight(size_t index, Record::Part part) const {
  if (const Handle handle = reader.findHandle(ahead(index, 2).tensor.get()))
    __builtin_prefetch((*handle)->find(part));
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
    if (bound.getGpu() >= 0)
      gpus.insert(bound.getGpu());
  } else {
    unbind(index, bound);
  }
}

void Binder::unbind(size_t index, Bound &bound) {
  if (!bound.isPresent())
    return;
  optimizer.unbind(index, bound.key->name.c_str());
  bound.clear();
  params[index].revision = 0;
}

void Binder::bindHyper(size_t group, const char *name, PyObject *description) {
  const fusestep_tensor value = reader.readDescription(description);
  check(fusestep_bind_hyper(optimizer.get(), group, name, &value));
}

void Binder::bindGroup(size_t group, const char *name, PyObject *description) {
  const bool given = description != Py_None;
  const fusestep_tensor tensor =
      given ? reader.readDescription(description) : fusestep_tensor{};
  check(fusestep_bind_group(optimizer.get(), group, name,
                            given ? &tensor : nullptr));
}

void Binder::setLossScale(PyObject *scale, PyObject *overflow) {
  // A reader holds only one descriptor.
  TensorReader other(own(PyTuple_New(0)).get());
  std::optional<fusestep_tensor> first, second;
  if (scale != Py_None)
    first = reader.readDescription(scale);
  if (overflow != Py_None)
    second = other.readDescription(overflow);
  check(fusestep_set_loss_scale(optimizer.get(), first ? &*first : nullptr,
                                second ? &*second : nullptr));
}

void Binder::forgetSpreads(size_t index) {
  Param &param = params.at(index);
  param.grad.spread.reset();
  param.copy.spread.reset();
  for (Bound &bound : param.state)
    bound.spread.reset();
  param.revision = 0;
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

/// Returns whether the parameter has a gradient.
bool Binder::bindOperands(size_t index, PyObject *host, PyObject *copy) {
  Param &param = params[index];
  PyObject *weight = param.tensor.get();
  const Object grad =
      weight == Py_None
          ? share(Py_None)
          : own(PyObject_GetAttr(weight, param.grad.key->text.get()));
  if (grad.get() == Py_None) {
    if (!param.stepped)
      unbind(index, param.weight);
    unbind(index, param.grad);
    unbind(index, param.copy);
    return false;
  }
  bindOperand(index, param.weight, weight, host);
  bindOperand(index, param.grad, grad.get(), host);
  bindOperand(index, param.copy, copy, host);
  if (param.revision != revision)
    settle(index);
  return true;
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
      param.state.emplace_back(intern(state.name));
    param.relisted = true;
  }
  for (size_t i = 0; i < layout.size(); ++i) {
    Bound &bound = param.state[i];
    bound.forgetLayout();
    if (bound.paged != (layout[i].paged != 0))
      bound.data = nullptr;
    bound.paged = layout[i].paged != 0;
  }
  param.revision = revision;
}

/// Returns false where the state does not fit its layout.
bool Binder::tryState(size_t index, PyObject *host, bool provided) {
  Param &param = params[index];
  if (!param.entry)
    return false;
  if (param.relisted && !provided &&
      PyDict_Size(param.entry.get()) != std::ssize(param.state))
    return false;
  for (size_t i = 0; i < param.state.size(); ++i) {
    Bound &bound = param.state[i];
    PyObject *tensor =
        PyDict_GetItemWithError(param.entry.get(), bound.key->text.get());
    if (!tensor)
      checkPython();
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

void Binder::bindState(size_t index, PyObject *host) {
  if (!tryState(index, host, /*provided=*/false)) {
    params[index].entry = own(PyObject_CallMethod(
        host, "provide", "n", static_cast<Py_ssize_t>(index)));
    if (!tryState(index, host, /*provided=*/true))
      throw Error(FUSESTEP_INVALID,
                  "the state provided does not fit its layout");
  }
  params[index].relisted = false;
}

/// Binds what belongs to no one parameter.
void Binder::bindShared(PyObject *host, int32_t threads) {
  own(PyObject_CallMethod(host, "bind_groups", nullptr));
  for (const int32_t gpu : gpus) {
    void *stream = PyLong_AsVoidPtr(
        own(PyObject_CallMethod(host, "stream", "i", gpu)).get());
    checkPython();
    optimizer.setStream(gpu, stream);
  }
  optimizer.setThreads(threads, getTorchThreads());
}

Object Binder::step(PyObject *host, PyObject *state, PyObject *copies,
                    int32_t threads) {
  bool succeeded = false;
  const AtExit letGo([&] {
    held.clear();
    gpus.clear();
    for (Param &param : params) {
      param.entry.reset();
      param.stepped &= !succeeded;
    }
  });

  // A step that is refused for a gradient makes no state.
  for (size_t index = 0; index < params.size(); ++index) {
    __builtin_prefetch(&ahead(index, 10).weight);
    __builtin_prefetch(&ahead(index, 10).grad);
    ahead(index, 4).weight.prefetch();
    ahead(index, 4).grad.prefetch();
    prefetchOfWeight(index, Record::Autograd);
    const Param &param = params[index];
    if (!bindOperands(index, host, getCopy(copies, index).get()) &&
        param.stepped && param.weight.getGpu() >= 0)
      gpus.insert(param.weight.getGpu());
  }
  findEntries(state);
  for (size_t index = 0; index < params.size(); ++index) {
    for (const Bound &bound : ahead(index, 8).state)
      __builtin_prefetch(&bound);
    for (const Bound &bound : ahead(index, 3).state)
      bound.prefetch();
    prefetchItems(ahead(index, 3).entry);
    if (params[index].grad.isPresent())
      bindState(index, host);
  }
  bindShared(host, threads);
  {
    const WithoutGil unlocked;
    optimizer.step();
  }
  succeeded = true;
  return bumpVersions(copies);
}

/// Lets autograd notice that what it saved has changed.
Object Binder::bumpVersions(PyObject *copies) {
  Object left = own(PyList_New(0));
  const auto bump = [&](PyObject *tensor) {
    const Handle handle = reader.findHandle(tensor);
    if (!(handle && reader.getTorch().bumpVersion(handle)) &&
        PyList_Append(left.get(), tensor) != 0)
      throw PythonError();
  };
  for (size_t index = 0; index < params.size(); ++index) {
    __builtin_prefetch(&ahead(index, 16).weight);
    __builtin_prefetch(ahead(index, 8).weight.object);
    __builtin_prefetch(ahead(index, 8).weight.record);
    prefetchOfWeight(index, Record::Version);
    const Param &param = params[index];
    if (param.grad.isPresent())
      bump(param.tensor.get());
    if (param.copy.isPresent())
      bump(getCopy(copies, index).get());
  }
  return left;
}

void Binder::stepParam(size_t index, PyObject *host, PyObject *entry,
                       int32_t threads) {
  Param &param = params.at(index);
  const AtExit letGo([&] {
    held.clear();
    gpus.clear();
    param.entry.reset();
  });
  if (!bindOperands(index, host, Py_None))
    return;
  if (PyDict_Check(entry))
    param.entry = share(entry);
  bindState(index, host);
  bindShared(host, threads);

  const WithoutGil unlocked;
  optimizer.stepParam(index);
  param.stepped = true;
}

void Binder::finish() {
  for (size_t index = 0; index < params.size(); ++index)
    unbind(index, params[index].grad);
  optimizer.step();
  for (Param &param : params)
    param.stepped = false;
}

} // namespace fusestep::python
