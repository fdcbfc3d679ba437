#include "python/native/TensorReader.h"

#include <algorithm>

namespace fusestep::python {

// The layouts of DLPack 1.2's DLTensor and DLPackExchangeAPI. Debian's header
// predates the latter.

struct ExchangedTensor {
  void *data;
  int32_t deviceType;
  int32_t deviceNumber;
  int32_t rank;
  uint8_t typeCode;
  uint8_t typeBits;
  uint16_t typeLanes;
  const int64_t *shape;
  const int64_t *strides;
  uint64_t byteOffset;
};

struct ExchangeApi {
  uint32_t majorVersion;
  uint32_t minorVersion;
  const void *olderApi;
  const void *allocate;
  const void *exportManaged;
  const void *importManaged;
  int (*view)(void *object, ExchangedTensor *tensor);
};

namespace {

constexpr int32_t cpuDevice = 1;
constexpr int32_t cudaDevice = 2;

std::optional<fusestep_dtype> getDtype(const ExchangedTensor &tensor) {
  enum Code : uint8_t { Int = 0, Unsigned = 1, Float = 2, BFloat = 4 };
  const auto is = [&](Code code, uint8_t bits) {
    return tensor.typeCode == code && tensor.typeBits == bits;
  };
  if (is(Float, 32))
    return FUSESTEP_F32;
  if (is(Int, 64))
    return FUSESTEP_I64;
  if (is(BFloat, 16))
    return FUSESTEP_BF16;
  if (is(Unsigned, 8))
    return FUSESTEP_U8;
  if (is(Float, 16))
    return FUSESTEP_F16;
  return std::nullopt;
}

/// DLPack cannot show that torch has put off negating a tensor. That comes from
/// the imaginary part of a complex one, so it has gaps or a single element.
bool isPlain(const ExchangedTensor &tensor, fusestep_dtype dtype) {
  int64_t elements = 1;
  for (int32_t axis = tensor.rank; axis-- > 0;) {
    if (tensor.strides && tensor.shape[axis] > 1 &&
        tensor.strides[axis] != elements)
      return false;
    elements *= tensor.shape[axis];
  }
  return elements > 1 || dtype == FUSESTEP_I64;
}

void readIntegers(PyObject *tuple, std::vector<int64_t> &values) {
  values.clear();
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i)
    values.push_back(PyLong_AsLongLong(PyTuple_GetItem(tuple, i)));
  checkPython();
}

} // namespace

TensorReader::TensorReader(PyObject *plainTypes) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(plainTypes); ++i)
    types.push_back(share(PyTuple_GetItem(plainTypes, i)));
  if (types.empty())
    return;
  const Object capsule(
      PyObject_GetAttrString(types.front().get(), "__dlpack_c_exchange_api__"));
  if (capsule)
    api = static_cast<const ExchangeApi *>(
        PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api"));
  PyErr_Clear();
  if (api && (api->majorVersion != 1 || !api->view))
    api = nullptr;
}

std::optional<fusestep_tensor> TensorReader::readPlain(PyObject *tensor) const {
  const auto *type = reinterpret_cast<PyObject *>(Py_TYPE(tensor));
  if (!api || std::ranges::find(types, type, &Object::get) == types.end())
    return std::nullopt;
  ExchangedTensor view{};
  if (api->view(tensor, &view) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<fusestep_dtype> dtype = getDtype(view);
  const bool onGpu = view.deviceType == cudaDevice;
  if ((view.deviceType != cpuDevice && !onGpu) || !dtype ||
      !isPlain(view, *dtype))
    return std::nullopt;
  return fusestep_tensor{static_cast<char *>(view.data) + view.byteOffset,
                         *dtype,
                         view.rank,
                         view.shape,
                         nullptr,
                         toDevice(onGpu ? view.deviceNumber : -1)};
}

fusestep_tensor TensorReader::readDescription(PyObject *description) {
  PyObject *owner = nullptr;
  PyObject *address = nullptr;
  int dtype = 0;
  int gpu = 0;
  PyObject *shapeTuple = nullptr;
  PyObject *stridesTuple = nullptr;
  if (!PyArg_ParseTuple(description, "OOiOOi", &owner, &address, &dtype,
                        &shapeTuple, &stridesTuple, &gpu))
    throw PythonError();
  void *data = PyLong_AsVoidPtr(address);
  readIntegers(shapeTuple, shape);
  readIntegers(stridesTuple, strides);
  return {data,
          static_cast<fusestep_dtype>(dtype),
          static_cast<int32_t>(shape.size()),
          shape.data(),
          strides.data(),
          toDevice(gpu)};
}

} // namespace fusestep::python
