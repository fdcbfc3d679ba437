#include "python/native/TensorReader.h"

#include <algorithm>

namespace fusestep::python {
namespace {

/// The number of elements, or -1 unless they lie in row-major order, no gaps.
int64_t countContiguous(const fusestep_tensor &tensor) {
  int64_t elements = 1;
  for (int32_t axis = tensor.rank; axis-- > 0;) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != elements)
      return -1;
    elements *= tensor.shape[axis];
  }
  return elements;
}

} // namespace

TensorReader::TensorReader(PyObject *plainTypes) {
  if (PyTuple_Size(plainTypes) > 0)
    torch = Libtorch::get(PyTuple_GetItem(plainTypes, 0));
  for (Py_ssize_t i = 0; torch && i < PyTuple_Size(plainTypes); ++i)
    types.push_back(share(PyTuple_GetItem(plainTypes, i)));
}

bool TensorReader::isNegated(PyObject *tensor) const {
  return own(PyObject_CallMethodObjArgs(tensor, isNeg.get(), nullptr)).get() !=
         Py_False;
}

Object TensorReader::findSpread(PyObject *tensor) const {
  if (!PyObject_HasAttr(tensor, part.get()))
    return nullptr;
  return own(PyObject_GetAttr(tensor, spread.get()));
}

bool TensorReader::readPlain(PyObject *tensor, Handle handle,
                             fusestep_tensor &found) const {
  int32_t layout = 0, dtype = 0, device = 0, gpu = -1;
  if (torch->getLayout(handle, &layout) || layout != torch->strided ||
      torch->getDtype(handle, &dtype) || torch->getDeviceType(handle, &device))
    return false;
  if (device != torch->cpu &&
      (device != torch->cuda || torch->getDeviceIndex(handle, &gpu)))
    return false;

  int64_t rank = 0;
  const auto *known = std::ranges::find(torch->dtypes, dtype);
  if (known == torch->dtypes.end() || torch->getRank(handle, &rank) ||
      torch->getShape(handle, &found.shape) ||
      torch->getStrides(handle, &found.strides) ||
      torch->getData(handle, &found.data))
    return false;
  found.dtype = static_cast<fusestep_dtype>(known - torch->dtypes.begin());
  found.rank = static_cast<int32_t>(rank);
  found.device = toDevice(gpu);

  // These calls cannot show that torch has put off negating a tensor. That
  // comes from the imaginary part of a complex one, so it has gaps or one
  // element.
  const int64_t elements = countContiguous(found);
  if (elements <= 1 && found.dtype <= FUSESTEP_F16 && isNegated(tensor))
    return false;
  if (elements >= 0)
    found.strides = nullptr;
  return true;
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
