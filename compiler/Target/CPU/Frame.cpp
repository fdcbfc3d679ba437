#include "compiler/Target/CPU/Frame.h"

#include "compiler/Passes.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep::cpu {

Frame::Frame(PhaseOp phase, const Isa &isa)
    : phase(phase), isa(isa), stages(phase), traffic(phase, isa),
      b(phase.getLoc(), phase.getParentOp()),
      pointer(b.getType<LLVM::LLVMPointerType>()), scalars(b, isa, 1),
      tile(b, isa, stages.block) {}

int64_t Frame::bind(Value table) {
  int64_t position = 0;
  for (BufferOp buffer : phase.getParentOp().getOps<BufferOp>())
    bases[buffer] = readAddress(table, position++);
  // With the gap, their items do not all compete for one set of the cache.
  for (const Value value : stages.carried)
    bases[value] = allocate(getCarriedType(value), tile.items + cacheLineBytes);
  for (const Value value : stages.spread)
    bases[value] = allocate(getCarriedType(value), tile.blocks);
  for (ReduceOp reduce : phase.getOps<ReduceOp>())
    blockPartials[reduce] =
        allocate(b.getF32Type(), int64_t{tile.blocks} * isa.lanes);
  return position;
}

Value Frame::readAddress(Value table, int64_t position) {
  return LLVM::LoadOp::create(
      b, pointer, scalars.address(table, pointer, b.index(position)));
}

Value Frame::allocate(Type type, int64_t count) {
  return LLVM::AllocaOp::create(b, pointer, type, b.index(count),
                                cacheLineBytes);
}

/// Truths are carried as i32, which any vector unit can store.
Type Frame::getCarriedType(Value value) {
  return value.getType().isInteger(1) ? b.getI32Type() : value.getType();
}

Value Frame::fetch(VectorBuilder &vectors, Value value, Value offset,
                   Locals &local) {
  Value &lanes = local[value];
  if (lanes)
    return lanes;
  if (stages.carried.contains(value))
    lanes = loadCarried(vectors, value, offset);
  else if (stages.spread.contains(value))
    lanes = restoreType(vectors, value,
                        tile.spread(bases[value], getCarriedType(value), offset,
                                    vectors.getLanes()));
  else
    lanes = vectors.broadcast(values.lookup(value));
  return lanes;
}

Value Frame::loadCarried(VectorBuilder &vectors, Value value, Value offset) {
  const Type type = getCarriedType(value);
  return restoreType(
      vectors, value,
      vectors.load(vectors.address(bases[value], type, offset), type));
}

Value Frame::restoreType(VectorBuilder &vectors, Value value, Value carried) {
  if (getCarriedType(value) == value.getType())
    return carried;
  return arith::TruncIOp::create(b, vectors.widen(value.getType()), carried);
}

void Frame::storeCarried(VectorBuilder &vectors, Value value, Value lanes,
                         Value offset) {
  const Type type = getCarriedType(value);
  if (type != value.getType())
    lanes = arith::ExtSIOp::create(b, vectors.widen(type), lanes);
  vectors.store(lanes, vectors.address(bases[value], type, offset), type);
}

Value Frame::emitOp(Operation *op, VectorBuilder &vectors, Value position,
                    function_ref<Value(Value)> get) {
  b.setLoc(op->getLoc());
  const auto locate = [&](auto access) {
    const Type stored = access.getBufferOp().getStoredType();
    const Value at =
        position ? position : b.index(static_cast<int64_t>(access.getSlot()));
    return std::pair(vectors.address(bases[access.getBuffer()], stored, at),
                     stored);
  };
  if (auto load = dyn_cast<LoadOp>(op)) {
    const auto [address, stored] = locate(load);
    return vectors.load(address, stored);
  }
  if (auto store = dyn_cast<StoreOp>(op)) {
    const auto [address, stored] = locate(store);
    vectors.store(get(store.getValue()), address, stored);
    return {};
  }
  if (llvm::isa<PositionOp>(op))
    return vectors.count(b.add(firstItem, position));
  if (auto lookup = dyn_cast<LookupOp>(op))
    return vectors.lookup(get(lookup.getIndex()), lookup.getTable(),
                          lookup.getType());

  // All of arith and math applies lane by lane.
  IRMapping operands;
  for (const Value operand : op->getOperands())
    operands.map(operand, get(operand));
  Value result = b.clone(*op, operands)->getResult(0);
  result.setType(vectors.widen(result.getType()));
  return result;
}

} // namespace fusestep::cpu
