#include "python/native/Collectives.h"

#include "python/native/TensorReader.h"

#include "fusestep/runtime.hpp"
#include "fusestep/shards.h"

namespace fusestep::python {
namespace {

/// The address, type number, shape, strides (or None) and GPU.
Object describe(const fusestep_tensor &tensor) {
  const Object strides =
      tensor.strides ? toTuple(tensor.strides, tensor.rank) : share(Py_None);
  return own(Py_BuildValue("OiOOi", own(PyLong_FromVoidPtr(tensor.data)).get(),
                           tensor.dtype,
                           toTuple(tensor.shape, tensor.rank).get(),
                           strides.get(), toGpu(tensor.device)));
}

/// The runtime calls back on the thread that let go of the lock.
template <typename Call> int32_t withGil(const Call &call) noexcept {
  const PyGILState_STATE before = PyGILState_Ensure();
  int32_t failed = 0;
  try {
    own(call());
  } catch (const PythonError &) {
    failed = 1;
  }
  PyGILState_Release(before);
  return failed;
}

int32_t fill(void *host, const fusestep_tensor *tensor, double value) {
  return withGil([&] {
    return PyObject_CallMethod(static_cast<PyObject *>(host), "fill", "Od",
                               describe(*tensor).get(), value);
  });
}

int32_t allReduce(void *host, const fusestep_tensor *tensor,
                  fusestep_combine combine, int32_t team) {
  return withGil([&] {
    return PyObject_CallMethod(static_cast<PyObject *>(host), "all_reduce",
                               "Oii", describe(*tensor).get(), combine, team);
  });
}

int32_t deliver(void *host, const fusestep_message *messages, size_t count) {
  return withGil([&] {
    const Object list = own(PyList_New(0));
    for (const auto &[tensor, peer, incoming] : std::span(messages, count)) {
      const Object message =
          own(Py_BuildValue("Oii", describe(tensor).get(), peer, incoming));
      if (PyList_Append(list.get(), message.get()) != 0)
        throw PythonError();
    }
    return PyObject_CallMethod(static_cast<PyObject *>(host), "deliver", "O",
                               list.get());
  });
}

} // namespace

void setShard(fusestep_optimizer *optimizer, size_t param, PyObject *shape,
              PyObject *cuts, PyObject *peers) {
  std::vector<int64_t> lengths;
  std::vector<int32_t> members, ranks;
  readIntegers(shape, lengths);
  readIntegers(cuts, members);
  readIntegers(peers, ranks);
  std::vector<fusestep_cut> list;
  for (size_t i = 0; i + 3 < members.size(); i += 4)
    list.push_back(
        {members[i], members[i + 1], members[i + 2], members[i + 3]});
  const fusestep_shard shard = {
      static_cast<int32_t>(lengths.size()), lengths.data(),
      static_cast<int32_t>(list.size()), list.data(), ranks.data()};
  check(fusestep_set_shard(optimizer, param, &shard));
}

Object getWholeState(fusestep_optimizer *optimizer, size_t param,
                     size_t state) {
  fusestep_tensor whole{};
  uint32_t cuts = 0;
  check(fusestep_whole_state(optimizer, param, state, &whole, &cuts));
  return own(Py_BuildValue("OI", toTuple(whole.shape, whole.rank).get(), cuts));
}

void lendCollectives(fusestep_optimizer *optimizer, PyObject *collectives) {
  const fusestep_collectives table = {collectives, fill, allReduce, deliver};
  check(fusestep_lend_collectives(optimizer, &table));
}

} // namespace fusestep::python
