// Loads, stores, conversions and table look-ups at any vector width.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_VECTORBUILDER_H
#define FUSESTEP_COMPILER_TARGET_CPU_VECTORBUILDER_H

#include "compiler/Target/CPU/Isa.h"

#include "mlir/IR/Builders.h"

namespace fusestep::cpu {

/// Builds operations on `lanes` values at once, or on scalars if that is 1.
class VectorBuilder {
public:
  /// With a `mask`, memory is touched only in its true lanes.
  VectorBuilder(mlir::ImplicitLocOpBuilder &builder, const Isa &isa,
                unsigned lanes, mlir::Value mask = {})
      : b(builder), isa(isa), lanes(lanes), mask(mask) {}

  /// For a sweep whose elements are all bf16 in memory, and whose lanes may
  /// come in any order. The first half of a vector then holds the even elements
  /// and the second the odd, so that neither widening nor narrowing shuffles.
  /// Its NaNs have no low bits either, and need no care in rounding.
  void assumeOnlyBFloat() { onlyBFloat = true; }

  [[nodiscard]] unsigned getLanes() const { return lanes; }
  [[nodiscard]] bool isMasked() const { return mask != nullptr; }
  [[nodiscard]] mlir::Type widen(mlir::Type element) const;
  /// Spreads a scalar over the lanes; a vector passes through.
  mlir::Value broadcast(mlir::Value value);
  mlir::Value constant(mlir::TypedAttr element);

  /// The address of element `index` of an array of `stored`; of a packed
  /// type, one that begins a byte.
  mlir::Value address(mlir::Value base, mlir::Type stored, mlir::Value index);
  /// Loads values of type `stored`, and widens them as `optim.load` does.
  mlir::Value load(mlir::Value address, mlir::Type stored);
  /// Narrows as `optim.store` does, and stores.
  void store(mlir::Value value, mlir::Value address, mlir::Type stored);

  /// `optim.lookup`, with entries of type `element`.
  mlir::Value lookup(mlir::Value index, llvm::ArrayRef<double> table,
                     mlir::Type element);

  /// The greater of `least` and the magnitude of `value`, which may be a quiet
  /// NaN. Only for AVX-512.
  mlir::Value raiseMagnitude(mlir::Value value, mlir::Value least);

  mlir::Value slice(mlir::Value vector, int64_t first, int64_t length);
  /// Cuts a vector into registers.
  llvm::SmallVector<mlir::Value> split(mlir::Value vector);
  /// Joins a power of two of equal vectors.
  mlir::Value concatenate(llvm::ArrayRef<mlir::Value> parts);
  /// `value` in the lanes that the mask keeps, and `fallback` in the others.
  mlir::Value orElse(mlir::Value value, mlir::TypedAttr fallback);
  /// A mask for the first `length` lanes; that is an i64.
  mlir::Value maskFirst(mlir::Value length);
  /// Each lane's number as an i32, from the i64 `first`.
  mlir::Value count(mlir::Value first);

private:
  mlir::Value integer(int64_t value);
  mlir::Value roundToBFloat(mlir::Value value);
  mlir::Value read(mlir::Value address, mlir::Type type, mlir::Value kept);
  void write(mlir::Value value, mlir::Value address, mlir::Value kept);
  mlir::Value maskBytes(int64_t perByte);
  mlir::Value loadBits(mlir::Value address);
  void storeBits(mlir::Value value, mlir::Value address);
  mlir::Value loadNibbles(mlir::Value address);
  void storeNibbles(mlir::Value value, mlir::Value address);
  mlir::Value loadPairs(mlir::Value address);
  mlir::Value packPairs(mlir::Value rounded);
  mlir::Value saturateToBytes(mlir::Value value);
  mlir::Value call(llvm::StringRef intrinsic, mlir::Type result,
                   mlir::ValueRange args);
  mlir::Value permute(mlir::Value index, llvm::ArrayRef<double> table);
  mlir::Value permuteBytes(mlir::Value index, llvm::ArrayRef<uint8_t> table);
  mlir::Value unpack(mlir::Value x, mlir::Value y, unsigned width, bool high);
  mlir::Value lookupByPlanes(mlir::Value index, llvm::ArrayRef<double> table);

  mlir::ImplicitLocOpBuilder &b;
  const Isa &isa;
  unsigned lanes;
  mlir::Value mask;
  bool onlyBFloat = false;
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_VECTORBUILDER_H
