#include "compiler/Target/CUDA/Nvrtc.h"

using namespace llvm;

namespace fusestep::cuda {

char NvrtcError::ID = 0;

Error checkArch(StringRef arch) {
  StringRef digits = arch;
  if (unsigned number = 0;
      !digits.consume_front("sm_") || digits.getAsInteger(10, number))
    return createStringError("unknown GPU architecture '" + arch +
                             "'; expected a name such as sm_90");
  return Error::success();
}

Expected<std::string> runNvrtc(const std::string &source, StringRef arch,
                               fusestep_nvrtc_output output) {
  const char *data = nullptr;
  size_t size = 0;
  if (const fusestep_status status = fusestep_nvrtc_compile(
          source.c_str(), arch.str().c_str(), output, &data, &size))
    return make_error<NvrtcError>(status, fusestep_last_error());
  return std::string(data, size);
}

} // namespace fusestep::cuda
