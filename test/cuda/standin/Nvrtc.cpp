// NVRTC's API.

#include "Api.h"
#include "HostCompiler.h"
#include "Image.h"

#include <algorithm>
#include <array>
#include <string_view>

using namespace standin;

struct standin::Program {
  std::string source;
  /// Each is exactly what its getter copies.
  std::string log{'\0'}, cubin, ptx;
};

namespace {

constexpr std::array architectures{75, 80,  86,  87,  88,  89,
                                   90, 100, 103, 110, 120, 121};

bool consume(std::string_view &text, std::string_view prefix) {
  if (!text.starts_with(prefix))
    return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool applyOption(std::string_view option, Image &image) {
  if (consume(option, "--gpu-architecture=") || consume(option, "-arch=")) {
    image.isPtx = consume(option, "compute_");
    if (!image.isPtx && !consume(option, "sm_"))
      return false;
    for (const int known : architectures)
      if (option == std::to_string(known)) {
        image.architecture = known;
        return true;
      }
    return false;
  }
  // Only those that ask for nothing but what the host does.
  constexpr auto accepted = std::to_array<std::string_view>(
      {"std=c++17", "std=c++20", "fmad=false", "ftz=false", "prec-div=true",
       "prec-sqrt=true", "ptxas-options=-v", "generate-line-info", "lineinfo",
       "device-as-default-execution-space", "default-device", "minimal",
       "restrict", "no-source-include", "disable-warnings", "w", "no-cache"});
  return (consume(option, "--") || consume(option, "-")) &&
         (option.starts_with("diag-suppress=") ||
          std::ranges::count(accepted, option) > 0);
}

nvrtcResult getSize(Program *program, std::string Program::*part,
                    size_t *size) {
  if (!program)
    return NVRTC_ERROR_INVALID_PROGRAM;
  if (!size)
    return NVRTC_ERROR_INVALID_INPUT;
  *size = (program->*part).size();
  return NVRTC_SUCCESS;
}

nvrtcResult getBytes(Program *program, std::string Program::*part, char *out) {
  if (!program)
    return NVRTC_ERROR_INVALID_PROGRAM;
  if (!out)
    return NVRTC_ERROR_INVALID_INPUT;
  std::ranges::copy(program->*part, out);
  return NVRTC_SUCCESS;
}

} // namespace

nvrtcResult nvrtcVersion(int *major, int *minor) {
  if (!major || !minor)
    return NVRTC_ERROR_INVALID_INPUT;
  *major = 13;
  *minor = 0;
  return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
  switch (result) {
  case NVRTC_SUCCESS:
    return "NVRTC_SUCCESS";
  case NVRTC_ERROR_INVALID_INPUT:
    return "NVRTC_ERROR_INVALID_INPUT";
  case NVRTC_ERROR_INVALID_PROGRAM:
    return "NVRTC_ERROR_INVALID_PROGRAM";
  case NVRTC_ERROR_INVALID_OPTION:
    return "NVRTC_ERROR_INVALID_OPTION";
  case NVRTC_ERROR_COMPILATION:
    return "NVRTC_ERROR_COMPILATION";
  }
  return "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
  if (!count)
    return NVRTC_ERROR_INVALID_INPUT;
  *count = architectures.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *out) {
  if (!out)
    return NVRTC_ERROR_INVALID_INPUT;
  std::ranges::copy(architectures, out);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source,
                               const char * /*name*/, int headerCount,
                               const char *const * /*headers*/,
                               const char *const * /*headerNames*/) {
  if (!program)
    return NVRTC_ERROR_INVALID_PROGRAM;
  if (!source || headerCount != 0)
    return NVRTC_ERROR_INVALID_INPUT;
  *program = new Program;
  (*program)->source = source;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count,
                                const char *const *options) {
  if (!program)
    return NVRTC_ERROR_INVALID_PROGRAM;
  if (count < 0 || (count > 0 && !options))
    return NVRTC_ERROR_INVALID_INPUT;
  Image image{/*isPtx=*/true, architectures.front(), program->source};
  for (int index = 0; index < count; ++index)
    if (!applyOption(options[index], image)) {
      program->log =
          std::string("the stand-in does not accept ") + options[index] + '\0';
      return NVRTC_ERROR_INVALID_OPTION;
    }
  const Compiled compiled = compileForHost(program->source);
  program->log = compiled.log + '\0';
  if (compiled.library.empty())
    return NVRTC_ERROR_COMPILATION;
  // A virtual architecture has no cubin.
  program->cubin = image.isPtx ? "" : image.serialize();
  image.isPtx = true;
  program->ptx = image.serialize();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
  return getSize(program, &Program::log, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
  return getBytes(program, &Program::log, log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
  return getSize(program, &Program::cubin, size);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
  return getBytes(program, &Program::cubin, cubin);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size) {
  return getSize(program, &Program::ptx, size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx) {
  return getBytes(program, &Program::ptx, ptx);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
  if (!program || !*program)
    return NVRTC_ERROR_INVALID_PROGRAM;
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}
