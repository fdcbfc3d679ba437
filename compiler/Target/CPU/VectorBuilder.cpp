#include "compiler/Target/CPU/VectorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace fusestep::cpu {
namespace {

/// The type that holds `stored` in memory: LLVM has no unsigned integers, and
/// few CPUs have bf16.
Type getCarrier(Type stored) {
  if (stored.isBF16() || stored.isUnsignedInteger())
    return IntegerType::get(stored.getContext(), stored.getIntOrFloatBitWidth());
  return stored;
}

/// A buffer is aligned only to its element.
unsigned getAlignment(Type stored) { return stored.getIntOrFloatBitWidth() / 8; }

int64_t getLength(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

} // namespace

Type VectorBuilder::widen(Type element) const {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

Value VectorBuilder::broadcast(Value value) {
  if (lanes == 1 || llvm::isa<VectorType>(value.getType()))
    return value;
  return b.createOrFold<vector::BroadcastOp>(widen(value.getType()), value);
}

Value VectorBuilder::constant(TypedAttr element) {
  return broadcast(arith::ConstantOp::create(b, element));
}

Value VectorBuilder::integer(int64_t value) {
  return constant(b.getIntegerAttr(b.getI32Type(), value));
}

Value VectorBuilder::address(Value base, Type stored, Value index) {
  return LLVM::GEPOp::create(b, base.getType(), getCarrier(stored), base,
                             ValueRange(index));
}

Value VectorBuilder::load(Value address, Type stored) {
  const Type type = widen(getCarrier(stored));
  Value value;
  if (mask)
    value = LLVM::MaskedLoadOp::create(
        b, type, address, mask,
        arith::ConstantOp::create(b, b.getZeroAttr(type)).getResult(),
        getAlignment(stored));
  else
    value = LLVM::LoadOp::create(b, type, address, getAlignment(stored));

  if (stored.isF16())
    return arith::ExtFOp::create(b, widen(b.getF32Type()), value);
  if (stored.isSignlessInteger(64))
    return arith::SIToFPOp::create(b, widen(b.getF64Type()), value);
  if (getCarrier(stored) == stored)
    return value;
  value = arith::ExtUIOp::create(b, widen(b.getI32Type()), value);
  if (!stored.isBF16())
    return value;
  value = arith::ShLIOp::create(b, value, integer(16));
  return arith::BitcastOp::create(b, widen(b.getF32Type()), value);
}

/// The bits of the nearest bf16, ties to even, in the low half of an i32. The
/// conversion instruction of AVX-512 would flush subnormals.
Value VectorBuilder::roundToBFloat(Value value) {
  const Value bits = arith::BitcastOp::create(b, widen(b.getI32Type()), value);
  const Value high = arith::ShRUIOp::create(b, bits, integer(16));
  const Value odd = arith::AndIOp::create(b, high, integer(1));
  Value rounded = arith::AddIOp::create(b, bits, integer(0x7FFF));
  rounded = arith::AddIOp::create(b, rounded, odd);
  // Rounding could carry a NaN's payload into its exponent. All ones is a NaN
  // too, and costs one `or` with the comparison's own result.
  const Value isNan =
      arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
  rounded = arith::SelectOp::create(b, isNan, integer(-1), rounded);
  return arith::ShRUIOp::create(b, rounded, integer(16));
}

void VectorBuilder::store(Value value, Value address, Type stored) {
  const Type type = widen(getCarrier(stored));
  if (stored.isF16()) {
    value = arith::TruncFOp::create(b, type, value);
  } else if (stored.isBF16()) {
    value = arith::TruncIOp::create(b, type, roundToBFloat(value));
  } else if (stored.isUnsignedInteger(8)) {
    value = arith::MaxSIOp::create(b, value, integer(0));
    value = arith::MinSIOp::create(b, value, integer(UINT8_MAX));
    value = arith::TruncIOp::create(b, type, value);
  }
  if (mask)
    LLVM::MaskedStoreOp::create(b, value, address, mask, getAlignment(stored));
  else
    LLVM::StoreOp::create(b, value, address, getAlignment(stored));
}

SmallVector<Value> VectorBuilder::split(Value vector) {
  if (lanes == isa.lanes)
    return {vector};
  SmallVector<Value> parts;
  for (int64_t first = 0; first < lanes; first += isa.lanes)
    parts.push_back(vector::ShuffleOp::create(
        b, vector, vector,
        llvm::to_vector(llvm::seq<int64_t>(first, first + isa.lanes))));
  return parts;
}

Value VectorBuilder::concatenate(ArrayRef<Value> parts) {
  if (parts.size() == 1)
    return parts.front();
  const Value low = concatenate(parts.take_front(parts.size() / 2));
  const Value high = concatenate(parts.drop_front(parts.size() / 2));
  return vector::ShuffleOp::create(
      b, low, high, llvm::to_vector(llvm::seq<int64_t>(2 * getLength(low))));
}

Value VectorBuilder::orElse(Value value, Value fallback) {
  return mask ? arith::SelectOp::create(b, mask, value, fallback) : value;
}

/// Looks one register of indices up in a table that fits a permute.
Value VectorBuilder::permute(Value index, ArrayRef<double> table) {
  const auto type = VectorType::get(isa.lanes, b.getF32Type());
  const auto entries = [&](unsigned first) -> Value {
    SmallVector<float> values;
    for (unsigned lane = 0; lane < isa.lanes; ++lane)
      values.push_back(static_cast<float>(table[(first + lane) % table.size()]));
    return arith::ConstantOp::create(b, b.getF32VectorAttr(values));
  };
  const auto call = [&](StringRef name, Type result, ValueRange args) {
    return LLVM::CallIntrinsicOp::create(b, result, b.getStringAttr(name), args)
        .getResult(0);
  };
  if (isa.permute == Isa::Permute::Avx2)
    return call("llvm.x86.avx2.permps", type, {entries(0), index});
  if (isa.permute == Isa::Permute::Avx512)
    return call("llvm.x86.avx512.permvar.sf.512", type, {entries(0), index});

  // NEON permutes bytes: entry i is bytes 4i to 4i + 3 of two registers.
  VectorBuilder native(b, isa, isa.lanes);
  index = arith::AndIOp::create(b, index, native.integer(isa.tableLength - 1));
  index = arith::MulIOp::create(b, index, native.integer(0x04040404));
  index = arith::AddIOp::create(b, index, native.integer(0x03020100));
  const auto bytes = VectorType::get(16, b.getI8Type());
  const auto asBytes = [&](Value value) -> Value {
    return vector::BitCastOp::create(b, bytes, value);
  };
  const Value picked =
      call("llvm.aarch64.neon.tbl2", bytes,
           {asBytes(entries(0)), asBytes(entries(isa.lanes)), asBytes(index)});
  return vector::BitCastOp::create(b, type, picked);
}

Value VectorBuilder::lookup(Value index, ArrayRef<double> table, Type element) {
  if (table.size() == 1)
    return constant(b.getFloatAttr(element, table.front()));
  if (lanes > 1 && table.size() <= isa.tableLength)
    return concatenate(llvm::map_to_vector(
        split(index), [&](Value part) { return permute(part, table); }));

  const size_t half = table.size() / 2;
  const Value low = lookup(index, table.take_front(half), element);
  const Value high = lookup(index, table.drop_front(half), element);
  const Value bit =
      arith::AndIOp::create(b, index, integer(static_cast<int64_t>(half)));
  const Value isLow =
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq, bit, integer(0));
  return arith::SelectOp::create(b, isLow, low, high);
}

} // namespace fusestep::cpu
