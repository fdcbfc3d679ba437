#include "python/native/Binder.h"

#include "python/native/TorchThreads.h"

#include <algorithm>
#include <utility>

namespace fusestep::python {
namespace {

bool fits(const fusestep_tensor &tensor, const fusestep_tensor &layout) {
  return tensor.dtype == layout.dtype &&
         std::ranges::equal(std::span(tensor.shape, tensor.rank),
                            std::span(layout.shape, layout.rank));
}

} // namespace

Binder::Binder(const Rule &rule, PyObject *plainTypes)
    : optimizer(rule), reader(plainTypes), gradKey(intern("grad")) {}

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
  params.emplace_back().tensor = share(tensor);
}

fusestep_tensor Binder::read(size_t index, const char *buffer, PyObject *tensor,
                             PyObject *host) {
  held.push_back(share(tensor));
  if (const std::optional<fusestep_tensor> plain = reader.readPlain(tensor))
    return *plain;
  held.push_back(
      own(PyObject_CallMethod(host, "describe", "nsO",
                              static_cast<Py_ssize_t>(index), buffer, tensor)));
  return reader.readDescription(held.back().get());
}

void Binder::bind(size_t index, const char *buffer, PyObject *tensor,
                  PyObject *host) {
  if (tensor == Py_None) {
    optimizer.unbind(index, buffer);
    return;
  }
  const fusestep_tensor descriptor = read(index, buffer, tensor, host);
  check(fusestep_bind(optimizer.get(), index, buffer, &descriptor));
}

void Binder::bindWeight(size_t index, PyObject *host) {
  bind(index, "param", params.at(index).tensor.get(), host);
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
  const Object grad = weight == Py_None
                          ? share(Py_None)
                          : own(PyObject_GetAttr(weight, gradKey->text.get()));
  param.active = grad.get() != Py_None;
  PyObject *copy = Py_None;
  if (param.active && copies != Py_None)
    copy = PyList_GetItem(copies, static_cast<Py_ssize_t>(index));
  if (!copy)
    throw PythonError();
  bind(index, "param", param.active ? weight : Py_None, host);
  bind(index, "grad", grad.get(), host);
  bind(index, "copy", copy, host);
  if (!param.active)
    return;
  // This finds the plan, and so refuses types that have none.
  optimizer.stateLayout(index);
  for (PyObject *tensor : {weight, copy})
    if (tensor != Py_None && PyList_Append(written, tensor) != 0)
      throw PythonError();
}

/// Returns false where the state does not fit its layout.
bool Binder::bindState(size_t index, PyObject *host) {
  Param &param = params[index];
  const std::span<const fusestep_state> layout = optimizer.stateLayout(index);
  if (!std::ranges::equal(param.keys, layout, {}, &Key::name,
                          &fusestep_state::name)) {
    for (const Key *key : std::exchange(param.keys, {}))
      optimizer.unbind(index, key->name.c_str());
    for (const fusestep_state &state : layout)
      param.keys.push_back(intern(state.name));
  }
  if (!param.entry)
    return false;
  for (size_t i = 0; i < layout.size(); ++i) {
    PyObject *tensor =
        PyDict_GetItem(param.entry.get(), param.keys[i]->text.get());
    if (!tensor || tensor == Py_None || PyLong_Check(tensor))
      return false;
    const fusestep_tensor descriptor =
        read(index, layout[i].name, tensor, host);
    if (!fits(descriptor, layout[i].tensor))
      return false;
    check(fusestep_bind(optimizer.get(), index, layout[i].name, &descriptor));
  }
  return true;
}

Object Binder::step(PyObject *host, PyObject *state, PyObject *copies,
                    int32_t threads) {
  const auto letGo = [](Binder *self) {
    self->held.clear();
    for (Param &param : self->params)
      param.entry.reset();
  };
  const std::unique_ptr<Binder, decltype(letGo)> atExit(this);

  // A step that is refused for a gradient makes no state.
  Object written = own(PyList_New(0));
  for (size_t index = 0; index < params.size(); ++index)
    bindGradient(index, host, copies, written.get());
  findEntries(state);
  for (size_t index = 0; index < params.size(); ++index) {
    if (!params[index].active || bindState(index, host))
      continue;
    params[index].entry = own(PyObject_CallMethod(
        host, "provide", "n", static_cast<Py_ssize_t>(index)));
    if (!bindState(index, host))
      throw Error(FUSESTEP_INVALID,
                  "the state provided does not fit its layout");
  }

  optimizer.setThreads(threads, getTorchThreads());
  const WithoutGil unlocked;
  optimizer.step();
  return written;
}

} // namespace fusestep::python
