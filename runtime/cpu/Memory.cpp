#include "runtime/cpu/Memory.h"

#include "runtime/core/Error.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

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
  return {memory, std::free};
}

Memory mapZeros(size_t bytes) {
  const char *chosen = std::getenv("FUSESTEP_PAGE_DIR");
  const std::filesystem::path folder =
      chosen && *chosen ? chosen : std::filesystem::temp_directory_path();
  std::string path = folder / "fusestep-state-XXXXXX";
  bytes = std::max<size_t>(bytes, 1);

  void *memory = MAP_FAILED;
  const int file = mkostemp(path.data(), O_CLOEXEC);
  int error = errno;
  if (file >= 0) {
    unlink(path.c_str());
    // Taking the space now makes a full disk an error, and not a signal later.
    error = posix_fallocate(file, 0, static_cast<off_t>(bytes));
    if (error == 0) {
      memory =
          mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
      error = errno;
    }
    close(file);
  }
  if (memory == MAP_FAILED)
    throw Error(FUSESTEP_SYSTEM, "cannot page ", bytes,
                " bytes of state to a file in ", folder, ": ",
                std::generic_category().message(error),
                "; set FUSESTEP_PAGE_DIR to another folder");
  return {memory, [bytes](void *mapped) { munmap(mapped, bytes); }};
}

} // namespace fusestep::runtime::cpu
