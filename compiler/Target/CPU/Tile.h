// The blocks that go through a phase's stages together.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_TILE_H
#define FUSESTEP_COMPILER_TARGET_CPU_TILE_H

#include "compiler/Target/CPU/Loops.h"
#include "compiler/Target/CPU/VectorBuilder.h"

namespace fusestep::cpu {

/// What is computed once for a block is a vector here, with a lane for each
/// block of the tile. One block at a time, the ends of reductions and a scale's
/// reciprocal would be a long chain with nothing to overlap it.
///
/// An `offset` counts items from the tile's start. An `array` has a value for
/// each block, and `partials` a register.
class Tile {
public:
  /// Takes a trip's `width` items at `offset` into `partials`, a register at a
  /// time. So the order does not depend on the width.
  class Reducer {
  public:
    Reducer(Tile &tile, optim::Reduction kind, mlir::Value partials,
            mlir::Value offset, unsigned width);
    void take(mlir::Value next);

  private:
    Tile &tile;
    optim::Reduction kind;
    /// The registers that lie in one block, and those taken so far.
    int64_t perBlock, taken = 0;
    mlir::Value first, partial;
  };

  /// `block` is zero in a phase without blocks.
  Tile(LoopBuilder &builder, const Isa &isa, int64_t block)
      : items(block == 0 ? 512 : longestBlock),
        blocks(block == 0 ? 1 : static_cast<unsigned>(items / block)),
        b(builder), isa(isa), block(block) {}

  /// The number of the block that an item lies in.
  mlir::Value findBlock(mlir::Value item);
  /// Builds on the blocks of a tile that has `length` items.
  VectorBuilder getBuilder(mlir::Value length);
  /// Each item's value in `array`, for the `width` items at `offset`.
  mlir::Value spread(mlir::Value array, mlir::Type type, mlir::Value offset,
                     unsigned width);

  void startReduction(optim::Reduction kind, mlir::Value partials);
  mlir::Value finishReduction(optim::Reduction kind, mlir::Value partials);

  const int64_t items;
  const unsigned blocks;

private:
  static constexpr int64_t longestBlock = 1024;

  LoopBuilder &b;
  const Isa &isa;
  int64_t block;
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_TILE_H
