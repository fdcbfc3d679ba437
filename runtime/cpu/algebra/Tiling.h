// Cuts a product's result into tiles, each of which is one thread's task.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_TILING_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_TILING_H

#include "runtime/core/LinearAlgebra.h"

namespace fusestep::runtime::cpu {

struct Tile {
  int64_t top, left, height, width;
};

/// Depends only on the call's shapes and the number of threads. A symmetric
/// result is cut into strips that run from the diagonal down.
class Tiling {
public:
  Tiling(const Product &call, int32_t threads);

  /// Of one matrix.
  [[nodiscard]] int64_t countTiles() const { return down * across; }

  /// The larger come first. Some of a symmetric result's have no height.
  [[nodiscard]] Tile getTile(int64_t index) const;

  /// Of the largest tile.
  int64_t height, width;
  /// How many tiles make a task that is worth handing to a thread.
  int64_t tilesPerTask;

private:
  int64_t rows, columns;
  bool symmetric;
  int64_t down, across;
};

constexpr int64_t divideUp(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_TILING_H
