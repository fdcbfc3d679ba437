#include "compiler/Plan/Factors.h"

#include "fusestep/abi.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

DenseSet<Operation *> findCommonProducts(PlanOp plan) {
  // What is the same for all tensors of one shape in a group.
  DenseSet<Value> values;
  DenseSet<std::pair<Value, uint64_t>> slots;
  const auto isCommon = [&](Operation *op) {
    auto load = dyn_cast<LoadOp>(op);
    if (!load)
      return op->hasTrait<OpTrait::ConstantLike>() ||
             (op->getNumOperands() > 0 &&
              llvm::set_is_subset(op->getOperands(), values));
    const Role role = load.getBufferOp().getRole();
    return role == Role::Hypers ||
           (role == Role::Facts && load.getSlot() < FUSESTEP_LENGTH_FACTS) ||
           slots.contains({load.getBuffer(), load.getSlot()});
  };

  DenseSet<Operation *> products;
  plan.walk([&](Operation *op) {
    if (auto store = dyn_cast<StoreOp>(op)) {
      if (store.getBufferOp().getRole() == Role::Scalars &&
          values.contains(store.getValue()))
        slots.insert({store.getBuffer(), store.getSlot()});
    } else if (auto call = dyn_cast<CallOp>(op)) {
      const auto holds = [&](std::optional<uint64_t> slot) {
        return !slot || slots.contains({call.getScalars(), *slot});
      };
      if (call.getRight() && holds(call.getAlpha()) && holds(call.getBeta()))
        products.insert(op);
    } else if (isCommon(op)) {
      values.insert_range(op->getResults());
    }
  });
  return products;
}

} // namespace fusestep
