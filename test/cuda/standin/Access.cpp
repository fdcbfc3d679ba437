// Checks each of a kernel's loads and stores before it happens.

#include "Asan.h"
#include "Warps.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

using namespace standin;

namespace {

/// Allocations that the running kernel has been allowed to touch.
std::array<Range, 16> recent;
size_t recentCount;

/// Zero without the sanitizer's runtime.
size_t shadowScale, shadowOffset;

/// What __asan_region_is_poisoned tells, several times as fast.
bool isPoisoned(uintptr_t address, size_t bytes) {
  if (!shadowScale)
    return false;
  const uintptr_t last = address + bytes - 1, within = (1U << shadowScale) - 1;
  const auto *shadow =
      std::bit_cast<const int8_t *>((address >> shadowScale) + shadowOffset);
  for (; (address | within) < last; address += within + 1)
    if (*shadow++)
      return true;
  return *shadow && std::cmp_less_equal(*shadow, last & within);
}

void checkOwner(uintptr_t address, size_t bytes) {
  for (size_t index = 0; index < std::min(recentCount, recent.size()); ++index)
    if (recent[index].contains(address, bytes))
      return;
  const Allocation *found = findAllocation(address, bytes);
  if (!found)
    raiseFault(CUDA_ERROR_ILLEGAL_ADDRESS, "an access outside all allocations",
               address);
  if (!found->isVisibleTo(runningFunction->context->device))
    raiseFault(CUDA_ERROR_ILLEGAL_ADDRESS,
               "an access to the host's or another device's memory", address);
  recent[recentCount++ % recent.size()] = found->range;
}

void check(uintptr_t address, size_t bytes, size_t alignment, bool isStore) {
  if (bytes == 0)
    return;
  if (!runningStack.contains(address, bytes) &&
      !runningFunction->shared.contains(address, bytes) &&
      (isStore || !runningFunction->image.contains(address, bytes))) {
    checkOwner(address, bytes);
    if (address & (alignment - 1))
      raiseFault(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access", address);
  }
  if (isPoisoned(address, bytes))
    raiseFault(CUDA_ERROR_ILLEGAL_ADDRESS,
               "an access that AddressSanitizer forbids", address);
}

} // namespace

void standin::forgetAccesses() {
  recentCount = 0;
  if (hasAsan())
    __asan_get_shadow_mapping(&shadowScale, &shadowOffset);
}

#define STANDIN_SIZED_HOOKS(bytes)                                             \
  STANDIN_HOOK void standin_hook_load##bytes(uintptr_t address) {              \
    check(address, bytes, bytes, /*isStore=*/false);                           \
  }                                                                            \
  STANDIN_HOOK void standin_hook_store##bytes(uintptr_t address) {             \
    check(address, bytes, bytes, /*isStore=*/true);                            \
  }
STANDIN_SIZED_HOOKS(1)
STANDIN_SIZED_HOOKS(2)
STANDIN_SIZED_HOOKS(4)
STANDIN_SIZED_HOOKS(8)
STANDIN_SIZED_HOOKS(16)

STANDIN_HOOK void standin_hook_loadN(uintptr_t address, size_t bytes) {
  check(address, bytes, 1, /*isStore=*/false);
}

STANDIN_HOOK void standin_hook_storeN(uintptr_t address, size_t bytes) {
  check(address, bytes, 1, /*isStore=*/true);
}

STANDIN_HOOK void *standin_hook_memmove(void *to, const void *from,
                                        size_t bytes) {
  standin_hook_loadN(reinterpret_cast<uintptr_t>(from), bytes);
  standin_hook_storeN(reinterpret_cast<uintptr_t>(to), bytes);
  return std::memmove(to, from, bytes);
}

STANDIN_HOOK void *standin_hook_memcpy(void *to, const void *from,
                                       size_t bytes) {
  return standin_hook_memmove(to, from, bytes);
}

STANDIN_HOOK void *standin_hook_memset(void *to, int value, size_t bytes) {
  standin_hook_storeN(reinterpret_cast<uintptr_t>(to), bytes);
  return std::memset(to, value, bytes);
}

STANDIN_HOOK void standin_hook_misaligned() {
  raiseFault(CUDA_ERROR_MISALIGNED_ADDRESS,
             "an access below its type's alignment");
}

STANDIN_HOOK void standin_hook_aligned(uintptr_t address, size_t alignment) {
  if (address & (alignment - 1))
    standin_hook_misaligned();
}

STANDIN_HOOK void standin_hook_out_of_bounds() {
  raiseFault(CUDA_ERROR_ILLEGAL_ADDRESS, "an index outside its array");
}
