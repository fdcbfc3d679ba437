// What the runtime was last told about one buffer.

#ifndef FUSESTEP_PYTHON_NATIVE_BOUND_H
#define FUSESTEP_PYTHON_NATIVE_BOUND_H

#include "python/native/TensorReader.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>

namespace fusestep::python {

/// A buffer's name, for the runtime and for Python.
struct Key {
  std::string name;
  Object text;
};

/// Comparing with this small record spares a visit to the runtime's larger
/// ones.
class Bound {
public:
  explicit Bound(const Key *key) : key(key) {}

  [[nodiscard]] bool isPresent() const { return rank != absent; }
  [[nodiscard]] int32_t getGpu() const { return gpu; }

  [[nodiscard]] bool hasLayout(const fusestep_tensor &tensor) const {
    if (tensor.rank != rank || tensor.dtype != dtype ||
        (tensor.strides != nullptr) != strided || toGpu(tensor.device) != gpu)
      return false;
    const int64_t *known = isSmall() ? small.data() : large->data();
    for (int32_t axis = 0; axis < rank; ++axis)
      if (tensor.shape[axis] != known[axis] ||
          (strided && tensor.strides[axis] != known[rank + axis]))
        return false;
    return true;
  }

  void remember(const fusestep_tensor &tensor) {
    const std::span shape(tensor.shape, tensor.rank);
    forgetLayout();
    strided = tensor.strides != nullptr;
    if (strided || shape.size() > small.size()) {
      if (!large)
        large = std::make_unique<std::vector<int64_t>>();
      large->assign(shape.begin(), shape.end());
      if (strided)
        large->insert(large->end(), tensor.strides,
                      tensor.strides + tensor.rank);
    } else {
      std::ranges::copy(shape, small.begin());
    }
    data = tensor.data;
    dtype = static_cast<uint8_t>(tensor.dtype);
    gpu = static_cast<int16_t>(toGpu(tensor.device));
    rank = static_cast<int16_t>(tensor.rank);
  }

  /// No tensor will match until the next is remembered.
  void forgetLayout() { rank = unknown; }
  void clear() { rank = absent; }

  /// Fetches what reading this tensor touched last time. A sweep has pushed all
  /// of it out of the caches since.
  void prefetch() const {
    if (!record)
      return;
    __builtin_prefetch(object);
    Record::prefetch(record);
    __builtin_prefetch(storage);
    __builtin_prefetch(static_cast<const char *>(storage) + 63);
    // The runtime reads a step count before any sweep.
    if (rank == 0)
      __builtin_prefetch(data);
  }

  const Key *key;
  // The Python object and torch's records of it, any of which may be gone.
  const void *object = nullptr;
  const Record *record = nullptr;
  const void *storage = nullptr;
  void *data = nullptr;
  /// Of a DTensor whose part the host has passed as it is: torch's record of
  /// how it is spread. While that stays, the host need not be asked again.
  Object spread;
  bool paged = false;

private:
  static constexpr int16_t absent = -1;
  static constexpr int16_t unknown = -2;

  [[nodiscard]] bool isSmall() const {
    return !strided && rank <= std::ssize(small);
  }

  bool strided = false;
  uint8_t dtype = 0;
  int16_t rank = absent;
  int16_t gpu = -1;
  /// The shape and then any strides, in whichever of these they fit.
  std::array<int64_t, 2> small{};
  std::unique_ptr<std::vector<int64_t>> large;
};

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_BOUND_H
