// Reads a tensor's address, type and layout without linking its library.

#ifndef FUSESTEP_PYTHON_NATIVE_TENSORREADER_H
#define FUSESTEP_PYTHON_NATIVE_TENSORREADER_H

#include "python/native/Libtorch.h"

#include "fusestep/runtime.h"

#include <vector>

namespace fusestep::python {

/// Python names a device by a GPU's index, or -1.
inline fusestep_device toDevice(int32_t gpu) {
  return gpu < 0 ? fusestep_device{} : fusestep_device{FUSESTEP_CUDA, gpu};
}
inline int32_t toGpu(fusestep_device device) {
  return device.kind == FUSESTEP_CUDA ? device.index : -1;
}

/// A descriptor that a reader returns is valid until its next call.
class TensorReader {
public:
  /// `plainTypes` is a tuple of the classes whose memory is just what it seems,
  /// beginning with torch.Tensor.
  explicit TensorReader(PyObject *plainTypes);

  /// Null unless the tensor is of one of those classes, and torch can be asked
  /// directly.
  [[nodiscard]] Handle findHandle(PyObject *tensor) const {
    const auto *type = reinterpret_cast<PyObject *>(Py_TYPE(tensor));
    for (const Object &plain : types)
      if (plain.get() == type)
        return torch->getHandle(tensor);
    return nullptr;
  }

  /// Reads an ordinary dense tensor, running no Python. Gives up on any other.
  bool readPlain(PyObject *tensor, Handle handle, fusestep_tensor &found) const;

  /// A DTensor's record of its mesh and placements; null for any other object.
  [[nodiscard]] Object findSpread(PyObject *tensor) const;
  /// This rank's part of a DTensor.
  [[nodiscard]] Object getPart(PyObject *tensor) const {
    return own(PyObject_GetAttr(tensor, part.get()));
  }

  [[nodiscard]] const Libtorch &getTorch() const { return *torch; }

  /// Reads a tuple (owner, address, type number, shape, strides, GPU).
  fusestep_tensor readDescription(PyObject *description);

private:
  [[nodiscard]] bool isNegated(PyObject *tensor) const;

  std::vector<Object> types;
  Object isNeg = own(PyUnicode_InternFromString("is_neg"));
  Object spread = own(PyUnicode_InternFromString("_spec"));
  Object part = own(PyUnicode_InternFromString("_local_tensor"));
  const Libtorch *torch = nullptr;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_TENSORREADER_H
