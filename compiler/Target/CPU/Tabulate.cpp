#include "compiler/Target/CPU/Tabulate.h"

#include "compiler/Passes.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/OwningOpRef.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep::cpu {
namespace {

/// A value's entry for each value of `code`.
struct Table {
  Value code;
  SmallVector<Attribute> entries;
  /// The longest chain of operations from the code.
  unsigned depth = 0;
};

/// The bits of a code that is loaded, or clamped to its range; else zero.
unsigned getCodeBits(Operation *op) {
  if (auto load = dyn_cast<LoadOp>(op)) {
    BufferOp buffer = load.getBufferOp();
    return buffer.getStoredType().isUnsignedInteger() ? buffer.getStoredBits()
                                                      : 0;
  }
  APInt last;
  const auto floored = m_Op<arith::MaxSIOp>(matchers::m_Any(), m_Zero());
  return matchPattern(op,
                      m_Op<arith::MinSIOp>(floored, m_ConstantInt(&last))) &&
                 last.isMask()
             ? last.getActiveBits()
             : 0;
}

/// The depth from which a table beats arithmetic.
unsigned getBreakEven(size_t length, const Isa &isa) {
  if (length <= isa.tableLength)
    return 2;
  return length == 256 && isa.permutesBytes ? 7 : UINT_MAX;
}

class Tabulator {
public:
  explicit Tabulator(const Isa &isa) : isa(isa) {}

  void run(Block &body) {
    for (Operation &op : body)
      if (op.getNumResults() == 1 && !derive(&op))
        start(&op);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
      if (op.getNumResults() != 1 || !tables.contains(op.getResult(0)))
        continue;
      const Table &table = tables.at(op.getResult(0));
      if (!op.use_empty() && pays(table))
        op.getResult(0).replaceAllUsesWith(emitLookup(&op, table));
      if (op.use_empty())
        op.erase();
    }
  }

private:
  void start(Operation *op) {
    const unsigned bits = getCodeBits(op);
    if ((bits != 4 && bits != 8) || getBreakEven(1U << bits, isa) == UINT_MAX)
      return;
    Table &table = tables[op->getResult(0)];
    table.code = op->getResult(0);
    for (const int code : llvm::seq(1 << bits))
      table.entries.push_back(Builder(op).getI32IntegerAttr(code));
  }

  bool derive(Operation *op) {
    // The folders of the rest of `math` do not round as the kernels do.
    if (!isa_and_present<arith::ArithDialect>(op->getDialect()) &&
        !llvm::isa<LookupOp, math::FmaOp, math::AbsFOp, math::CopySignOp>(op))
      return false;
    Table table;
    for (const Value operand : op->getOperands()) {
      if (matchPattern(operand, m_Constant()))
        continue;
      const auto found = tables.find(operand);
      if (found == tables.end() ||
          (table.code && table.code != found->second.code))
        return false;
      table.code = found->second.code;
      table.depth = std::max(table.depth, found->second.depth + 1);
    }
    if (!table.code)
      return false;
    // A folder may rewrite its operation for the operands that it is shown.
    const OwningOpRef<Operation *> copy(op->clone());
    for (const size_t code : llvm::seq(tables.at(table.code).entries.size())) {
      const Attribute entry = evaluate(*copy, code);
      if (!isa_and_present<IntegerAttr, FloatAttr>(entry))
        return false;
      table.entries.push_back(entry);
    }
    tables[op->getResult(0)] = std::move(table);
    return true;
  }

  Attribute getEntry(Value value, size_t code) const {
    if (const auto found = tables.find(value); found != tables.end())
      return found->second.entries[code];
    Attribute constant;
    return matchPattern(value, m_Constant(&constant)) ? constant : nullptr;
  }

  /// Null if the result is not defined.
  Attribute evaluate(Operation *op, size_t code) const {
    const auto x = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return getEntry(operand, code);
    });
    const Type type = op->getResult(0).getType();
    if (auto lookup = dyn_cast<LookupOp>(op)) {
      const uint64_t index = cast<IntegerAttr>(x[0]).getValue().getZExtValue();
      return FloatAttr::get(
          type, lookup.getTable()[index % lookup.getTable().size()]);
    }
    if (llvm::isa<math::FmaOp>(op)) {
      const auto real = [&](int i) { return cast<FloatAttr>(x[i]).getValue(); };
      APFloat result = real(0);
      result.fusedMultiplyAdd(real(1), real(2), APFloat::rmNearestTiesToEven);
      return FloatAttr::get(type, result);
    }
    SmallVector<OpFoldResult, 1> results;
    if (failed(op->fold(x, results)) || results.empty())
      return {};
    const auto value = dyn_cast<Value>(results[0]);
    return value ? getEntry(value, code) : cast<Attribute>(results[0]);
  }

  [[nodiscard]] bool pays(const Table &table) const {
    return table.depth >= getBreakEven(table.entries.size(), isa) &&
           llvm::all_of(table.entries, [](Attribute entry) {
             // A NaN may be bits, which would not survive as an f64.
             auto real = dyn_cast<FloatAttr>(entry);
             return real && real.getType().isF32() && !real.getValue().isNaN();
           });
  }

  static Value emitLookup(Operation *op, const Table &table) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    const auto entries = llvm::map_to_vector(table.entries, [](Attribute x) {
      return cast<FloatAttr>(x).getValueAsDouble();
    });
    return LookupOp::create(b, b.getF32Type(), table.code, entries);
  }

  const Isa &isa;
  DenseMap<Value, Table> tables;
};

} // namespace

void tabulateCodes(PhaseOp phase, const Isa &isa) {
  Tabulator(isa).run(*phase.getBody());
}

} // namespace fusestep::cpu
