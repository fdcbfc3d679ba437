// Makes vectors orthonormal, each by taking from it what lies along those
// before it: the Q of a QR factorization.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_ORTHONORMALIZER_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_ORTHONORMALIZER_H

#include "runtime/core/LinearAlgebra.h"
#include "runtime/cpu/algebra/Team.h"
#include "runtime/cpu/algebra/Workspace.h"

namespace fusestep::runtime::cpu {

class Orthonormalizer {
public:
  Orthonormalizer(int64_t count, int64_t length, Workspace &room);

  /// A vector in each row, to be filled. They may be dependent, or zero.
  [[nodiscard]] const Matrices &getVectors() const { return vectors; }

  /// The bytes that `run` needs besides.
  [[nodiscard]] size_t measureRest(const Team &team) const;

  /// Returns the new vectors, laid out as the old.
  float *run(const Team &team, Workspace rest);

private:
  [[nodiscard]] Product getOverlaps() const;
  [[nodiscard]] Product getMixture() const;
  [[nodiscard]] bool areNearlyOrthogonal() const;
  void findMixer(const Libraries &libraries);
  void reflect(const Libraries &libraries);

  blas::Int count, length;
  Matrices vectors, overlaps, mixer, mixed;
  double *inverse;
  float *weights, *work;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_ORTHONORMALIZER_H
