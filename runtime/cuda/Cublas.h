// Matrix products by cuBLAS. Its API is declared here so that building needs no
// toolkit.

#ifndef FUSESTEP_RUNTIME_CUDA_CUBLAS_H
#define FUSESTEP_RUNTIME_CUDA_CUBLAS_H

#include "runtime/core/LinearAlgebra.h"
#include "runtime/cuda/Gpu.h"

namespace fusestep::runtime::cuda {

/// What cuBLAS asks of its workspace.
constexpr size_t workspaceAlignment = 256;

constexpr size_t padWorkspace(size_t bytes) {
  return (bytes + workspaceAlignment - 1) / workspaceAlignment *
         workspaceAlignment;
}

/// Every call but the destructor needs a Gpu::Scope.
class Cublas {
public:
  explicit Cublas(const Gpu &gpu);

  /// Refuses a product that cuBLAS cannot do on this GPU.
  void verify(const Matrices &left, const Matrices &result) const;
  [[nodiscard]] size_t countWorkspace() const;

  /// For the products that follow.
  void begin(Stream stream, std::byte *workspace);
  /// result = alpha * left * right + beta * result. The factors are in the
  /// GPU's memory, of f64 if the matrices are and otherwise of f32. A null
  /// `beta` is zero.
  void multiply(const Matrices &left, const Matrices &right,
                const Matrices &result, const void *alpha,
                const void *beta) const;

private:
  using Handle = struct OpaqueCublas *;

  void check(int status) const;

  const Gpu &gpu;
  Library library;
  const char *(*getStatusName)(int) = library["cublasGetStatusName"];
  int (*create)(Handle *) = library["cublasCreate_v2"];
  int (*destroy)(Handle) = library["cublasDestroy_v2"];
  int (*setMathMode)(Handle, int) = library["cublasSetMathMode"];
  int (*setPointerMode)(Handle, int) = library["cublasSetPointerMode_v2"];
  int (*setStream)(Handle, Stream) = library["cublasSetStream_v2"];
  int (*setWorkspace)(Handle, void *,
                      size_t) = library["cublasSetWorkspace_v2"];
  int (*gemm)(Handle, int, int, int, int, int, const void *, const void *, int,
              int, long long, const void *, int, int, long long, const void *,
              void *, int, int, long long, int, int,
              int) = library["cublasGemmStridedBatchedEx"];

  std::shared_ptr<OpaqueCublas> handle;
  const void *zero = nullptr;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_CUBLAS_H
