// Which of the host's addresses CUDA knows, and as what.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_MEMORY_H
#define FUSESTEP_TEST_CUDA_STANDIN_MEMORY_H

#include "Driver.h"

namespace standin {

struct Range {
  uintptr_t begin = 0;
  size_t size = 0;

  bool contains(uintptr_t address, size_t bytes) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
};

struct Allocation {
  enum Kind : uint8_t { Device, Adopted, Managed, Pinned };

  Range range;
  Kind kind;
  int device;
  /// Those of cuMemHostAlloc.
  unsigned flags = 0;

  bool isVisibleTo(int other) const;
};

/// The allocation that holds all of these bytes, if any.
const Allocation *findAllocation(uintptr_t address, size_t bytes);
inline const Allocation *findAllocation(const void *address, size_t bytes) {
  return findAllocation(reinterpret_cast<uintptr_t>(address), bytes);
}

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_MEMORY_H
