#include "compiler/Target/CPU/Stages.h"

#include "dialect/IR/Extents.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep::cpu {
namespace {

using Round = SmallVector<Operation *>;

auto getOperands(Operation *op, Extent extent, const Extents &extents) {
  return llvm::make_filter_range(
      op->getOperands(), [&extents, extent](Value operand) {
        return extents.lookup(operand.getDefiningOp()) == extent;
      });
}

/// Groups operations by the number of reductions that must finish before them.
SmallVector<Round> findRounds(ArrayRef<Operation *> ops,
                              const Extents &extents) {
  DenseMap<Operation *, unsigned> rounds;
  // The first round that can use a value, or touch a buffer again.
  DenseMap<Value, unsigned> ready;
  for (Operation *op : ops) {
    unsigned &round = rounds[op];
    for (const Value operand : op->getOperands())
      round = std::max(round, ready.lookup(operand));
    ready[isa<StoreOp, AccumulateOp>(op) ? op->getOperands().back()
                                         : op->getResult(0)] =
        round + (isa<ReduceOp>(op) ? 1 : 0);
  }

  // What only a later round uses can wait, if its operands go there anyway.
  const auto isUsedIn = [&](Value value, unsigned round) {
    return llvm::any_of(value.getUsers(),
                        [&](Operation *user) { return rounds[user] == round; });
  };
  for (Operation *op : llvm::reverse(ops)) {
    if (!isPure(op) || isa<ReduceOp>(op) || op->use_empty())
      continue;
    unsigned first = UINT_MAX;
    for (Operation *user : op->getUsers())
      first = std::min(first, rounds[user]);
    if (llvm::all_of(getOperands(op, Extent::Element, extents),
                     [&](Value operand) { return isUsedIn(operand, first); }) &&
        extents.at(op) == Extent::Element)
      rounds[op] = first;
  }

  SmallVector<Round> grouped;
  for (Operation *op : ops) {
    grouped.resize(std::max<size_t>(grouped.size(), rounds[op] + 1));
    grouped[rounds[op]].push_back(op);
  }
  return grouped;
}

} // namespace

Stages::Stages(PhaseOp phase) {
  const Extents extents = inferKernelExtents(phase);
  if (llvm::is_contained(llvm::make_second_range(extents), Extent::Block))
    block = static_cast<int64_t>(phase.getParentOp().getBlock().value_or(0));
  SmallVector<Operation *> varying;
  for (Operation &op : *phase.getBody())
    (isUniform(extents.at(&op)) ? uniform : varying).push_back(&op);

  DenseMap<Operation *, size_t> stageOf;
  for (const Round &round : findRounds(varying, extents)) {
    const size_t index = stages.size();
    Stage &stage = stages.emplace_back();
    for (Operation *op : round) {
      stageOf[op] = index;
      if (auto reduce = dyn_cast<ReduceOp>(op))
        stage.reductions.push_back(reduce);
      else
        (extents.at(op) == Extent::Element ? stage.loop : stage.once)
            .push_back(op);
      for (const Value operand : getOperands(op, Extent::Element, extents))
        if (stageOf.at(operand.getDefiningOp()) != index)
          carried.insert(operand);
      if (isa<ReduceOp>(op) || extents.at(op) == Extent::Element)
        spread.insert_range(getOperands(op, Extent::Block, extents));
    }
  }
}

} // namespace fusestep::cpu
