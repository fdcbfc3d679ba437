// The greatest eigenvectors of a symmetric tridiagonal matrix, by bisection and
// inverse iteration. Torch exports no LAPACK routine that finds only some.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_TRIDIAGONAL_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_TRIDIAGONAL_H

#include "runtime/cpu/algebra/Workspace.h"

namespace fusestep::runtime::cpu {

class Tridiagonal {
public:
  Tridiagonal(int64_t order, int64_t wanted, Workspace &room);

  /// Writes orthonormal, padded vectors one after another, the greatest first.
  /// The eigenvalues must lie between 0 and 1, but for rounding.
  void findGreatest(double *vectors);

  // To be filled.
  double *diagonal, *offDiagonal;

private:
  /// One step of Gaussian elimination, and the row that it finishes.
  struct Step {
    bool swapped;
    double multiplier;
    double inversePivot, second, third;
  };

  void findValues();
  /// Factors the matrix less `shift` times the identity.
  void factor(double shift, double leastPivot);
  void solve(double *vector) const;

  int64_t order, wanted;
  double *values;
  Step *steps;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_TRIDIAGONAL_H
