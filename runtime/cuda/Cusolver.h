// Decompositions in f64 by cuSOLVER. Its API is declared here so that building
// needs no toolkit.

#ifndef FUSESTEP_RUNTIME_CUDA_CUSOLVER_H
#define FUSESTEP_RUNTIME_CUDA_CUSOLVER_H

#include "runtime/cuda/Gpu.h"

namespace fusestep::runtime::cuda {

/// Matrices are in column-major order with no gaps. Every call but the
/// destructor needs a Gpu::Scope, and may wait for the stream.
class Cusolver {
public:
  /// In the GPU's memory.
  struct Room {
    /// One for each column.
    double *values;
    double *work;
    int workLength;
  };

  explicit Cusolver(const Gpu &gpu);

  // The work lengths that the routines below need.
  [[nodiscard]] int measureEigenvectors(int order) const;
  [[nodiscard]] int measureOrthonormal(int height, int width) const;

  /// For the routines that follow.
  void begin(Stream stream) const;
  /// Overwrites a symmetric matrix with its eigenvectors, that of the least
  /// eigenvalue first. Sets `fault`, on the GPU, to zero if it succeeds.
  void findEigenvectors(double *matrix, int order, Room room, int *fault) const;
  /// Overwrites a matrix with the Q of its QR decomposition. Sets two `faults`.
  void orthonormalize(double *matrix, int height, int width, Room room,
                      int *faults) const;

private:
  using Handle = struct OpaqueCusolver *;

  Library library;
  int (*create)(Handle *) = library["cusolverDnCreate"];
  int (*destroy)(Handle) = library["cusolverDnDestroy"];
  int (*setStream)(Handle, Stream) = library["cusolverDnSetStream"];
  int (*measureSyevd)(Handle, int, int, int, const double *, int,
                      const double *,
                      int *) = library["cusolverDnDsyevd_bufferSize"];
  int (*syevd)(Handle, int, int, int, double *, int, double *, double *, int,
               int *) = library["cusolverDnDsyevd"];
  int (*measureGeqrf)(Handle, int, int, double *, int,
                      int *) = library["cusolverDnDgeqrf_bufferSize"];
  int (*geqrf)(Handle, int, int, double *, int, double *, double *, int,
               int *) = library["cusolverDnDgeqrf"];
  int (*measureOrgqr)(Handle, int, int, int, const double *, int,
                      const double *,
                      int *) = library["cusolverDnDorgqr_bufferSize"];
  int (*orgqr)(Handle, int, int, int, double *, int, const double *, double *,
               int, int *) = library["cusolverDnDorgqr"];

  std::shared_ptr<OpaqueCusolver> handle;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_CUSOLVER_H
