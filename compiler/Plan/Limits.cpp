#include "compiler/Plan/Limits.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

LogicalResult verifySize(PlanOp plan) {
  struct Limit {
    const char *what;
    int64_t most;
    bool (*counts)(Operation *);
    int64_t found = 0;
  };
  auto limits = std::to_array<Limit>({
      {"operations, counting those that sweeps repeat", 20'000,
       [](Operation *) { return true; }},
      {"reductions", 256,
       [](Operation *op) { return isa<ReduceOp, PoolOp>(op); }},
      {"library calls", 1000, [](Operation *op) { return isa<MatrixOp>(op); }},
      {"buffers of state", 128,
       [](Operation *op) {
         auto buffer = dyn_cast<BufferOp>(op);
         return buffer && buffer.getRole() == Role::State;
       }},
  });
  plan.walk([&](Operation *op) {
    for (Limit &limit : limits)
      limit.found += limit.counts(op) ? 1 : 0;
  });
  for (const Limit &limit : limits)
    if (limit.found > limit.most)
      return plan.emitError("a rule may have at most ")
             << limit.most << ' ' << limit.what << "; this has " << limit.found;
  return success();
}

} // namespace fusestep
