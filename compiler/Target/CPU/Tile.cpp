#include "compiler/Target/CPU/Tile.h"

#include "compiler/Passes.h"

using namespace mlir;
using fusestep::optim::Reduction;

namespace fusestep::cpu {

Value Tile::findBlock(Value item) {
  return arith::DivUIOp::create(b, item, b.index(block));
}

VectorBuilder Tile::getBuilder(Value length) {
  VectorBuilder all(b, isa, blocks);
  if (blocks == 1)
    return all;
  const Value count = findBlock(b.add(length, b.index(block - 1)));
  return {b, isa, blocks, all.maskFirst(count)};
}

Value Tile::spread(Value array, Type type, Value offset, unsigned width) {
  VectorBuilder scalars(b, isa, 1);
  VectorBuilder part(b, isa, std::min(width, static_cast<unsigned>(block)));
  const Value first = scalars.address(array, type, findBlock(offset));
  Values parts;
  for (int64_t k = 0; k * block < width; ++k)
    parts.push_back(part.broadcast(
        scalars.load(scalars.address(first, type, b.index(k)), type)));
  return part.concatenate(parts);
}

void Tile::startReduction(Reduction kind, Value partials) {
  VectorBuilder all(b, isa, blocks * isa.lanes);
  all.store(all.constant(b.getIdentity(kind)), partials, b.getF32Type());
}

Tile::Reducer::Reducer(Tile &tile, Reduction kind, Value partials, Value offset,
                       unsigned width)
    : tile(tile), kind(kind),
      perBlock(std::min<int64_t>(width, tile.block) / tile.isa.lanes) {
  VectorBuilder native(tile.b, tile.isa, tile.isa.lanes);
  first = native.address(partials, native.widen(tile.b.getF32Type()),
                         tile.findBlock(offset));
}

void Tile::Reducer::take(Value next) {
  LoopBuilder &b = tile.b;
  VectorBuilder native(b, tile.isa, tile.isa.lanes);
  const Value address =
      native.address(first, next.getType(), b.index(taken / perBlock));
  if (taken % perBlock == 0)
    partial = native.load(address, b.getF32Type());
  partial = b.combine(kind, partial, next);
  if (++taken % perBlock == 0)
    native.store(partial, address, b.getF32Type());
}

/// Each round combines neighbours, in all the blocks at once.
Value Tile::finishReduction(Reduction kind, Value partials) {
  unsigned length = blocks * isa.lanes;
  Value all = VectorBuilder(b, isa, length).load(partials, b.getF32Type());
  for (; length > blocks; length /= 2) {
    const auto everyOther = [&](int64_t first) -> Value {
      return vector::ShuffleOp::create(
          b, all, all,
          llvm::map_to_vector(llvm::seq<int64_t>(length / 2),
                              [&](int64_t i) { return (2 * i) + first; }));
    };
    const Value even = everyOther(0);
    all = b.combine(kind, even, everyOther(1));
  }
  return blocks == 1 ? vector::ExtractOp::create(b, all, 0) : all;
}

} // namespace fusestep::cpu
