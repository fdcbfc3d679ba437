#include "python/native/TorchBlas.h"

#include "python/native/TorchGemm.h"
#include "python/native/TorchSymbols.h"

#include <string_view>

namespace fusestep::python {
namespace {

/// MKL keeps its fastest kernels for Intel's processors.
bool isOneDnnFaster() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vl");
#else
  return false;
#endif
}

void *findSubstitute(std::string_view name) {
  if (name == "sgemm_" && isOneDnnFaster())
    return reinterpret_cast<void *>(findOneDnnGemm<float>());
  if (name != "sbgemm_")
    return nullptr;
  if (auto *gemm = findOneDnnGemm<blas::Bf16>(); gemm && isOneDnnFaster())
    return reinterpret_cast<void *>(gemm);
  // MKL's name for it.
  return findInTorch("gemm_bf16bf16f32_");
}

} // namespace

void *findTorchRoutine(const char *name) {
  void *substitute = findSubstitute(name);
  return substitute ? substitute : findInTorch(name);
}

} // namespace fusestep::python
