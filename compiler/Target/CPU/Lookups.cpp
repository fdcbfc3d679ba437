// The part of VectorBuilder that reads constant tables, always from registers.

#include "compiler/Target/CPU/VectorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <bit>

using namespace mlir;

namespace fusestep::cpu {
namespace {

constexpr size_t byteValues = 256;
/// Of the only registers whose bytes are permuted in planes.
constexpr int64_t registerBytes = 64;

} // namespace

/// Looks one register of indices up in a table that fits a permute.
Value VectorBuilder::permute(Value index, ArrayRef<double> table) {
  const auto type = VectorType::get(isa.lanes, b.getF32Type());
  const auto entries = [&](unsigned first) -> Value {
    SmallVector<float> values;
    for (unsigned lane = 0; lane < isa.lanes; ++lane)
      values.push_back(
          static_cast<float>(table[(first + lane) % table.size()]));
    return arith::ConstantOp::create(b, b.getF32VectorAttr(values));
  };
  if (isa.family == Isa::Family::Avx2)
    return call("llvm.x86.avx2.permps", type, {entries(0), index});
  if (isa.family == Isa::Family::Avx512)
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

/// Looks a register of bytes up in a table of 256 bytes.
Value VectorBuilder::permuteBytes(Value index, ArrayRef<uint8_t> table) {
  const auto type = cast<VectorType>(index.getType());
  const auto entries = [&](size_t quarter) -> Value {
    return arith::ConstantOp::create(
        b, DenseElementsAttr::get(
               type, table.slice(quarter * registerBytes, registerBytes)));
  };
  if (llvm::all_equal(table))
    return entries(0);
  const auto pick = [&](size_t half, Value from) {
    const Value low = entries(2 * half);
    return call("llvm.x86.avx512.vpermi2var.qi.512", type,
                {low, from, entries((2 * half) + 1)});
  };
  if (table.take_front(byteValues / 2) == table.drop_front(byteValues / 2))
    return pick(0, index);
  // Each permute leaves alone the lanes of the other half. LLVM keeps them as
  // masked permutes, with no blend, only given two masks and a `freeze`.
  const Value zero = arith::ConstantOp::create(b, b.getZeroAttr(type));
  const auto replace = [&](arith::CmpIPredicate sign, size_t half, Value x) {
    const Value chosen = arith::CmpIOp::create(b, sign, index, zero);
    return LLVM::FreezeOp::create(
        b, arith::SelectOp::create(b, chosen, pick(half, x), x));
  };
  return replace(arith::CmpIPredicate::sge, 0,
                 replace(arith::CmpIPredicate::slt, 1, index));
}

/// Interleaves the `width`-bit parts of two registers, from the low or the high
/// half of each 128 bits.
Value VectorBuilder::unpack(Value x, Value y, unsigned width, bool high) {
  const int64_t count = 8 * registerBytes / width;
  const int64_t group = 128 / width;
  const auto type = VectorType::get(count, b.getIntegerType(width));
  x = b.createOrFold<vector::BitCastOp>(type, x);
  y = b.createOrFold<vector::BitCastOp>(type, y);
  return vector::ShuffleOp::create(
      b, x, y, llvm::map_to_vector(llvm::seq(count), [&](int64_t i) {
        return (i % 2 * count) + (i / group * group) + (high ? group / 2 : 0) +
               (i % group / 2);
      }));
}

/// Each of an entry's four bytes is looked up by itself, for 64 indices at
/// once.
Value VectorBuilder::lookupByPlanes(Value index, ArrayRef<double> table) {
  std::array<std::array<uint8_t, byteValues>, 4> planes{};
  for (size_t i = 0; i < byteValues; ++i)
    for (auto [byte, plane] : llvm::enumerate(planes))
      plane[i] = std::bit_cast<uint32_t>(
                     static_cast<float>(table[i % table.size()])) >>
                 (8 * byte);

  index = arith::TruncIOp::create(b, widen(b.getI8Type()), index);
  const auto reals = VectorType::get(isa.lanes, b.getF32Type());
  SmallVector<Value> parts;
  for (unsigned first = 0; first < lanes; first += registerBytes) {
    // This order undoes that of the unpacking.
    const Value bytes = vector::ShuffleOp::create(
        b, index, index,
        llvm::map_to_vector(llvm::seq(registerBytes), [&](int64_t i) {
          return (first + (i % 16 / 4 * 16) + (i / 16 * 4) + (i % 4)) % lanes;
        }));
    const auto found = llvm::map_to_vector(
        planes, [&](const auto &plane) { return permuteBytes(bytes, plane); });
    for (const bool outer : {false, true}) {
      const Value low = unpack(found[0], found[1], 8, outer);
      const Value high = unpack(found[2], found[3], 8, outer);
      for (const bool inner : {false, true})
        parts.push_back(
            vector::BitCastOp::create(b, reals, unpack(low, high, 16, inner)));
    }
  }
  return concatenate(ArrayRef(parts).take_front(lanes / isa.lanes));
}

Value VectorBuilder::lookup(Value index, ArrayRef<double> table, Type element) {
  if (table.size() == 1)
    return constant(b.getFloatAttr(element, table.front()));
  if (lanes >= isa.lanes && table.size() <= isa.tableLength)
    return concatenate(llvm::map_to_vector(
        split(index), [&](Value part) { return permute(part, table); }));
  if (lanes >= isa.lanes && isa.permutesBytes && table.size() <= byteValues)
    return lookupByPlanes(index, table);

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
