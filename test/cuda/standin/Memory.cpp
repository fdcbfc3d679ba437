#include "Memory.h"

#include "Streams.h"

#include <cstdlib>
#include <cstring>
#include <map>

using namespace standin;

namespace {

using Allocations = std::map<uintptr_t, Allocation>;

/// Adopted ranges are apart, as they may lie within real allocations.
Allocations &getAllocations(bool adopted) {
  auto &[own, others] = getGlobal<std::pair<Allocations, Allocations>>();
  return adopted ? others : own;
}

int successesLeft = -1;

CUresult allocate(void **address, size_t bytes, Allocation::Kind kind,
                  unsigned flags = 0) {
  STANDIN_ENTER();
  STANDIN_TRY(require(address && bytes > 0));
  STANDIN_TRY(checkUnsafeCall());
  void *memory = nullptr;
  const bool chosen = successesLeft == 0;
  successesLeft -= successesLeft >= 0;
  if (chosen || posix_memalign(&memory, 256, bytes) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  // CUDA does not clear memory. This is a NaN in every type.
  std::memset(memory, 0xFF, bytes);
  const auto begin = reinterpret_cast<uintptr_t>(memory);
  getAllocations(false)[begin] = {
      {begin, bytes}, kind, getCurrentContext().device, flags};
  ++counters.allocations;
  counters.allocatedBytes += bytes;
  ++counters.liveAllocations;
  counters.managedAllocations += kind == Allocation::Managed;
  *address = memory;
  return CUDA_SUCCESS;
}

CUresult release(void *address, bool pinned) {
  STANDIN_ENTER();
  if (!address)
    return CUDA_SUCCESS;
  Allocations &all = getAllocations(false);
  const auto found = all.find(reinterpret_cast<uintptr_t>(address));
  STANDIN_TRY(require(found != all.end() &&
                      (found->second.kind == Allocation::Pinned) == pinned));
  STANDIN_TRY(checkUnsafeCall());
  // The real driver waits for the device too.
  STANDIN_TRY(waitForAll(getCurrentContext()));
  all.erase(found);
  std::free(address);
  --counters.liveAllocations;
  return CUDA_SUCCESS;
}

} // namespace

bool Allocation::isVisibleTo(int other) const {
  if (kind == Pinned)
    return (flags & CU_MEMHOSTALLOC_DEVICEMAP) &&
           (device == other || (flags & CU_MEMHOSTALLOC_PORTABLE));
  return kind == Managed || device == other;
}

const Allocation *standin::findAllocation(uintptr_t address, size_t bytes) {
  for (const bool adopted : {false, true}) {
    const Allocations &all = getAllocations(adopted);
    const auto next = all.upper_bound(address);
    if (next != all.begin() &&
        std::prev(next)->second.range.contains(address, bytes))
      return &std::prev(next)->second;
  }
  return nullptr;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  return allocate(address, bytes, Allocation::Device);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
  STANDIN_TRY(
      require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
  return allocate(address, bytes, Allocation::Managed);
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  // Any of portable, mapped and write-combined.
  STANDIN_TRY(require(flags <= 7));
  return allocate(address, bytes, Allocation::Pinned, flags);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return release(address, /*pinned=*/false);
}

CUresult cuMemFreeHost(void *address) {
  return release(address, /*pinned=*/true);
}

CUresult cuPointerGetAttributes(unsigned count, const int *attributes,
                                void **values, CUdeviceptr address) {
  const std::scoped_lock lock(driverMutex);
  STANDIN_TRY(checkInitialized());
  STANDIN_TRY(require(count > 0 && attributes && values));
  // An address that CUDA does not know is no error.
  const Allocation *found = findAllocation(address, 1);
  for (unsigned index = 0; index < count; ++index) {
    int value = 0;
    switch (attributes[index]) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (found)
        value = found->kind == Allocation::Pinned ? CU_MEMORYTYPE_HOST
                                                  : CU_MEMORYTYPE_DEVICE;
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      value = found && found->kind == Allocation::Managed;
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      // CU_DEVICE_INVALID.
      value = found ? found->device : -2;
      break;
    default:
      return CUDA_ERROR_INVALID_VALUE;
    }
    std::memcpy(values[index], &value, sizeof value);
  }
  return CUDA_SUCCESS;
}

void standin_adopt(void *address, size_t bytes, int device) {
  const std::scoped_lock lock(driverMutex);
  if (bytes == 0)
    return;
  const auto begin = reinterpret_cast<uintptr_t>(address);
  Allocations &all = getAllocations(true);
  auto first = all.lower_bound(begin);
  if (first != all.begin() && std::prev(first)->second.range.contains(begin, 1))
    --first;
  all.erase(first, all.lower_bound(begin + bytes));
  all[begin] = {{begin, bytes}, Allocation::Adopted, device};
}

void standin_disown_all() {
  const std::scoped_lock lock(driverMutex);
  getAllocations(true).clear();
}

void standin_fail_allocation(int successes) {
  const std::scoped_lock lock(driverMutex);
  successesLeft = successes;
}
