#include "Driver.h"

#include "Queue.h"

#include <array>
#include <atomic>
#include <string_view>
#include <utility>

using namespace standin;

std::mutex standin::driverMutex;
Counters standin::counters;

namespace {

std::atomic<bool> initialized;
std::array<Context, deviceCount> contexts{{{0, 90}, {1, 80}}};
CUresult firstFault;

// Not a vector, whose destructor would run before clients' own at exit.
thread_local std::array<Context *, 64> contextStack;
thread_local size_t contextDepth;

CUresult checkDevice(int device) {
  STANDIN_TRY(checkInitialized());
  return require(device >= 0 && device < deviceCount,
                 CUDA_ERROR_INVALID_DEVICE);
}

std::pair<const char *, const char *> describe(CUresult error) {
  switch (error) {
#define STANDIN_CASE(name, value, text)                                        \
  case name:                                                                   \
    return {#name, text};
    STANDIN_RESULTS(STANDIN_CASE)
#undef STANDIN_CASE
  }
  return {};
}

template <typename T> CUresult give(T *out, T value) {
  STANDIN_TRY(require(out));
  *out = value;
  return CUDA_SUCCESS;
}

} // namespace

CUresult standin::checkInitialized() {
  return require(initialized, CUDA_ERROR_NOT_INITIALIZED);
}

CUresult standin::checkContext() {
  STANDIN_TRY(checkInitialized());
  return contextDepth ? getCurrentContext().fault : CUDA_ERROR_INVALID_CONTEXT;
}

Context &standin::getCurrentContext() {
  return *contextStack[contextDepth - 1];
}

void standin::recordFault(Context &context, CUresult fault) {
  context.fault = fault;
  if (!firstFault)
    firstFault = fault;
}

CUresult cuInit(unsigned flags) {
  STANDIN_TRY(require(flags == 0));
  initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) { return give(version, 13000); }

CUresult cuGetErrorName(CUresult error, const char **name) {
  STANDIN_TRY(give(name, describe(error).first));
  return require(*name);
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  STANDIN_TRY(give(text, describe(error).second));
  return require(*text);
}

CUresult cuDeviceGetCount(int *count) {
  STANDIN_TRY(checkInitialized());
  return give(count, deviceCount);
}

CUresult cuDeviceGet(int *device, int ordinal) {
  STANDIN_TRY(checkDevice(ordinal));
  return give(device, ordinal);
}

CUresult cuDeviceGetAttribute(int *value, int attribute, int device) {
  STANDIN_TRY(checkDevice(device));
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return give(value, contexts[device].architecture / 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return give(value, contexts[device].architecture % 10);
  case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
  case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    return give(value, 1);
  default:
    return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
  const std::scoped_lock lock(driverMutex);
  STANDIN_TRY(checkDevice(device));
  contexts[device].retained = true;
  return give(context, &contexts[device]);
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  const std::scoped_lock lock(driverMutex);
  STANDIN_TRY(checkInitialized());
  STANDIN_TRY(require(contextDepth < contextStack.size()));
  for (Context &known : contexts)
    if (context == &known && known.retained) {
      contextStack[contextDepth++] = context;
      return CUDA_SUCCESS;
    }
  return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  STANDIN_TRY(checkInitialized());
  STANDIN_TRY(require(contextDepth > 0, CUDA_ERROR_INVALID_CONTEXT));
  --contextDepth;
  if (context)
    *context = contextStack[contextDepth];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  STANDIN_TRY(checkInitialized());
  return give(context, contextDepth ? &getCurrentContext() : nullptr);
}

int standin_synchronize() {
  const std::scoped_lock lock(driverMutex);
  for (Context &context : contexts)
    runAll(context);
  for (Context &context : contexts)
    context.fault = CUDA_SUCCESS;
  return std::exchange(firstFault, CUDA_SUCCESS);
}

long long standin_counter(const char *name) {
  const std::scoped_lock lock(driverMutex);
  using Entry = std::pair<std::string_view, long long>;
  for (const auto &[known, value] :
       {Entry{"launches", counters.launches},
        {"products", counters.products},
        {"host_waits", counters.hostWaits},
        {"prefetches", counters.prefetches},
        {"uploads", counters.uploads},
        {"downloads", counters.downloads},
        {"allocations", counters.allocations},
        {"allocated_bytes", counters.allocatedBytes},
        {"managed_allocations", counters.managedAllocations},
        {"module_loads", counters.moduleLoads},
        {"live_allocations", counters.liveAllocations},
        {"live_streams", counters.liveStreams},
        {"live_events", counters.liveEvents},
        {"queued", counters.queued}})
    if (known == name)
      return value;
  return -1;
}
