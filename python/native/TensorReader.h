// Reads a tensor's address, type and layout without linking its library.

#ifndef FUSESTEP_PYTHON_NATIVE_TENSORREADER_H
#define FUSESTEP_PYTHON_NATIVE_TENSORREADER_H

#include "python/native/Object.h"

#include "fusestep/runtime.h"

#include <optional>
#include <vector>

namespace fusestep::python {

struct ExchangeApi;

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
  /// `plainTypes` is a tuple of the classes whose memory is just what it seems.
  explicit TensorReader(PyObject *plainTypes);

  /// Reads an ordinary contiguous tensor through DLPack's C exchange API,
  /// running no Python. Gives up on anything else.
  std::optional<fusestep_tensor> readPlain(PyObject *tensor) const;

  /// Reads a tuple (owner, address, type number, shape, strides, GPU).
  fusestep_tensor readDescription(PyObject *description);

private:
  std::vector<Object> types;
  /// Null with a torch that is too old to offer it.
  const ExchangeApi *api = nullptr;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_TENSORREADER_H
