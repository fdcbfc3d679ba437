// The functions of fusestep._native; _native.pyi describes them.

#include "python/native/Arrays.h"
#include "python/native/Binder.h"
#include "python/native/Collectives.h"
#include "python/native/TorchBlas.h"

#include "fusestep/abi.h"
#include "fusestep/compiler.hpp"
#include "fusestep/vocabulary.h"

#include <array>
#include <functional>

namespace fusestep::python {
namespace {

template <typename T> Object wrap(std::unique_ptr<T> value) {
  const auto destroy = [](PyObject *capsule) {
    delete static_cast<T *>(PyCapsule_GetPointer(capsule, typeid(T).name()));
  };
  Object capsule = own(PyCapsule_New(value.get(), typeid(T).name(), destroy));
  std::ignore = value.release();
  return capsule;
}

// Conversions of arguments, chosen by a function's parameter types.

template <typename T> T convert(PyObject *object) {
  using Value = std::remove_cvref_t<T>;
  if constexpr (std::is_same_v<T, PyObject *>) {
    return object;
  } else if constexpr (std::is_reference_v<T>) {
    void *pointer = PyCapsule_GetPointer(object, typeid(Value).name());
    if (!pointer)
      throw PythonError();
    return *static_cast<Value *>(pointer);
  } else {
    T value{};
    if constexpr (std::is_integral_v<T>)
      value = static_cast<T>(PyLong_AsLongLong(object));
    else if (object != Py_None)
      value = PyUnicode_AsUTF8AndSize(object, nullptr);
    checkPython();
    return value;
  }
}

template <typename Result, typename... Args>
Object convertAndCall(auto function, std::span<PyObject *const> args) {
  if (args.size() != sizeof...(Args))
    throw Error(FUSESTEP_INVALID, "wrong number of arguments");
  return [&]<size_t... Index>(std::index_sequence<Index...>) {
    if constexpr (std::is_void_v<Result>) {
      std::invoke(function, convert<Args>(args[Index])...);
      return share(Py_None);
    } else {
      return std::invoke(function, convert<Args>(args[Index])...);
    }
  }(std::index_sequence_for<Args...>());
}

template <typename Result, typename... Args>
Object call(Result (*function)(Args...), std::span<PyObject *const> args) {
  return convertAndCall<Result, Args...>(function, args);
}

template <typename Result, typename... Args>
Object call(Result (Binder::*method)(Args...),
            std::span<PyObject *const> args) {
  return convertAndCall<Result, Binder &, Args...>(method, args);
}

void raise(const Error &error) {
  const Object errors(PyImport_ImportModule("fusestep._errors"));
  if (!errors)
    return;
  const Object exception(PyObject_CallMethod(errors.get(), "from_status", "iy",
                                             error.status(), error.what()));
  if (exception)
    PyErr_SetObject(reinterpret_cast<PyObject *>(Py_TYPE(exception.get())),
                    exception.get());
}

template <auto Function>
PyObject *guarded(PyObject * /*module*/, PyObject *const *args,
                  Py_ssize_t count) {
  try {
    return call(Function, {args, static_cast<size_t>(count)}).release();
  } catch (const PythonError &) {
    return nullptr;
  } catch (const Error &error) {
    // A collective's own exception says more.
    if (!PyErr_Occurred())
      raise(error);
  } catch (const std::bad_alloc &) {
    PyErr_NoMemory();
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <auto Function> PyMethodDef define(const char *name) {
  return {name,
          reinterpret_cast<PyCFunction>(
              reinterpret_cast<void (*)()>(guarded<Function>)),
          METH_FASTCALL, nullptr};
}

Object getVersion() { return own(PyUnicode_FromString(FUSESTEP_VERSION)); }

Object readRule(PyObject *path) {
  const char *bytes = PyBytes_AsString(path);
  checkPython();
  return wrap(std::make_unique<Rule>(loadRule(bytes)));
}

Object listFunctions() {
  std::string json;
  check(fusestep_list_functions(
      [](void *text, const char *data, size_t size) {
        static_cast<std::string *>(text)->assign(data, size);
      },
      &json));
  return own(PyUnicode_FromString(json.c_str()));
}

Object getSignature(const Rule &rule) {
  return own(PyUnicode_FromString(fusestep_rule_signature(rule.get())));
}

Object compile(PyObject *path, PyObject *list) {
  const char *bytes = PyBytes_AsString(path);
  // The last stays null.
  std::vector<const char *> settings(
      std::max<Py_ssize_t>(PyList_Size(list), 0) + 1);
  checkPython();
  for (Py_ssize_t i = 0; i + 1 < std::ssize(settings); ++i)
    settings[i] = convert<const char *>(PyList_GetItem(list, i));
  PyObject *output = nullptr;
  const auto keep = [](void *context, const char *data, size_t size) {
    *static_cast<PyObject **>(context) =
        PyBytes_FromStringAndSize(data, static_cast<Py_ssize_t>(size));
  };
  check(fusestep_compile(bytes, settings.data(), keep,
                         static_cast<void *>(&output)));
  return own(output);
}

Object create(const Rule &rule, PyObject *plainTypes) {
  return wrap(std::make_unique<Binder>(rule, plainTypes));
}

void addGroup(Binder &binder) { binder.optimizer.addGroup(); }

void setHyper(Binder &binder, size_t group, const char *name, PyObject *list) {
  std::vector<double> values(std::max<Py_ssize_t>(PyList_Size(list), 0));
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i)
    values[i] = PyFloat_AsDouble(PyList_GetItem(list, i));
  checkPython();
  binder.optimizer.setHyper(group, name, values);
}

void setOption(Binder &binder, size_t group, const char *name, int64_t value) {
  binder.optimizer.setOption(group, name, value);
  binder.unsettle();
}

void setFormat(Binder &binder, size_t group, const char *state,
               const char *format) {
  binder.optimizer.setStateFormat(group, format, state);
  binder.unsettle();
}

void shard(Binder &binder, size_t index, PyObject *shape, PyObject *cuts,
           PyObject *peers) {
  setShard(binder.optimizer.get(), index, shape, cuts, peers);
  binder.forgetSpreads(index);
}

Object wholeState(Binder &binder, size_t index, size_t state) {
  return getWholeState(binder.optimizer.get(), index, state);
}

void lend(Binder &binder, PyObject *collectives) {
  lendCollectives(binder.optimizer.get(), collectives);
}

Object toList(std::span<const fusestep_state> layout) {
  Object list = own(PyList_New(0));
  for (const auto &[name, tensor, paged, perElement] : layout) {
    const Object shape = toTuple(tensor.shape, tensor.rank);
    PyList_Append(list.get(),
                  own(Py_BuildValue("siOiii", name, tensor.dtype, shape.get(),
                                    toGpu(tensor.device), paged, perElement))
                      .get());
  }
  checkPython();
  return list;
}

Object getLayout(Binder &binder, size_t index) {
  return toList(binder.optimizer.stateLayout(index));
}

Object getGroupLayout(Binder &binder, size_t group) {
  return toList(binder.optimizer.groupStateLayout(group));
}

void prepare(Binder &binder) { binder.optimizer.prepare(); }

Object areIdentical(PyObject *list, PyObject *other) {
  bool same = PyList_Check(list) && PyList_Size(list) == PyList_Size(other);
  for (Py_ssize_t i = 0; same && i < PyList_Size(list); ++i)
    same = PyList_GetItem(list, i) == PyList_GetItem(other, i);
  checkPython();
  return share(same ? Py_True : Py_False);
}

Object allocatePaged(size_t bytes, int32_t gpu) {
  using Owner = std::unique_ptr<void, void (*)(void *)>;
  auto owner = std::make_unique<Owner>(nullptr, fusestep_paged_free);
  void *memory = nullptr;
  void *handle = nullptr;
  check(fusestep_paged_allocate(toDevice(gpu), bytes, &memory, &handle));
  owner->reset(handle);
  return own(PyTuple_Pack(2, wrap(std::move(owner)).get(),
                          own(PyLong_FromVoidPtr(memory)).get()));
}

void clear(PyObject *address, size_t bytes) {
  void *memory = PyLong_AsVoidPtr(address);
  checkPython();
  const WithoutGil unlocked;
  fusestep_clear_state(memory, bytes);
}

} // namespace
} // namespace fusestep::python

PyMODINIT_FUNC PyInit__native() { // NOLINT(bugprone-reserved-identifier)
  using namespace fusestep::python;
  static auto methods = std::to_array<PyMethodDef>({
      define<getVersion>("version"),
      define<readRule>("read_rule"),
      define<addArray>("add_array"),
      define<stepArrays>("step_arrays"),
      define<setThreads>("set_threads"),
      define<saveState>("save"),
      define<restoreState>("restore"),
      define<getSignature>("signature"),
      define<compile>("compile"),
      define<listFunctions>("functions"),
      define<create>("create"),
      define<addGroup>("add_group"),
      define<&Binder::addParam>("add_param"),
      define<setHyper>("set_hyper"),
      define<setOption>("set_option"),
      define<setFormat>("set_format"),
      define<&Binder::bindWeight>("bind_weight"),
      define<getLayout>("layout"),
      define<getGroupLayout>("group_layout"),
      define<&Binder::bindGroup>("bind_group"),
      define<&Binder::setLossScale>("set_loss_scale"),
      define<shard>("set_shard"),
      define<wholeState>("whole_state"),
      define<lend>("lend_collectives"),
      define<prepare>("prepare"),
      define<&Binder::step>("step"),
      define<&Binder::stepParam>("step_param"),
      define<&Binder::finish>("finish"),
      define<areIdentical>("are_identical"),
      define<&Binder::bindHyper>("bind_hyper"),
      define<allocatePaged>("allocate_paged"),
      define<clear>("clear"),
      {},
  });
  static PyModuleDef module = {PyModuleDef_HEAD_INIT,
                               "fusestep._native",
                               nullptr,
                               -1,
                               methods.data(),
                               nullptr,
                               nullptr,
                               nullptr,
                               nullptr};
  fusestep_lend_blas(findTorchRoutine);
  return PyModule_Create(&module);
}
