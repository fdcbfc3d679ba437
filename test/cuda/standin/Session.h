// What a handle of cuBLAS or cuSOLVER holds, and checks for each routine.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_SESSION_H
#define FUSESTEP_TEST_CUDA_STANDIN_SESSION_H

#include "Memory.h"
#include "Streams.h"

/// Takes the driver's lock, and requires the handle's context to be current.
/// Both libraries say "not initialized" with 1.
#define STANDIN_ENTER_SESSION(Type, handle)                                    \
  const std::scoped_lock lock(standin::driverMutex);                           \
  if (standin::checkContext() || standin::Handles<Type>::check(handle) ||      \
      (handle)->context != &standin::getCurrentContext())                      \
  return 1

namespace standin {

/// Memory that a routine reaches.
struct Operand {
  const void *data;
  size_t bytes;
  size_t alignment;
  bool written = false;
};

struct Session {
  /// Whether all are aligned and on the device, and those that are written
  /// overlap no other.
  [[nodiscard]] bool canReach(const std::vector<Operand> &operands) const;
  /// Queues a routine, which faults if its memory has been freed by then.
  CUresult enqueue(std::vector<Operand> operands, Action routine) const;

  Context *context = &getCurrentContext();
  Stream *stream = nullptr;
};

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_SESSION_H
