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
    return IntegerType::get(stored.getContext(),
                            stored.getIntOrFloatBitWidth());
  return stored;
}

/// Weights mapped from a checkpoint file can begin at any byte.
constexpr unsigned alignment = 1;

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

Value VectorBuilder::count(Value first) {
  SmallVector<int32_t> numbers(lanes);
  for (unsigned lane = 0; lane < lanes; ++lane)
    numbers[onlyBFloat ? (lane / 2) + (lane % 2 * lanes / 2) : lane] =
        static_cast<int32_t>(lane);
  const Value offsets =
      arith::ConstantOp::create(b, b.getI32VectorAttr(numbers));
  first = b.createOrFold<arith::TruncIOp>(b.getI32Type(), first);
  return b.createOrFold<arith::AddIOp>(offsets, broadcast(first));
}

Value VectorBuilder::maskFirst(Value length) {
  const Value numbers = count(arith::ConstantIntOp::create(b, 0, 64));
  const Value limit = arith::TruncIOp::create(b, b.getI32Type(), length);
  return arith::CmpIOp::create(b, arith::CmpIPredicate::slt, numbers,
                               broadcast(limit));
}

Value VectorBuilder::address(Value base, Type stored, Value index) {
  if (stored.isInteger(1) || stored.isInteger(4)) {
    const int64_t shift = stored.isInteger(1) ? 3 : 1;
    stored = b.getI8Type();
    index = arith::ShRUIOp::create(b, index,
                                   arith::ConstantIntOp::create(b, shift, 64));
  }
  return LLVM::GEPOp::create(b, base.getType(), getCarrier(stored), base,
                             ValueRange(index));
}

/// `kept` is a mask, or null.
Value VectorBuilder::read(Value address, Type type, Value kept) {
  if (!kept)
    return LLVM::LoadOp::create(b, type, address, alignment);
  const Value zero = arith::ConstantOp::create(b, b.getZeroAttr(type));
  // Unless it is frozen, LLVM 22 moves a masked load down to a `select` on the
  // same mask, even past a store to its address.
  return LLVM::FreezeOp::create(
      b, LLVM::MaskedLoadOp::create(b, type, address, kept, zero, alignment));
}

void VectorBuilder::write(Value value, Value address, Value kept) {
  if (kept)
    LLVM::MaskedStoreOp::create(b, value, address, kept, alignment);
  else
    LLVM::StoreOp::create(b, value, address, alignment);
}

/// The bytes that hold any of the mask's lanes.
Value VectorBuilder::maskBytes(int64_t perByte) {
  if (!mask)
    return {};
  return vector::ShuffleOp::create(
      b, mask, mask,
      llvm::map_to_vector(llvm::seq<int64_t>(lanes / perByte),
                          [&](int64_t byte) { return perByte * byte; }));
}

Value VectorBuilder::loadBits(Value address) {
  const Value bytes =
      read(address, VectorType::get(lanes / 8, b.getI8Type()), maskBytes(8));
  return arith::ExtUIOp::create(
      b, widen(b.getI32Type()),
      LLVM::BitcastOp::create(b, widen(b.getI1Type()), bytes));
}

void VectorBuilder::storeBits(Value value, Value address) {
  value = arith::TruncIOp::create(b, widen(b.getI1Type()), value);
  value = orElse(value, b.getBoolAttr(false));
  write(LLVM::BitcastOp::create(b, VectorType::get(lanes / 8, b.getI8Type()),
                                value),
        address, maskBytes(8));
}

/// Each byte becomes a word, whose two bytes take a nibble each.
Value VectorBuilder::loadNibbles(Value address) {
  VectorBuilder half(b, isa, lanes / 2);
  const auto word = [&](int16_t x) {
    return half.constant(b.getI16IntegerAttr(x));
  };
  Value words = arith::ExtUIOp::create(
      b, half.widen(b.getI16Type()),
      read(address, half.widen(b.getI8Type()), maskBytes(2)));
  words =
      arith::OrIOp::create(b, words, arith::ShLIOp::create(b, words, word(4)));
  words = arith::AndIOp::create(b, words, word(0x0F0F));
  return arith::ExtUIOp::create(
      b, widen(b.getI32Type()),
      LLVM::BitcastOp::create(b, widen(b.getI8Type()), words));
}

void VectorBuilder::storeNibbles(Value value, Value address) {
  VectorBuilder half(b, isa, lanes / 2);
  value = saturateToBytes(orElse(value, b.getI32IntegerAttr(0)));
  value = arith::MinUIOp::create(b, value, constant(b.getI8IntegerAttr(15)));
  value = LLVM::BitcastOp::create(b, half.widen(b.getI16Type()), value);
  const Value odd =
      arith::ShRUIOp::create(b, value, half.constant(b.getI16IntegerAttr(4)));
  write(arith::TruncIOp::create(b, half.widen(b.getI8Type()),
                                arith::OrIOp::create(b, value, odd)),
        address, maskBytes(2));
}

Value VectorBuilder::loadPairs(Value address) {
  VectorBuilder half(b, isa, lanes / 2);
  const Value pairs =
      LLVM::LoadOp::create(b, half.widen(b.getI32Type()), address, alignment);
  const Value even = arith::ShLIOp::create(b, pairs, half.integer(16));
  const Value odd = arith::AndIOp::create(b, pairs, half.integer(-0x10000));
  return arith::BitcastOp::create(b, widen(b.getF32Type()),
                                  concatenate({even, odd}));
}

Value VectorBuilder::packPairs(Value rounded) {
  VectorBuilder half(b, isa, lanes / 2);
  Value even = slice(rounded, 0, half.lanes);
  Value odd = slice(rounded, half.lanes, half.lanes);
  even = arith::ShRUIOp::create(b, even, half.integer(16));
  odd = arith::AndIOp::create(b, odd, half.integer(-0x10000));
  return arith::OrIOp::create(b, even, odd);
}

Value VectorBuilder::load(Value address, Type stored) {
  if (onlyBFloat)
    return loadPairs(address);
  if (stored.isInteger(1))
    return loadBits(address);
  if (stored.isInteger(4))
    return loadNibbles(address);
  Value value = read(address, widen(getCarrier(stored)), mask);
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

/// The bits of the nearest bf16, ties to even, in the high half of an i32. The
/// conversion instruction of AVX-512 would flush subnormals.
Value VectorBuilder::roundToBFloat(Value value) {
  const Value bits = arith::BitcastOp::create(b, widen(b.getI32Type()), value);
  const Value high = arith::ShRUIOp::create(b, bits, integer(16));
  const Value odd = arith::AndIOp::create(b, high, integer(1));
  Value rounded = arith::AddIOp::create(b, bits, integer(0x7FFF));
  rounded = arith::AddIOp::create(b, rounded, odd);
  if (onlyBFloat)
    return rounded;
  // Rounding could carry a NaN's payload into its exponent. All ones is a NaN
  // too, and costs one `or` with the comparison's own result.
  const Value isNan =
      arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
  return arith::SelectOp::create(b, isNan, integer(-1), rounded);
}

Value VectorBuilder::saturateToBytes(Value value) {
  const Type bytes = widen(b.getI8Type());
  const bool wide = isa.family == Isa::Family::Avx512;
  if ((isa.family != Isa::Family::Avx2 && !wide) || lanes < 4 * isa.lanes) {
    value = arith::MaxSIOp::create(b, value, integer(0));
    value = arith::MinSIOp::create(b, value, integer(UINT8_MAX));
    return arith::TruncIOp::create(b, bytes, value);
  }
  if (lanes > 4 * isa.lanes) {
    VectorBuilder half(b, isa, lanes / 2);
    const Value low = half.saturateToBytes(slice(value, 0, half.lanes));
    return concatenate(
        {low, half.saturateToBytes(slice(value, half.lanes, half.lanes))});
  }
  // x86 packs within each 128 bits of a register. LLVM would put the order
  // right after each of the three packs; once is enough.
  const auto pack = [&](StringRef name, Type type, Value low, Value high) {
    return call(wide ? ("llvm.x86.avx512." + name + ".512").str()
                     : ("llvm.x86.avx2." + name).str(),
                type, {low, high});
  };
  const SmallVector<Value> parts = split(value);
  const auto words = VectorType::get(lanes / 2, b.getI16Type());
  const Value low = pack("packssdw", words, parts[0], parts[1]);
  const Value high = pack("packssdw", words, parts[2], parts[3]);
  value = vector::BitCastOp::create(b, cast<VectorType>(parts[0].getType()),
                                    pack("packuswb", bytes, low, high));
  const int64_t quarter = isa.lanes / 4;
  value = vector::ShuffleOp::create(
      b, value, value,
      llvm::map_to_vector(llvm::seq<int64_t>(isa.lanes), [&](int64_t lane) {
        return (lane % quarter * 4) + (lane / quarter);
      }));
  return LLVM::BitcastOp::create(b, bytes, value);
}

void VectorBuilder::store(Value value, Value address, Type stored) {
  if (stored.isInteger(1)) {
    storeBits(value, address);
    return;
  }
  if (stored.isInteger(4)) {
    storeNibbles(value, address);
    return;
  }
  const Type type = widen(getCarrier(stored));
  if (stored.isF16()) {
    value = arith::TruncFOp::create(b, type, value);
  } else if (onlyBFloat) {
    value = packPairs(roundToBFloat(value));
  } else if (stored.isBF16()) {
    value = roundToBFloat(value);
    value = arith::ShRUIOp::create(b, value, integer(16));
    value = arith::TruncIOp::create(b, type, value);
  } else if (stored.isUnsignedInteger(8)) {
    value = saturateToBytes(value);
  }
  write(value, address, mask);
}

Value VectorBuilder::call(StringRef intrinsic, Type result, ValueRange args) {
  return LLVM::CallIntrinsicOp::create(b, result, b.getStringAttr(intrinsic),
                                       args)
      .getResult(0);
}

Value VectorBuilder::slice(Value vector, int64_t first, int64_t length) {
  return b.createOrFold<vector::ShuffleOp>(
      vector, vector, llvm::to_vector(llvm::seq(first, first + length)));
}

SmallVector<Value> VectorBuilder::split(Value vector) {
  SmallVector<Value> parts;
  for (unsigned first = 0; first < lanes; first += isa.lanes)
    parts.push_back(slice(vector, first, isa.lanes));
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

Value VectorBuilder::orElse(Value value, TypedAttr fallback) {
  return mask ? arith::SelectOp::create(b, mask, value, constant(fallback))
              : value;
}

Value VectorBuilder::raiseMagnitude(Value value, Value least) {
  // The greater magnitude, with its sign cleared, in the current rounding mode.
  constexpr int operation = 0b1011, rounding = 4;
  VectorBuilder scalars(b, isa, 1);
  const Value all = arith::ConstantIntOp::create(b, -1, isa.lanes);
  SmallVector<Value> parts;
  for (auto [x, y] : llvm::zip_equal(split(value), split(least)))
    parts.push_back(call(
        "llvm.x86.avx512.mask.range.ps.512", x.getType(),
        {x, y, scalars.integer(operation), x, all, scalars.integer(rounding)}));
  return concatenate(parts);
}

} // namespace fusestep::cpu
