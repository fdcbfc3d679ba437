// Copies, fills and prefetches.

#include "Memory.h"
#include "Streams.h"

#include <cstdio>
#include <cstring>
#include <string>

using namespace standin;

namespace {

/// CUDA lets a copy reach another device, but from fusestep that is a mistake.
CUresult checkOnDevice(const void *address, size_t bytes) {
  const Allocation *found = findAllocation(address, bytes);
  return require(found && found->isVisibleTo(getCurrentContext().device));
}

/// The host's side of a copy is all pageable, or all in one allocation.
CUresult checkOnHost(const void *address, size_t bytes) {
  const Allocation *found = findAllocation(address, 1);
  if (!found)
    return require(address);
  return require((found->kind == Allocation::Pinned ||
                  found->kind == Allocation::Managed) &&
                 findAllocation(address, bytes));
}

/// Makes `action` fault if CUDA knows these bytes now, but not when it runs.
Action whileAlive(const void *address, size_t bytes, Action action) {
  if (!findAllocation(address, bytes))
    return action;
  return [=, action = std::move(action)] {
    if (findAllocation(address, bytes))
      return action();
    std::fprintf(stderr,
                 "CUDA stand-in: %p was freed before its copy or fill\n",
                 address);
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  };
}

Action makeCopy(void *to, const void *from, size_t bytes) {
  return whileAlive(to, bytes, whileAlive(from, bytes, [=] {
                      std::memmove(to, from, bytes);
                      return CUDA_SUCCESS;
                    }));
}

} // namespace

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes,
                         CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(resolveOwn(stream));
  if (bytes == 0)
    return CUDA_SUCCESS;
  STANDIN_TRY(checkOnDevice(address, bytes));
  return submit(*stream, whileAlive(address, bytes, [=] {
    std::memset(address, value, bytes);
    return CUDA_SUCCESS;
  }));
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, int device,
                            CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(resolveOwn(stream));
  STANDIN_TRY(require(device >= CU_DEVICE_CPU && device < deviceCount,
                      CUDA_ERROR_INVALID_DEVICE));
  const Allocation *found = findAllocation(address, bytes);
  STANDIN_TRY(
      require(bytes > 0 && found && found->kind == Allocation::Managed));
  if (stream->end.capture)
    return invalidate(*stream->end.capture);
  ++counters.prefetches;
  return submit(*stream, {});
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes,
                              CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(resolveOwn(stream));
  if (bytes == 0)
    return CUDA_SUCCESS;
  STANDIN_TRY(checkOnDevice(to, bytes));
  STANDIN_TRY(checkOnHost(from, bytes));
  ++counters.uploads;
  if (findAllocation(from, bytes) || stream->end.capture)
    return submit(*stream, makeCopy(to, from, bytes));
  // Pageable memory is staged at once. CUDA may wait for the stream to do so,
  // but does not promise to.
  ++counters.hostWaits;
  return submit(
      *stream, whileAlive(to, bytes,
                          [to, staged = std::string(
                                   static_cast<const char *>(from), bytes)] {
                            staged.copy(static_cast<char *>(to), staged.size());
                            return CUDA_SUCCESS;
                          }));
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes,
                              CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(resolveOwn(stream));
  if (bytes == 0)
    return CUDA_SUCCESS;
  STANDIN_TRY(checkOnHost(to, bytes));
  STANDIN_TRY(checkOnDevice(from, bytes));
  ++counters.downloads;
  // For pageable memory CUDA may wait, but does not promise to.
  if (!findAllocation(to, bytes) && !stream->end.capture)
    ++counters.hostWaits;
  return submit(*stream, makeCopy(to, from, bytes));
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                              CUstream stream) {
  STANDIN_ENTER();
  STANDIN_TRY(resolveOwn(stream));
  if (bytes == 0)
    return CUDA_SUCCESS;
  STANDIN_TRY(checkOnDevice(to, bytes));
  STANDIN_TRY(checkOnDevice(from, bytes));
  return submit(*stream, makeCopy(to, from, bytes));
}
