// NVRTC, which the runtime finds and opens.

#ifndef FUSESTEP_COMPILER_TARGET_CUDA_NVRTC_H
#define FUSESTEP_COMPILER_TARGET_CUDA_NVRTC_H

#include "fusestep/abi.h"

#include "llvm/Support/Error.h"

namespace fusestep::cuda {

/// A failure that is not the spec's fault, with the status to report for it.
struct NvrtcError : llvm::ErrorInfo<NvrtcError, llvm::StringError> {
  NvrtcError(fusestep_status status, const char *message)
      : ErrorInfo(llvm::Twine(message), llvm::inconvertibleErrorCode()),
        status(status) {}

  static char ID;
  fusestep_status status;
};

/// Checks only the form of the name, since that needs no NVRTC.
llvm::Error checkArch(llvm::StringRef arch);

llvm::Expected<std::string> runNvrtc(const std::string &source,
                                     llvm::StringRef arch,
                                     fusestep_nvrtc_output output);

} // namespace fusestep::cuda

#endif // FUSESTEP_COMPILER_TARGET_CUDA_NVRTC_H
