// A weight as its rule sees it, and the shapes of state that follow.

#ifndef FUSESTEP_RUNTIME_CORE_OUTLINE_H
#define FUSESTEP_RUNTIME_CORE_OUTLINE_H

#include "runtime/core/Plan.h"
#include "runtime/core/Shard.h"

namespace fusestep::runtime {

/// Matrices of items, in row-major order.
struct Grid {
  auto operator<=>(const Grid &) const = default;

  [[nodiscard]] int64_t countItems() const { return matrices * rows * columns; }
  /// The matrices of a space, for a weight with this grid.
  [[nodiscard]] Grid resolve(Plan::Space space) const;
  /// The items in a slice of so many matrices or, if none, in a row.
  [[nodiscard]] int64_t countSlice(int64_t held) const {
    return held > 0 ? held * rows * columns : columns;
  }

  int64_t matrices, rows, columns;
};

/// A buffer over all ranks.
struct Spread {
  Shape whole;
  Cuts cuts = 0;
};

class Outline {
public:
  /// `shard` is null unless `weight` is a part, and must outlive this.
  Outline(const Tensor &weight, const Shard *shard, int64_t flattenFrom);

  /// Of the whole weight, or of a part of it with this shape.
  [[nodiscard]] Grid getGrid() const { return getGrid(whole); }
  [[nodiscard]] Grid getGrid(const Shape &shape) const;
  [[nodiscard]] size_t countAxes() const {
    return flattened ? 2 : whole.size();
  }

  /// The cuts along any of these axes.
  [[nodiscard]] Cuts findCuts(Plan::Axes axes) const;
  /// Those of them that have more than one member.
  [[nodiscard]] Cuts findDivisions(Plan::Axes axes) const;

  /// Whether elements may share a block or a byte.
  [[nodiscard]] bool mayPack() const { return !shard || shard->keepsSlices(); }
  /// The matrices in a slice along the first axis; zero if that is a row.
  [[nodiscard]] int64_t countSliceMatrices() const;
  /// Whether one of the plan's blocks or bytes would run on into the next slice
  /// of a shard.
  [[nodiscard]] bool isRagged(const Plan &plan) const;

  [[nodiscard]] Spread getSpread(const Plan &plan,
                                 const Plan::Buffer &buffer) const;
  /// This rank's part.
  [[nodiscard]] Shape getPart(const Spread &spread) const;

  fusestep_dtype dtype;
  Shape whole;
  const Shard *shard;

private:
  [[nodiscard]] Shape getUnitShape(const Plan &plan,
                                   const Plan::Buffer &buffer) const;

  /// The rule sees one matrix: the first axis by all the rest.
  bool flattened;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_OUTLINE_H
