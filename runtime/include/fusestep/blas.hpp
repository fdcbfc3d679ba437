// The types of the BLAS and LAPACK routines that the runtime calls, and that a
// host may lend it. Like abi.h, it is private.

#ifndef FUSESTEP_BLAS_HPP
#define FUSESTEP_BLAS_HPP

#include <cstddef>
#include <cstdint>

/// Fortran's conventions: matrices are in column-major order, every argument is
/// an address, and the lengths of the strings come last.
namespace fusestep::blas {

using Int = int32_t;
using Bf16 = uint16_t;

template <typename Operand, typename Sum>
using Gemm = void(const char *transa, const char *transb, const Int *m,
                  const Int *n, const Int *k, const Sum *alpha,
                  const Operand *a, const Int *lda, const Operand *b,
                  const Int *ldb, const Sum *beta, Sum *c, const Int *ldc,
                  size_t, size_t);

using Dtrsm = void(const char *side, const char *uplo, const char *transa,
                   const char *diag, const Int *m, const Int *n,
                   const double *alpha, const double *a, const Int *lda,
                   double *b, const Int *ldb, size_t, size_t, size_t, size_t);

using Dpotrf = void(const char *uplo, const Int *n, double *a, const Int *lda,
                    Int *info, size_t);
using Sgeqrf = void(const Int *m, const Int *n, float *a, const Int *lda,
                    float *tau, float *work, const Int *lwork, Int *info);
using Sorgqr = void(const Int *m, const Int *n, const Int *k, float *a,
                    const Int *lda, const float *tau, float *work,
                    const Int *lwork, Int *info);

} // namespace fusestep::blas

#endif // FUSESTEP_BLAS_HPP
