// Where a kernel's values are while it is being emitted.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_FRAME_H
#define FUSESTEP_COMPILER_TARGET_CPU_FRAME_H

#include "compiler/Target/CPU/Tile.h"
#include "compiler/Target/CPU/Traffic.h"

#include "mlir/IR/IRMapping.h"

namespace fusestep::cpu {

inline constexpr int64_t cacheLineBytes = 64;

/// The lanes of the values that one part of a loop's trip has at hand.
using Locals = llvm::DenseMap<mlir::Value, mlir::Value>;

class Frame {
public:
  /// Builds in front of the phase's plan.
  Frame(optim::PhaseOp phase, const Isa &isa);

  /// Reads the buffers' addresses from `table`, and makes room on the stack for
  /// what waits between stages. Returns the number of buffers.
  int64_t bind(mlir::Value table);
  mlir::Value readAddress(mlir::Value table, int64_t position);
  mlir::Value allocate(mlir::Type type, int64_t count);

  /// A value's lanes at `offset`, which are brought into `local` if need be.
  mlir::Value fetch(VectorBuilder &vectors, mlir::Value value,
                    mlir::Value offset, Locals &local);
  mlir::Value loadCarried(VectorBuilder &vectors, mlir::Value value,
                          mlir::Value offset);
  void storeCarried(VectorBuilder &vectors, mlir::Value value,
                    mlir::Value lanes, mlir::Value offset);

  /// Emits `op` at the width of `vectors`, and returns its result, if any.
  /// `position` is null where the buffer is addressed by slot.
  mlir::Value emitOp(mlir::Operation *op, VectorBuilder &vectors,
                     mlir::Value position,
                     llvm::function_ref<mlir::Value(mlir::Value)> get);

  optim::PhaseOp phase;
  const Isa &isa;
  const Stages stages;
  const Traffic traffic;
  LoopBuilder b;
  const mlir::Type pointer;
  VectorBuilder scalars;
  Tile tile;
  /// The first member of the call's fusestep_place, if the phase needs it.
  mlir::Value firstItem;
  /// The address of each buffer and of each carried value.
  llvm::DenseMap<mlir::Value, mlir::Value> bases;
  /// The address of each reduction's partial results.
  llvm::DenseMap<mlir::Operation *, mlir::Value> blockPartials;
  /// The scalar for each uniform value, and the tile's for each of a block.
  mlir::IRMapping values;

private:
  mlir::Type getCarriedType(mlir::Value value);
  mlir::Value restoreType(VectorBuilder &vectors, mlir::Value value,
                          mlir::Value carried);
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_FRAME_H
