// What the stand-in exports: parts of CUDA's driver API and of NVRTC, declared
// from NVIDIA's documentation, and the controls that only tests have.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_API_H
#define FUSESTEP_TEST_CUDA_STANDIN_API_H

#include <cstddef>
#include <cstdint>

#define STANDIN_RESULTS(X)                                                     \
  X(CUDA_SUCCESS, 0, "no error")                                               \
  X(CUDA_ERROR_INVALID_VALUE, 1, "invalid argument")                           \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2, "out of memory")                              \
  X(CUDA_ERROR_NOT_INITIALIZED, 3, "initialization error")                     \
  X(CUDA_ERROR_INVALID_DEVICE, 101, "no such device")                          \
  X(CUDA_ERROR_INVALID_IMAGE, 200, "invalid kernel image")                     \
  X(CUDA_ERROR_INVALID_CONTEXT, 201, "invalid context")                        \
  X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209, "no kernel image for this device")      \
  X(CUDA_ERROR_INVALID_PTX, 218, "PTX that this device cannot run")            \
  X(CUDA_ERROR_INVALID_HANDLE, 400, "invalid handle")                          \
  X(CUDA_ERROR_ILLEGAL_STATE, 401, "not allowed in this state")                \
  X(CUDA_ERROR_NOT_FOUND, 500, "no such symbol")                               \
  X(CUDA_ERROR_NOT_READY, 600, "not ready")                                    \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700, "illegal memory access")                  \
  X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715, "illegal instruction")                \
  X(CUDA_ERROR_MISALIGNED_ADDRESS, 716, "misaligned address")                  \
  X(CUDA_ERROR_NOT_SUPPORTED, 801, "not supported")                            \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900, "not allowed in a capture")    \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901, "an error ended the capture")  \
  X(CUDA_ERROR_STREAM_CAPTURE_MERGE, 902, "would merge two captures")          \
  X(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, 903, "the capture began elsewhere")   \
  X(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, 904, "the capture has unjoined work")  \
  X(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905, "depends on uncaptured work")    \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906, "would depend on a capture")      \
  X(CUDA_ERROR_CAPTURED_EVENT, 907, "the event was recorded in a capture")

enum CUresult : int32_t { // NOLINT(performance-enum-size): CUDA's ABI.
#define STANDIN_ENUMERATOR(name, value, text) name = (value),
  STANDIN_RESULTS(STANDIN_ENUMERATOR)
#undef STANDIN_ENUMERATOR
};

enum nvrtcResult : int32_t { // NOLINT(performance-enum-size): NVRTC's ABI.
  NVRTC_SUCCESS = 0,
  NVRTC_ERROR_INVALID_INPUT = 3,
  NVRTC_ERROR_INVALID_PROGRAM = 4,
  NVRTC_ERROR_INVALID_OPTION = 5,
  NVRTC_ERROR_COMPILATION = 6
};

constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
              CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 83,
              CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 89;
constexpr int CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
              CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
              CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9;
constexpr unsigned CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2;
constexpr unsigned CU_MEM_ATTACH_GLOBAL = 1, CU_MEM_ATTACH_HOST = 2;
constexpr unsigned CU_MEMHOSTALLOC_PORTABLE = 1, CU_MEMHOSTALLOC_DEVICEMAP = 2;
constexpr unsigned CU_STREAM_NON_BLOCKING = 1;
constexpr int CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
              CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
              CU_STREAM_CAPTURE_MODE_RELAXED = 2;
constexpr int CU_STREAM_CAPTURE_STATUS_NONE = 0,
              CU_STREAM_CAPTURE_STATUS_ACTIVE = 1,
              CU_STREAM_CAPTURE_STATUS_INVALIDATED = 2;
constexpr int CU_DEVICE_CPU = -1;

namespace standin {
struct Context;
struct Event;
struct Function;
struct Graph;
struct Module;
struct Program;
struct Stream;
} // namespace standin

using CUcontext = standin::Context *;
using CUevent = standin::Event *;
using CUfunction = standin::Function *;
using CUgraph = standin::Graph *;
using CUgraphExec = standin::Graph *;
using CUmodule = standin::Module *;
using CUstream = standin::Stream *;
using nvrtcProgram = standin::Program *;
/// An integer in CUDA, which is passed alike. Here the host can follow it.
using CUdeviceptr = void *;

#pragma GCC visibility push(default)
extern "C" {

CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuGetErrorName(CUresult error, const char **name);
CUresult cuGetErrorString(CUresult error, const char **text);
CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGet(int *device, int ordinal);
CUresult cuDeviceGetAttribute(int *value, int attribute, int device);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxSynchronize();

CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name);
/// Every kernel takes one pointer.
CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **parameters, void **extra);

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags);
CUresult cuMemFreeHost(void *address);
CUresult cuPointerGetAttributes(unsigned count, const int *attributes,
                                void **values, CUdeviceptr address);
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes,
                         CUstream stream);
CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, int device,
                            CUstream stream);
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes,
                              CUstream stream);
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes,
                              CUstream stream);
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                              CUstream stream);

CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamDestroy_v2(CUstream stream);
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags);
CUresult cuStreamSynchronize(CUstream stream);
CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventRecord(CUevent event, CUstream stream);
/// Runs nothing, so polling never ends.
CUresult cuEventQuery(CUevent event);
CUresult cuEventSynchronize(CUevent event);
CUresult cuEventDestroy_v2(CUevent event);

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode);
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph);
CUresult cuStreamIsCapturing(CUstream stream, int *status);
CUresult cuThreadExchangeStreamCaptureMode(int *mode);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags);
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream);
CUresult cuGraphDestroy(CUgraph graph);
CUresult cuGraphExecDestroy(CUgraphExec executable);

nvrtcResult nvrtcVersion(int *major, int *minor);
const char *nvrtcGetErrorString(nvrtcResult result);
nvrtcResult nvrtcGetNumSupportedArchs(int *count);
nvrtcResult nvrtcGetSupportedArchs(int *architectures);
nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source,
                               const char *name, int headerCount,
                               const char *const *headers,
                               const char *const *headerNames);
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count,
                                const char *const *options);
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log);
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin);
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx);
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program);

/// Makes host memory count as a device's, in place of any adopted ranges that
/// it overlaps.
void standin_adopt(void *address, size_t bytes, int device);
void standin_disown_all();
/// Runs all queued work. Returns the first fault since the last call, and
/// revives the contexts that faults have killed.
int standin_synchronize();
/// Totals: "launches", "products", "host_waits", "prefetches", "uploads",
/// "downloads", "allocations", "allocated_bytes", "managed_allocations" and
/// "module_loads". Levels: "live_allocations", "live_streams", "live_events"
/// and "queued". Any other name gives -1.
long long standin_counter(const char *name);
/// Makes one allocation fail, after `successes` more. -1 cancels that.
void standin_fail_allocation(int successes);

} // extern "C"
#pragma GCC visibility pop

#endif // FUSESTEP_TEST_CUDA_STANDIN_API_H
