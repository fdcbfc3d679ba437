// An entry is a file named by its key. It holds a checksum, the plan, a null
// character and the object code.

#include "compiler/Jit/DiskCache.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/raw_ostream.h"

/// The bounds of the note in which the linker records a digest of this binary.
/// BuildId.ld defines them.
extern "C" const char fusestepBuildIdBegin[],
    fusestepBuildIdEnd[]; // NOLINT(*-c-arrays)

using namespace llvm;

namespace fusestep {
namespace {

constexpr size_t digestBytes = 20;

std::string digest(ArrayRef<StringRef> parts) {
  BLAKE3 hash;
  for (const StringRef part : parts) {
    hash.update(utostr(part.size()) + ":");
    hash.update(part);
  }
  return toHex(hash.final<digestBytes>(), /*LowerCase=*/true);
}

/// Empty where there is no place for a cache.
SmallString<128> getEntryPath(StringRef key) {
  SmallString<128> path(
      sys::Process::GetEnv("FUSESTEP_CACHE_DIR").value_or(""));
  if (path.empty()) {
    if (!sys::path::cache_directory(path))
      return {};
    sys::path::append(path, "fusestep");
  }
  sys::path::append(path, key + ".kernel");
  return path;
}

} // namespace

std::string makeCacheKey(ArrayRef<StringRef> parts) {
  const StringRef build(fusestepBuildIdBegin,
                        fusestepBuildIdEnd - fusestepBuildIdBegin);
  return digest({build, digest(parts)});
}

std::optional<Artifact> readCache(StringRef key) {
  const SmallString<128> path = getEntryPath(key);
  if (!sys::fs::is_regular_file(path))
    return std::nullopt;
  const auto file = MemoryBuffer::getFile(path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false,
                                          /*IsVolatile=*/true);
  if (!file)
    return std::nullopt;
  const StringRef bytes = (*file)->getBuffer();
  const auto [plan, object] = bytes.substr(2 * digestBytes).split('\0');
  if (!bytes.starts_with(digest({key, plan, object})))
    return std::nullopt;
  return Artifact{plan.str(), object.str()};
}

void writeCache(StringRef key, const Artifact &artifact) {
  const SmallString<128> path = getEntryPath(key);
  if (path.empty() || sys::fs::create_directories(sys::path::parent_path(path)))
    return;
  // LLVM's TempFile would install signal handlers in the host's process.
  int descriptor = -1;
  SmallString<128> draft;
  if (sys::fs::createUniqueFile(path + ".%%%%%%%%.tmp", descriptor, draft))
    return;
  raw_fd_ostream out(descriptor, /*shouldClose=*/true);
  out << digest({key, artifact.plan, artifact.object}) << artifact.plan << '\0'
      << artifact.object;
  out.close();
  if (out.has_error() || sys::fs::rename(draft, path))
    std::ignore = sys::fs::remove(draft);
  out.clear_error();
}

} // namespace fusestep
