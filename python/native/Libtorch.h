// Calls into the torch that the process has loaded, without linking it.

#ifndef FUSESTEP_PYTHON_NATIVE_LIBTORCH_H
#define FUSESTEP_PYTHON_NATIVE_LIBTORCH_H

#include "python/native/Object.h"
#include "python/native/TorchSymbols.h"

#include <array>
#include <cstdint>

namespace fusestep::python {

/// Torch's own record of a tensor, its TensorImpl. It is opaque, but knowing
/// roughly where things are lets them be prefetched. If they move, only time is
/// lost: every word read here lies within the record.
struct Record {
  enum Part : uint8_t { Storage = 2, Autograd = 3, Version = 5 };

  static void prefetch(const Record *record) {
    for (const int bytes : {0, 64, 128, 175})
      __builtin_prefetch(reinterpret_cast<const char *>(record) + bytes);
  }

  [[nodiscard]] const void *find(Part part) const {
    return reinterpret_cast<const void *const *>(this)[part];
  }
};

/// What torch's stable C ABI calls an AtenTensorHandle.
using Handle = const Record *const *;

/// The ways through Python objects, DLPack among them, copy a reference to the
/// tensor, which takes several times as long as these calls.
class Libtorch {
public:
  /// Null unless this torch offers all that is needed. `tensorClass` is
  /// torch.Tensor.
  static const Libtorch *get(PyObject *tensorClass);

  /// Borrows from an instance of torch.Tensor.
  [[nodiscard]] Handle getHandle(PyObject *tensor) const {
    return reinterpret_cast<Handle>(tensor) + handleWord;
  }

  // Each of these returns zero if it succeeds.
  template <typename T> using Getter = int32_t (*)(Handle, T *);
  Getter<int32_t> getLayout, getDtype, getDeviceType, getDeviceIndex;
  Getter<int64_t> getRank;
  Getter<const int64_t *> getShape, getStrides;
  Getter<void *> getData;

  // Torch's numbers for these. The types are in the order of fusestep_dtype.
  int32_t strided, cpu, cuda;
  std::array<int32_t, 6> dtypes;

  /// Tells autograd that the tensor has changed; false if it could not.
  bool bumpVersion(Handle tensor) const;

private:
  bool findFunctions();
  bool findHandle(PyObject *tensorClass);

  size_t handleWord;
  void (*bump)(Handle);
};

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_LIBTORCH_H
