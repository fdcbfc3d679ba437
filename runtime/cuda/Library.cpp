#include "runtime/cuda/Library.h"

#include "runtime/cuda/Driver.h"

#include <link.h>

#include <filesystem>
#include <vector>

namespace fusestep::runtime::cuda {
namespace {

namespace fs = std::filesystem;

/// Empty for a null handle.
fs::path getPath(void *handle) {
  const link_map *map = nullptr;
  return handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name
                                                              : "";
}

/// Where a library may be. The packages that torch installs come first, since
/// they suit the GPU that it runs on. The empty folder stands for the loader's
/// path.
std::vector<fs::path> listFolders(std::string package) {
  std::ranges::replace(package, '-', '_');
  std::vector<fs::path> folders;
  for (const char *neighbour : {"libtorch_cpu.so", "libfusestep.so.0"}) {
    fs::path above =
        getPath(dlopen(neighbour, RTLD_LAZY | RTLD_NOLOAD)).parent_path();
    for (int level = 0; level < 2 && !above.empty(); ++level) {
      above = above.parent_path();
      for (const char *name : {"cu13", package.c_str()}) {
        const fs::path folder = above / "nvidia" / name / "lib";
        if (std::error_code error; fs::exists(folder, error))
          folders.push_back(folder);
      }
    }
  }
  folders.emplace_back();
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (const char *toolkit = std::getenv(variable))
      folders.push_back(fs::path(toolkit) / "lib64");
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

} // namespace

Library findLibrary(const ToolkitPart &part) {
  if (const char *chosen = std::getenv(part.variable); chosen && *chosen) {
    if (void *handle = dlopen(chosen, RTLD_NOW))
      return {chosen, handle};
    throw Error(FUSESTEP_SYSTEM, "cannot open the ", part.title, " that ",
                part.variable, " names: ", dlerror());
  }
  // A driver cannot load what a later major version of CUDA compiles.
  const bool old = Driver::getVersionIfOpen() / 1000 == 12;
  const int newest = old ? part.version : part.version + 1;
  const std::vector<fs::path> folders = listFolders(part.package);
  for (const fs::path &folder : folders)
    for (int version = newest; version >= part.version; --version)
      if (void *handle = dlopen(
              (folder / concat(part.file, '.', version)).c_str(), RTLD_NOW))
        return {getPath(handle), handle};
  throw Error(FUSESTEP_SYSTEM, "cannot find ", part.title, " (", part.file, '.',
              part.version, old ? "" : concat(" or .", newest),
              ") on the loader's path or in ",
              join(folders | std::views::filter(std::not_fn(&fs::path::empty))),
              "; install a CUDA toolkit or the Python package nvidia-",
              part.package, ", or set ", part.variable, " to the library");
}

} // namespace fusestep::runtime::cuda
