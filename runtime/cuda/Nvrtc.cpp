#include "runtime/cuda/Nvrtc.h"

#include "runtime/cuda/Driver.h"

#include <link.h>

#include <charconv>
#include <filesystem>
#include <memory>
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

/// Where NVRTC may be. The packages that torch installs come first, since they
/// suit the GPU that it runs on. The empty folder stands for the loader's path.
std::vector<fs::path> listFolders() {
  std::vector<fs::path> folders;
  for (const char *neighbour : {"libtorch_cpu.so", "libfusestep.so.0"}) {
    fs::path above =
        getPath(dlopen(neighbour, RTLD_LAZY | RTLD_NOLOAD)).parent_path();
    for (int level = 0; level < 2 && !above.empty(); ++level) {
      above = above.parent_path();
      for (const char *package : {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"})
        if (std::error_code error; fs::exists(above / package, error))
          folders.push_back(above / package);
    }
  }
  folders.emplace_back();
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (const char *toolkit = std::getenv(variable))
      folders.push_back(fs::path(toolkit) / "lib64");
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

Library find() {
  if (const char *chosen = std::getenv("FUSESTEP_NVRTC"); chosen && *chosen) {
    if (void *handle = dlopen(chosen, RTLD_NOW))
      return {chosen, handle};
    throw Error(FUSESTEP_SYSTEM,
                "cannot open the NVRTC that FUSESTEP_NVRTC names: ", dlerror());
  }
  // A driver cannot load what a later major version of CUDA compiles.
  const int driver = Driver::getVersionIfOpen() / 1000;
  const std::vector<fs::path> folders = listFolders();
  for (const fs::path &folder : folders)
    for (int major = driver == 12 ? 12 : 13; major >= 12; --major)
      if (void *handle = dlopen(
              (folder / concat("libnvrtc.so.", major)).c_str(), RTLD_NOW))
        return {getPath(handle), handle};
  throw Error(FUSESTEP_SYSTEM, "cannot find NVRTC (libnvrtc.so.12",
              driver == 12 ? "" : " or .13", ") on the loader's path or in ",
              join(folders | std::views::filter(std::not_fn(&fs::path::empty))),
              "; install a CUDA toolkit or the Python package "
              "nvidia-cuda-nvrtc, or set "
              "FUSESTEP_NVRTC to the library");
}

using Program = struct OpaqueProgram *;

struct Nvrtc {
  /// One of a program's outputs, which is read in two calls.
  struct Output {
    int (*getSize)(Program, size_t *);
    int (*get)(Program, char *);
  };

  Nvrtc() {
    int major = 0;
    int minor = 0;
    int count = 0;
    check(version(&major, &minor));
    check(getArchCount(&count));
    archs.resize(count);
    check(getArchs(archs.data()));
    identity = concat("NVRTC ", major, '.', minor, " (", library.name, ')');
    // NVRTC opens this by name, which fails where it is not on the loader's
    // path.
    dlopen((fs::path(library.name).parent_path() /
            concat("libnvrtc-builtins.so.", major, '.', minor))
               .c_str(),
           RTLD_NOW);
  }

  static const Nvrtc &get() {
    static const Nvrtc &nvrtc = *new Nvrtc;
    return nvrtc;
  }

  void check(int result, const std::string &detail = "") const {
    if (result != 0)
      throw Error(FUSESTEP_SYSTEM, "NVRTC failed with ", getErrorString(result),
                  '\n', detail);
  }

  std::string read(Program program, Output output) const {
    size_t size = 0;
    check(output.getSize(program, &size));
    std::string bytes(size, '\0');
    check(output.get(program, bytes.data()));
    return bytes;
  }

  std::string readText(Program program, Output output) const {
    std::string text = read(program, output);
    text.resize(text.find_last_not_of('\0') + 1);
    return text;
  }

  Library library = find();
  int (*version)(int *, int *) = library["nvrtcVersion"];
  const char *(*getErrorString)(int) = library["nvrtcGetErrorString"];
  int (*getArchCount)(int *) = library["nvrtcGetNumSupportedArchs"];
  int (*getArchs)(int *) = library["nvrtcGetSupportedArchs"];
  int (*create)(Program *, const char *, const char *, int, const char *const *,
                const char *const *) = library["nvrtcCreateProgram"];
  int (*compile)(Program, int,
                 const char *const *) = library["nvrtcCompileProgram"];
  int (*destroy)(Program *) = library["nvrtcDestroyProgram"];
  Output log = {library["nvrtcGetProgramLogSize"],
                library["nvrtcGetProgramLog"]};
  Output ptx = {library["nvrtcGetPTXSize"], library["nvrtcGetPTX"]};
  Output cubin = {library["nvrtcGetCUBINSize"], library["nvrtcGetCUBIN"]};

  /// In rising order.
  std::vector<int> archs;
  std::string identity;
};

/// The number in "sm_90", or 0.
int parseArch(std::string_view arch) {
  int number = 0;
  const bool whole =
      arch.starts_with("sm_") &&
      std::from_chars(arch.begin() + 3, arch.end(), number).ptr == arch.end();
  return whole ? number : 0;
}

} // namespace

const std::string &getNvrtcIdentity() { return Nvrtc::get().identity; }

std::string compileWithNvrtc(const char *source, std::string_view arch,
                             fusestep_nvrtc_output output) {
  const Nvrtc &nvrtc = Nvrtc::get();
  // For a GPU that is newer than NVRTC, the driver compiles an older one's PTX.
  const auto above = std::ranges::upper_bound(nvrtc.archs, parseArch(arch));
  const bool known =
      above != nvrtc.archs.begin() && above[-1] == parseArch(arch);
  if (!known &&
      (output != FUSESTEP_NVRTC_LOADABLE || above == nvrtc.archs.begin()))
    throw Error(FUSESTEP_UNSUPPORTED, nvrtc.identity, " cannot compile for '",
                arch, "'; it knows ",
                join(nvrtc.archs, [](int n) { return concat("sm_", n); }));
  const bool wantsPtx = !known || output == FUSESTEP_NVRTC_PTX;

  // The plan has already said which products are fused.
  const std::string target =
      concat("--gpu-architecture=", wantsPtx ? "compute_" : "sm_", above[-1]);
  std::vector<const char *> options = {target.c_str(), "--std=c++17",
                                       "--fmad=false"};
  if (output == FUSESTEP_NVRTC_REPORT)
    options.push_back("--ptxas-options=-v");

  Program program = nullptr;
  nvrtc.check(
      nvrtc.create(&program, source, "fusestep.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Program, int (*)(Program *)> owner(&program,
                                                           nvrtc.destroy);
  const int result =
      nvrtc.compile(program, static_cast<int>(options.size()), options.data());
  std::string log = nvrtc.readText(program, nvrtc.log);
  nvrtc.check(result, log);
  if (output == FUSESTEP_NVRTC_REPORT)
    return log;
  return wantsPtx ? nvrtc.readText(program, nvrtc.ptx)
                  : nvrtc.read(program, nvrtc.cubin);
}

} // namespace fusestep::runtime::cuda
