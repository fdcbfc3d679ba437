// What the passes that add to a plan have in common.

#ifndef FUSESTEP_DIALECT_TRANSFORMS_PLANS_H
#define FUSESTEP_DIALECT_TRANSFORMS_PLANS_H

#include "dialect/IR/Optim.h"

namespace fusestep::optim {

/// The argument of `random` that rounds the weight. State takes those below.
inline constexpr double weightStream = -1;

/// The name of the function in optimizers/transforms that does `job` for values
/// stored as `type`.
inline std::string getTransform(llvm::StringRef job, mlir::Type type) {
  std::string name;
  llvm::raw_string_ostream(name) << "fusestep." << job << '.' << type;
  return name;
}

/// Random bits from `stream`, or else the middle of their range.
inline mlir::Value drawNoise(mlir::ImplicitLocOpBuilder &b, bool stochastic,
                             double stream) {
  return LetOp::create(
      b, "fusestep.noise",
      mlir::ValueRange{LetOp::create(b, stochastic ? 1.0 : 0.0),
                       LetOp::create(b, stream)});
}

/// The plan's first buffer with this role, or null.
inline BufferOp findBuffer(PlanOp plan, Role role) {
  for (BufferOp buffer : plan.getOps<BufferOp>())
    if (buffer.getRole() == role)
      return buffer;
  return {};
}

/// The plan's first `Access` to a buffer with this role, or null.
template <typename Access> Access findAccess(PlanOp plan, Role role) {
  for (Access access : plan.getOps<Access>())
    if (access.getBufferOp().getRole() == role)
      return access;
  return {};
}

/// The buffer with a role that only one has, at the top of the plan, where all
/// may use it. It is declared if need be.
inline BufferOp hoistBuffer(PlanOp plan, Role role, llvm::StringRef name,
                            mlir::Type type, Extent extent, int64_t slots) {
  auto builder = mlir::OpBuilder::atBlockBegin(plan.getBody());
  BufferOp buffer = findBuffer(plan, role);
  if (!buffer)
    return BufferOp::create(builder, plan.getLoc(), name, role, type, extent,
                            slots);
  buffer->moveBefore(plan.getBody(), plan.getBody()->begin());
  return buffer;
}

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_TRANSFORMS_PLANS_H
