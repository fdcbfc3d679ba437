// The parts of cuBLAS and cuSOLVER that the stand-in exports, declared from
// NVIDIA's headers.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_LIBRARIES_H
#define FUSESTEP_TEST_CUDA_STANDIN_LIBRARIES_H

#include "Api.h"

constexpr int CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_NOT_INITIALIZED = 1,
              CUBLAS_STATUS_INVALID_VALUE = 7,
              CUBLAS_STATUS_EXECUTION_FAILED = 13,
              CUBLAS_STATUS_NOT_SUPPORTED = 15;
constexpr int CUBLAS_OP_N = 0, CUBLAS_OP_T = 1;
constexpr int CUBLAS_FILL_MODE_LOWER = 0, CUBLAS_FILL_MODE_UPPER = 1;
constexpr int CUBLAS_POINTER_MODE_HOST = 0, CUBLAS_POINTER_MODE_DEVICE = 1;
constexpr int CUBLAS_DEFAULT_MATH = 0,
              CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16;
constexpr int CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_64F = 70;
constexpr int CUBLAS_GEMM_DEFAULT = -1;
constexpr int CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16BF = 14;
constexpr int CUSOLVER_STATUS_SUCCESS = 0, CUSOLVER_STATUS_NOT_INITIALIZED = 1,
              CUSOLVER_STATUS_INVALID_VALUE = 3,
              CUSOLVER_STATUS_EXECUTION_FAILED = 6;
constexpr int CUSOLVER_EIG_MODE_VECTOR = 1;

namespace standin {
struct Blas;
struct Solver;
} // namespace standin

using cublasHandle_t = standin::Blas *;
using cusolverDnHandle_t = standin::Solver *;

#pragma GCC visibility push(default)
extern "C" {

const char *cublasGetStatusName(int status);
int cublasCreate_v2(cublasHandle_t *handle);
int cublasDestroy_v2(cublasHandle_t handle);
int cublasSetMathMode(cublasHandle_t handle, int mode);
int cublasSetPointerMode_v2(cublasHandle_t handle, int mode);
int cublasSetStream_v2(cublasHandle_t handle, CUstream stream);
int cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t bytes);
int cublasGemmStridedBatchedEx(cublasHandle_t handle, int transa, int transb,
                               int m, int n, int k, const void *alpha,
                               const void *A, int Atype, int lda,
                               long long strideA, const void *B, int Btype,
                               int ldb, long long strideB, const void *beta,
                               void *C, int Ctype, int ldc, long long strideC,
                               int batchCount, int computeType, int algo);

int cusolverDnCreate(cusolverDnHandle_t *handle);
int cusolverDnDestroy(cusolverDnHandle_t handle);
int cusolverDnSetStream(cusolverDnHandle_t handle, CUstream stream);
int cusolverDnDsyevd_bufferSize(cusolverDnHandle_t handle, int jobz, int uplo,
                                int n, const double *A, int lda,
                                const double *W, int *lwork);
int cusolverDnDsyevd(cusolverDnHandle_t handle, int jobz, int uplo, int n,
                     double *A, int lda, double *W, double *work, int lwork,
                     int *info);
int cusolverDnDgeqrf_bufferSize(cusolverDnHandle_t handle, int m, int n,
                                double *A, int lda, int *lwork);
int cusolverDnDgeqrf(cusolverDnHandle_t handle, int m, int n, double *A,
                     int lda, double *tau, double *work, int lwork, int *info);
int cusolverDnDorgqr_bufferSize(cusolverDnHandle_t handle, int m, int n, int k,
                                const double *A, int lda, const double *tau,
                                int *lwork);
int cusolverDnDorgqr(cusolverDnHandle_t handle, int m, int n, int k, double *A,
                     int lda, const double *tau, double *work, int lwork,
                     int *info);

} // extern "C"
#pragma GCC visibility pop

#endif // FUSESTEP_TEST_CUDA_STANDIN_LIBRARIES_H
