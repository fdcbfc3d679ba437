// Householder reflections in f64, which take a symmetric matrix to tridiagonal
// form and its eigenvectors back. LAPACK's take several times as long, and
// torch exports them only within a solver that finds every eigenvector.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_REFLECTIONS_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_REFLECTIONS_H

#include "runtime/cpu/algebra/Team.h"
#include "runtime/cpu/algebra/Tridiagonal.h"
#include "runtime/cpu/algebra/Workspace.h"

namespace fusestep::runtime::cpu {

class Reflections {
public:
  Reflections(int64_t order, int32_t threads, Workspace &room);

  /// To be filled, with no gaps, with a positive semidefinite matrix.
  [[nodiscard]] double *getMatrix() const { return matrix; }

  /// Replaces the matrix with its reflections, and divides the result by the
  /// matrix's trace.
  void reduce(double trace, const Team &team, Tridiagonal &result);

  /// Turns the tridiagonal matrix's padded eigenvectors into the matrix's.
  void undo(double *vectors, int64_t count, const Team &team) const;

private:
  [[nodiscard]] double *getColumn(int64_t index) const {
    return matrix + index * stride;
  }

  void spread(double scale);
  /// Makes the reflection that clears a column beyond the off-diagonal, and
  /// returns what it leaves there.
  double choose(int64_t index);
  void sweep(int64_t index, const Team &team);

  int64_t order, stride;
  int32_t mostParts;
  /// Reflection k is I - weights[k] u u', where u is column k.
  double *matrix, *weights;
  /// The last reflection has yet to subtract v w' + w v' from the matrix.
  double *v, *w;
  /// The next reflection's u, and the matrix times it, in parts to be added up.
  double *u, *images;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_REFLECTIONS_H
