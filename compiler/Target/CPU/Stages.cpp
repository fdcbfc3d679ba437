#include "compiler/Target/CPU/Stages.h"

#include "dialect/IR/Extents.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep::cpu {

Stages::Stages(PhaseOp phase) {
  const DenseMap<Operation *, Extent> extents = inferExtents(*phase.getBody());
  // The first stage that can use a value, or touch a buffer again.
  DenseMap<Value, unsigned> ready;

  for (Operation &op : *phase.getBody()) {
    const Extent extent = extents.at(&op);
    if (isUniform(extent)) {
      uniform.push_back(&op);
      continue;
    }
    unsigned index = 0;
    for (const Value operand : op.getOperands())
      index = std::max(index, ready.lookup(operand));
    for (const Value operand : op.getOperands())
      if (extents.lookup(operand.getDefiningOp()) == Extent::Element &&
          ready.lookup(operand) < index)
        carried.insert(operand);

    if (index >= stages.size())
      stages.resize(index + 1);
    Stage &stage = stages[index];
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      stage.reductions.push_back(reduce);
      ++index;
    } else {
      (extent == Extent::Element ? stage.loop : stage.once).push_back(&op);
    }
    auto store = dyn_cast<StoreOp>(op);
    ready[store ? Value(store.getBuffer()) : op.getResult(0)] = index;
  }
}

} // namespace fusestep::cpu
