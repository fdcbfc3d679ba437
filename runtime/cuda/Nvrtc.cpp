#include "runtime/cuda/Nvrtc.h"

#include "runtime/cuda/Library.h"

#include <charconv>
#include <filesystem>
#include <memory>
#include <vector>

namespace fusestep::runtime::cuda {
namespace {

namespace fs = std::filesystem;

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

  Library library =
      findLibrary({"NVRTC", "FUSESTEP_NVRTC", "cuda-nvrtc", "libnvrtc.so", 12});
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
