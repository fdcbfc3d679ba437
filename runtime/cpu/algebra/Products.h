// Matrix products, as calls of a library's gemm on tiles.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_PRODUCTS_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_PRODUCTS_H

#include "runtime/core/LinearAlgebra.h"
#include "runtime/cpu/algebra/Team.h"
#include "runtime/cpu/algebra/Workspace.h"

namespace fusestep::runtime::cpu {

inline Matrices describe(float *data, int64_t rows, int64_t columns) {
  return {data, FUSESTEP_F32, 1, rows, columns, false};
}
inline Matrices describe(double *data, int64_t rows, int64_t columns) {
  return {data, FUSESTEP_F64, 1, rows, columns, false};
}

inline Matrices flip(Matrices matrices) {
  matrices.transposed = !matrices.transposed;
  return matrices;
}

inline Product describeProduct(const Matrices &left, const Matrices &right,
                               const Matrices &result, bool symmetric = false) {
  static constexpr float one = 1;
  return {left, right, result, nullptr, &one, nullptr, symmetric};
}

/// The dot products of the rows.
inline Product describeGram(const Matrices &rows, const Matrices &result) {
  return describeProduct(rows, flip(rows), result, true);
}

/// The bytes that `compute` needs, a few megabytes at most for each thread.
size_t measureRoom(const Product &call, const Team &team);

/// Also takes f32 operands with an f64 result, which it then sums in f64.
void compute(const Product &call, const Team &team, Workspace room);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_PRODUCTS_H
