// The library calls of a plan, on whichever device runs it.

#ifndef FUSESTEP_RUNTIME_CORE_LINEARALGEBRA_H
#define FUSESTEP_RUNTIME_CORE_LINEARALGEBRA_H

#include "fusestep/runtime.h"

#include <variant>

namespace fusestep::runtime {

/// Matrices of f32 or bf16 that follow each other, each in row-major order with
/// no gaps. No length is zero.
struct Matrices {
  // As they count in a call.
  [[nodiscard]] int64_t getHeight() const {
    return transposed ? columns : rows;
  }
  [[nodiscard]] int64_t getWidth() const { return transposed ? rows : columns; }

  void *data;
  fusestep_dtype dtype;
  int64_t count;
  // As they are stored.
  int64_t rows, columns;
  bool transposed;
};

/// result = alpha * left * right + beta * addend, summed in f32 and rounded
/// once.
struct Product {
  /// Of one type. They may be the same memory, but not the result's.
  Matrices left, right;
  /// Never transposed.
  Matrices result;
  /// Null, or laid out as the result is, whose memory it may be.
  const void *addend;
  /// In the device's memory. `beta` is null without an addend.
  const float *alpha, *beta;
  /// The result is known to be symmetric, so half of it can be a copy.
  bool symmetric;
};

/// Makes the columns of each basis the leading left singular vectors of its
/// source, the greatest first, each with its entry of largest magnitude
/// positive. They are orthonormal whatever the source's rank. A basis whose
/// source is not finite is left as it is.
struct Leading {
  /// Both f32. The basis is no wider than the source is high or wide.
  Matrices source, basis;
};

using Routine = std::variant<Product, Leading>;

class LinearAlgebra {
public:
  virtual ~LinearAlgebra() = default;

  /// Before a step writes anything: opens libraries and finds workspace, and
  /// throws if it cannot. It looks at no address.
  virtual void prepare(const Routine &call) = 0;
  virtual void run(const Routine &call) = 0;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_LINEARALGEBRA_H
