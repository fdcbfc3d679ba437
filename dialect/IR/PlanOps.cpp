#include "dialect/IR/Extents.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace fusestep::optim {
namespace {

template <typename Access> LogicalResult verifyAccess(Access access) {
  BufferOp buffer = access.getBufferOp();
  if (!buffer)
    return access.emitOpError("expected the result of 'optim.buffer'");
  if (access.getSlot() >= buffer.getSlots())
    return access.emitOpError("expected a slot below ")
           << buffer.getSlots() << ", found " << access.getSlot();
  const Type type = access.getValue().getType();
  if (!isa<ValueType>(type) && type != buffer.getComputedType())
    return access.emitOpError("expected a value of type ")
           << buffer.getComputedType() << ", found " << type;
  return success();
}

template <typename Op> LogicalResult verifyRoutine(Op op) {
  if (op.getRoutine() == Routine::Product
          ? !op.getRight() || !op.getAlpha() || !op.getAddend() != !op.getBeta()
          : op.getRight() || !op.getAddend())
    return op.emitOpError("has the wrong operands for ")
           << stringifyRoutine(op.getRoutine());
  return success();
}

/// Whether a target can make a kernel of this phase with `op` in it.
bool admits(PhaseOp phase, Operation &op) {
  if (phase.getKind() == PhaseKind::Pool || isa<GatherOp>(op))
    return phase.getKind() == PhaseKind::Pool && isa<GatherOp>(op);
  if (phase.getKind() == PhaseKind::Collective || isa<AllReduceOp>(op))
    return phase.getKind() == PhaseKind::Collective && isa<AllReduceOp>(op);
  if (phase.getKind() == PhaseKind::Call || isa<CallOp>(op))
    return phase.getKind() == PhaseKind::Call && isa<CallOp>(op) &&
           llvm::hasSingleElement(*phase.getBody());
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return phase.getKind() == PhaseKind::Sweep &&
           reduce.getExtent() == Extent::Block;
  if (isa<PositionOp>(op))
    return phase.getKind() == PhaseKind::Sweep;
  if (isa<AccumulateOp>(op))
    return phase.getItems().has_value();
  return !isa<PoolOp, ExchangeOp, SpreadOp, StageOp, MatrixOp, NarrowOp>(op);
}

} // namespace

LogicalResult PlanOp::verify() {
  llvm::StringSet<> names;
  for (BufferOp buffer : getOps<BufferOp>()) {
    if (!names.insert(buffer.getName()).second)
      return buffer.emitError("two buffers are named ") << buffer.getNameAttr();
    if (buffer.getExtent() == Extent::Block && !getBlock())
      return buffer.emitOpError("needs a plan with a 'block'");
  }
  for (PhaseOp phase : getOps<PhaseOp>())
    for (Operation &op : *phase.getBody())
      if (!admits(phase, op))
        return op.emitOpError("cannot be in a phase of kind '")
               << stringifyPhaseKind(phase.getKind()) << "'";
  return success();
}

LogicalResult BufferOp::verify() {
  const Type type = getStoredType();
  if (getRole() == Role::Window
          ? !type.isSignlessInteger() || getStoredBits() > 64
          : !isa<Float64Type, Float32Type, BFloat16Type, Float16Type>(type) &&
                !type.isUnsignedInteger(8) && !type.isUnsignedInteger(4) &&
                !type.isUnsignedInteger(1) && !type.isSignlessInteger(64))
    return emitOpError("cannot hold ") << type;
  return success();
}

void BufferOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getBuffer(), getName());
}

Type BufferOp::getComputedType() {
  Builder builder(getContext());
  if (getStoredBits() == 64)
    return builder.getF64Type();
  if (getStoredType().isInteger())
    return builder.getI32Type();
  return builder.getF32Type();
}

bool BufferOp::isRead() {
  return llvm::any_of(getBuffer().getUsers(), llvm::IsaPred<LoadOp, CallOp>);
}

bool BufferOp::isWritten() {
  return llvm::any_of(getBuffer().getUsers(), [&](Operation *user) {
    auto call = dyn_cast<CallOp>(user);
    return isa<StoreOp, AccumulateOp>(user) ||
           (call && call.getTarget() == getBuffer());
  });
}

LogicalResult LoadOp::verify() { return verifyAccess(*this); }

LogicalResult StoreOp::verify() { return verifyAccess(*this); }

LogicalResult ReduceOp::verify() {
  if (getKind() == Reduction::Quantile || getExtent() < Extent::Tensor ||
      getExtent() == getPer() || !covers(getPer(), getExtent()) ||
      (getExtent() == Extent::Matrix && getPer() == Extent::Element))
    return emitOpError("cannot take a ")
           << stringifyReduction(getKind()) << " per "
           << stringifyExtent(getPer()) << " over "
           << stringifyExtent(getExtent());
  if (getType() != getReducedType(getContext(), getExtent()))
    return emitOpError("cannot give ") << getType();
  return success();
}

Type ReduceOp::getReducedType(MLIRContext *context, Extent extent) {
  Builder builder(context);
  return isUniform(extent) ? Type(builder.getF64Type()) : builder.getF32Type();
}

LogicalResult PoolOp::verify() {
  if (getExtent() != Extent::Group && getExtent() != Extent::Global)
    return emitOpError("expected the extent 'group' or 'global'");
  const size_t count = getKind() == Reduction::Quantile ? 3 : 1;
  if (getInputs().size() != count)
    return emitOpError("expected ") << count << " input(s)";
  return success();
}

LogicalResult ExchangeOp::verify() {
  if (!getInput().getDefiningOp<ReduceOp>() || !getInput().hasOneUse())
    return emitOpError("expected to be the only use of an 'optim.reduce'");
  return success();
}

BufferOp AccumulateOp::getBufferOp() {
  return getBuffer().getDefiningOp<BufferOp>();
}

LogicalResult AccumulateOp::verify() {
  if (!getBufferOp() || getBufferOp().getRole() != Role::Total ||
      getKind() == Reduction::Quantile)
    return emitOpError("expected a sum, max or min into a total");
  return success();
}

void MatrixOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getInto())
    effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult MatrixOp::verify() {
  if (failed(verifyRoutine(*this)))
    return failure();
  if (getInto() && !(getAddend() && getAddend().getDefiningOp<BufferOp>()))
    return emitOpError("can only overwrite an addend that is a buffer");
  return success();
}

LogicalResult CallOp::verify() {
  if ((getAlpha() || getBeta() || getGuard()) && !getScalars())
    return emitOpError("needs a buffer for its slots");
  return verifyRoutine(*this);
}

LogicalResult LookupOp::verify() {
  if (!isTableLength(static_cast<int64_t>(getTable().size())))
    return emitOpError("expected a table whose length is a power of two from 2 "
                       "to 256, found ")
           << getTable().size();
  return success();
}

std::optional<Extent> PhaseOp::getItems() {
  switch (getKind()) {
  case PhaseKind::Sweep:
    return Extent::Element;
  case PhaseKind::Rows:
    return Extent::Row;
  case PhaseKind::Columns:
    return Extent::Column;
  case PhaseKind::Matrices:
    return Extent::Matrix;
  default:
    return std::nullopt;
  }
}

std::string PhaseOp::getKernelName() {
  const auto phases = getParentOp().getOps<PhaseOp>();
  const auto index = std::distance(phases.begin(), llvm::find(phases, *this));
  // A symbol may be any string, but this must be an identifier in C.
  std::string rule = getParentOp().getSymName().str();
  std::ranges::replace_if(rule, [](char c) { return !llvm::isAlnum(c); }, '_');
  const bool bare = !rule.empty() && llvm::isAlpha(rule.front());
  return ((bare ? "" : "rule") + rule + "_" + stringifyPhaseKind(getKind()) +
          Twine(index))
      .str();
}

} // namespace fusestep::optim
