// NVIDIA's run-time compiler, which needs no GPU and no driver.

#ifndef FUSESTEP_RUNTIME_CUDA_NVRTC_H
#define FUSESTEP_RUNTIME_CUDA_NVRTC_H

#include "fusestep/abi.h"

#include <string>

namespace fusestep::runtime::cuda {

/// The path and version of the NVRTC in use. The first call finds and opens it.
const std::string &getNvrtcIdentity();

/// See fusestep_nvrtc_compile.
std::string compileWithNvrtc(const char *source, std::string_view arch,
                             fusestep_nvrtc_output output);

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_NVRTC_H
