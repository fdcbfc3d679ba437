// The part of CUDA's driver API that the runtime uses. It is declared here so
// that building needs no toolkit.

#ifndef FUSESTEP_RUNTIME_CUDA_DRIVER_H
#define FUSESTEP_RUNTIME_CUDA_DRIVER_H

#include "runtime/cuda/Library.h"

namespace fusestep::runtime::cuda {

using Context = struct OpaqueContext *;
using Event = struct OpaqueEvent *;
using Function = struct OpaqueFunction *;
using Module = struct OpaqueModule *;
using Stream = struct OpaqueStream *;

/// A driver function. Calling it throws if it fails.
template <typename... Args> class Call {
public:
  Call(const Library &library, const char *name)
      : name(name), function(library[name]) {}

  void operator()(Args... args) const;
  /// Returns the CUresult instead.
  int attempt(Args... args) const noexcept { return function(args...); }

private:
  const char *name;
  int (*function)(Args...);
};

/// Device addresses are 64 bits, and are passed as pointers are.
struct Driver {
  /// Opens $FUSESTEP_CUDA_DRIVER or libcuda.so.1, and initializes it, on first
  /// use.
  static const Driver &get();
  /// The CUDA version that the driver supports, as 12040, or 0 if it is not
  /// open.
  static int getVersionIfOpen();

  Library library;

  // clang-format off
  Call<unsigned> init{library, "cuInit"};
  Call<int *> driverGetVersion{library, "cuDriverGetVersion"};
  Call<int, const char **> getErrorName{library, "cuGetErrorName"};
  Call<int, const char **> getErrorString{library, "cuGetErrorString"};

  Call<int *> deviceGetCount{library, "cuDeviceGetCount"};
  Call<int *, int> deviceGet{library, "cuDeviceGet"};
  Call<int *, int, int> deviceGetAttribute{library, "cuDeviceGetAttribute"};
  Call<Context *, int> devicePrimaryCtxRetain{library, "cuDevicePrimaryCtxRetain"};
  Call<Context> ctxPushCurrent{library, "cuCtxPushCurrent_v2"};
  Call<Context *> ctxPopCurrent{library, "cuCtxPopCurrent_v2"};

  Call<Module *, const void *> moduleLoadData{library, "cuModuleLoadData"};
  Call<Function *, Module, const char *> moduleGetFunction{library, "cuModuleGetFunction"};
  Call<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
       void **, void **> launchKernel{library, "cuLaunchKernel"};

  Call<void **, size_t> memAlloc{library, "cuMemAlloc_v2"};
  Call<void **, size_t, unsigned> memAllocManaged{library, "cuMemAllocManaged"};
  Call<void *> memFree{library, "cuMemFree_v2"};
  Call<void **, size_t, unsigned> memHostAlloc{library, "cuMemHostAlloc"};
  Call<void *> memFreeHost{library, "cuMemFreeHost"};
  Call<void *, unsigned char, size_t, Stream> memsetD8Async{library, "cuMemsetD8Async"};
  Call<void *, size_t, int, Stream> memPrefetchAsync{library, "cuMemPrefetchAsync"};
  Call<void *, const void *, size_t, Stream> memcpyHtoDAsync{library, "cuMemcpyHtoDAsync_v2"};
  Call<void *, const void *, size_t, Stream> memcpyDtoHAsync{library, "cuMemcpyDtoHAsync_v2"};
  Call<void *, const void *, size_t, Stream> memcpyDtoDAsync{library, "cuMemcpyDtoDAsync_v2"};
  Call<unsigned, const int *, void **, const void *> pointerGetAttributes{library, "cuPointerGetAttributes"};

  Call<Stream *, unsigned> streamCreate{library, "cuStreamCreate"};
  Call<Stream> streamDestroy{library, "cuStreamDestroy_v2"};
  Call<Stream, Event, unsigned> streamWaitEvent{library, "cuStreamWaitEvent"};
  Call<Stream> streamSynchronize{library, "cuStreamSynchronize"};
  Call<Stream, int *> streamIsCapturing{library, "cuStreamIsCapturing"};
  Call<int *> threadExchangeStreamCaptureMode{library, "cuThreadExchangeStreamCaptureMode"};

  Call<Event *, unsigned> eventCreate{library, "cuEventCreate"};
  Call<Event, Stream> eventRecord{library, "cuEventRecord"};
  Call<Event> eventQuery{library, "cuEventQuery"};
  Call<Event> eventSynchronize{library, "cuEventSynchronize"};
  Call<Event> eventDestroy{library, "cuEventDestroy_v2"};
  // clang-format on
};

[[noreturn]] void throwDriverError(const Driver &driver, const char *call,
                                   int result);

template <typename... Args> void Call<Args...>::operator()(Args... args) const {
  if (const int result = function(args...))
    throwDriverError(Driver::get(), name, result);
}

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_DRIVER_H
