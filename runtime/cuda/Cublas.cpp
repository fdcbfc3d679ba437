#include "runtime/cuda/Cublas.h"

#include <climits>

namespace fusestep::runtime::cuda {
namespace {

// The values of the enumerators in cublas_api.h and library_types.h.
constexpr int allocFailed = 3;
constexpr int pointerModeDevice = 1;
constexpr int disallowReducedPrecisionReduction = 16;
constexpr int compute32F = 68;
constexpr int compute64F = 70;
constexpr int gemmDefault = -1;
constexpr int real32F = 0;
constexpr int real64F = 1;
constexpr int real16BF = 14;

int getType(const Matrices &matrices) {
  if (matrices.dtype == FUSESTEP_BF16)
    return real16BF;
  return matrices.dtype == FUSESTEP_F64 ? real64F : real32F;
}

int64_t getStride(const Matrices &matrices) {
  return matrices.rows * matrices.columns;
}

} // namespace

Cublas::Cublas(const Gpu &gpu)
    : gpu(gpu), library(findLibrary({"cuBLAS", "FUSESTEP_CUBLAS", "cublas",
                                     "libcublas.so", 12})) {
  Handle created = nullptr;
  check(create(&created));
  handle = {created, [&gpu, release = destroy](Handle owned) {
              const Gpu::Scope scope(gpu);
              release(owned);
            }};
  check(setPointerMode(created, pointerModeDevice));
  // Otherwise parts of a sum could be rounded to bf16. It leaves TF32 off.
  check(setMathMode(created, disallowReducedPrecisionReduction));
}

void Cublas::check(int status) const {
  if (status != 0)
    throw Error(status == allocFailed ? FUSESTEP_OUT_OF_MEMORY
                                      : FUSESTEP_SYSTEM,
                "cuBLAS failed with ", getStatusName(status));
}

void Cublas::verify(const Matrices &left, const Matrices &result) const {
  const int64_t longest =
      std::max({left.count, left.rows, left.columns, result.columns});
  if (longest > INT_MAX)
    throw Error(FUSESTEP_UNSUPPORTED, "cuBLAS takes lengths up to ", INT_MAX,
                ", found ", longest);
  if (left.dtype == FUSESTEP_BF16 && gpu.capability < 80)
    throw Error(FUSESTEP_UNSUPPORTED,
                "products of bf16 need sm_80 or later, and this GPU is ",
                gpu.arch, "; have the rule multiply in f32");
}

/// A zero, and then as much as NVIDIA recommends.
size_t Cublas::countWorkspace() const {
  return workspaceAlignment + (size_t{gpu.capability >= 90 ? 32U : 4U} << 20);
}

/// The workspace is ours so that a graph can outlive the handle.
void Cublas::begin(Stream stream, std::byte *workspace) {
  gpu.driver.memsetD8Async(workspace, 0, sizeof(double), stream);
  zero = workspace;
  // In this order, since setting the stream forgets the workspace.
  check(setStream(handle.get(), stream));
  check(setWorkspace(handle.get(), workspace + workspaceAlignment,
                     countWorkspace() - workspaceAlignment));
}

/// Read in column-major order each matrix is its transpose, so the operands
/// change places.
void Cublas::multiply(const Matrices &left, const Matrices &right,
                      const Matrices &result, const void *alpha,
                      const void *beta) const {
  check(gemm(handle.get(), right.transposed, left.transposed, result.columns,
             result.rows, left.getWidth(), alpha, right.data, getType(right),
             right.columns, getStride(right), left.data, getType(left),
             left.columns, getStride(left), beta ? beta : zero, result.data,
             getType(result), result.columns, getStride(result), result.count,
             result.dtype == FUSESTEP_F64 ? compute64F : compute32F,
             gemmDefault));
}

} // namespace fusestep::runtime::cuda
