#include "runtime/cpu/Memory.h"

#include "runtime/core/Error.h"

#include <sys/mman.h>

#include <cstring>

namespace fusestep::runtime::cpu {
namespace {

constexpr size_t cacheLine = 64;
constexpr size_t hugePage = size_t{2} << 20;

} // namespace

void clear(void *memory, size_t bytes) {
  // A sweep crosses a small page in a fraction of a microsecond, and would
  // spend much of its time on page-table walks. The advice may go unheeded.
  void *pages = memory;
  if (size_t room = bytes; std::align(hugePage, hugePage, pages, room))
    madvise(pages, room / hugePage * hugePage, MADV_HUGEPAGE);
  if (bytes > 0)
    std::memset(memory, 0, bytes);
}

Memory allocateZeros(size_t bytes) {
  void *memory = nullptr;
  if (posix_memalign(&memory, bytes < hugePage ? cacheLine : hugePage,
                     std::max(bytes, cacheLine)) != 0)
    throw Error(FUSESTEP_OUT_OF_MEMORY, "cannot allocate ", bytes,
                " bytes of state");
  clear(memory, bytes);
  return Memory(memory);
}

} // namespace fusestep::runtime::cpu
