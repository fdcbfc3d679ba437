// Devices, contexts and counters, and what every call of the driver begins
// with.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_DRIVER_H
#define FUSESTEP_TEST_CUDA_STANDIN_DRIVER_H

#include "Api.h"

#include <memory>
#include <mutex>
#include <unordered_map>

// Not exceptions: a preloaded AddressSanitizer cannot throw them in Python.
#define STANDIN_TRY(expression)                                                \
  if (const CUresult failure = (expression))                                   \
  return failure

/// Takes the driver's lock, and requires a living context to be current.
#define STANDIN_ENTER()                                                        \
  const std::scoped_lock lock(standin::driverMutex);                           \
  STANDIN_TRY(standin::checkContext())

namespace standin {

constexpr int deviceCount = 2;

struct Context {
  int device;
  int architecture;
  bool retained = false;
  /// As on a GPU, every later call fails with it.
  CUresult fault = CUDA_SUCCESS;
};

struct Counters {
  long long launches, products, hostWaits, prefetches, uploads, downloads,
      allocations, allocatedBytes, managedAllocations, moduleLoads,
      liveAllocations, liveStreams, liveEvents, queued;
};

extern std::mutex driverMutex;
extern Counters counters;

CUresult checkInitialized();
CUresult checkContext();
Context &getCurrentContext();
void recordFault(Context &context, CUresult fault);

/// The one `T`. It is never destroyed, as clients call the driver during exit.
template <typename T> T &getGlobal() {
  static T *const value = new T;
  return *value;
}

/// Owns the objects behind one type of handle, so that a stale one is noticed.
template <typename T> class Handles {
public:
  static T *add(T value) {
    auto object = std::make_unique<T>(std::move(value));
    T *handle = object.get();
    getAll().emplace(handle, std::move(object));
    return handle;
  }
  static CUresult check(T *handle) {
    return getAll().contains(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  }
  static CUresult remove(T *handle) {
    return getAll().erase(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  }
  static auto &getAll() {
    return getGlobal<std::unordered_map<T *, std::unique_ptr<T>>>();
  }
};

inline CUresult require(bool holds,
                        CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  return holds ? CUDA_SUCCESS : otherwise;
}

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_DRIVER_H
