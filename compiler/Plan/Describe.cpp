#include "compiler/Plan/Describe.h"

#include "compiler/Plan/Factors.h"
#include "fusestep/abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace fusestep::optim;
namespace json = llvm::json;

namespace fusestep {
namespace {

std::string getTypeName(BufferOp buffer) {
  std::string name;
  llvm::raw_string_ostream(name) << buffer.getStoredType();
  return name;
}

/// Zero for what does not grow with the tensor, or does not have its shape.
double getBytesPerElement(BufferOp buffer) {
  if (buffer.getShape())
    return 0;
  const double bytes = buffer.getStoredBits() / 8.0;
  if (buffer.getExtent() == Extent::Block)
    return bytes /
           static_cast<double>(buffer.getParentOp().getBlock().value_or(1));
  return buffer.getExtent() == Extent::Element ? bytes : 0;
}

template <typename Access> SetVector<BufferOp> findBuffers(PhaseOp phase) {
  SetVector<BufferOp> buffers;
  for (Access access : phase.getOps<Access>())
    buffers.insert(access.getBuffer().template getDefiningOp<BufferOp>());
  for (CallOp call : phase.getOps<CallOp>()) {
    if (std::is_same_v<Access, StoreOp>)
      buffers.insert(call.getTarget().getDefiningOp<BufferOp>());
    for (const Value input :
         std::initializer_list<Value>{call.getLeft(), call.getRight(),
                                      call.getAddend(), call.getScalars()})
      if (std::is_same_v<Access, LoadOp> && input)
        buffers.insert(input.getDefiningOp<BufferOp>());
  }
  return buffers;
}

/// Prints the buffers that `Access` touches, and returns the bytes it moves.
template <typename Access>
double explainAccesses(raw_ostream &out, PhaseOp phase, StringRef verb) {
  const SetVector<BufferOp> buffers = findBuffers<Access>(phase);
  if (buffers.empty())
    return 0;
  double bytes = 0;
  llvm::ListSeparator comma;
  out << "       " << verb << ' ';
  for (BufferOp buffer : buffers) {
    out << comma << buffer.getName();
    bytes += getBytesPerElement(buffer);
  }
  out << '\n';
  return bytes;
}

StringRef explainKind(PhaseOp phase) {
  switch (phase.getKind()) {
  case PhaseKind::Sweep:
    return "in one pass over memory";
  case PhaseKind::Matrices:
    return "for each matrix";
  case PhaseKind::Rows:
    return "for each row";
  case PhaseKind::Columns:
    return "for each column";
  case PhaseKind::Pool:
    return "across tensors";
  case PhaseKind::Collective:
    return "across shards";
  default:
    return phase.getKind() == PhaseKind::Group ? "for each group"
                                               : "for each tensor";
  }
}

std::string explainPhase(PhaseOp phase) {
  for (CallOp call : phase.getOps<CallOp>())
    return llvm::formatv("{0}{1}{2}", call.getSymmetric() ? "symmetric " : "",
                         call.getRoutine() == Routine::Product
                             ? "product"
                             : "leading singular vectors",
                         call.getGuard() ? ", on some steps" : "");
  const auto operations = llvm::count_if(*phase.getBody(), [](Operation &op) {
    return !isa<LoadOp, StoreOp, arith::ConstantOp>(op);
  });
  return llvm::formatv("{0} operations {1}", operations, explainKind(phase));
}

std::string explainShape(DenseI64ArrayAttr shape) {
  return shape ? " of (" + Space::of(shape).str() + ")" : "";
}

void addShape(json::Object &object, DenseI64ArrayAttr shape) {
  if (shape)
    object["shape"] = json::Array(shape.asArrayRef());
}

json::Value serialize(CallOp call, bool common) {
  json::Object object{{"routine", stringifyRoutine(call.getRoutine())},
                      {"symmetric", call.getSymmetric()},
                      {"common", common},
                      {"transposed", json::Array{call.getLeftTransposed(),
                                                 call.getRightTransposed(),
                                                 call.getResultTransposed()}}};
  const auto buffers = call->getParentOfType<PlanOp>().getOps<BufferOp>();
  for (const auto &[key, buffer] :
       std::initializer_list<std::pair<StringRef, Value>>{
           {"left", call.getLeft()},
           {"right", call.getRight()},
           {"addend", call.getAddend()},
           {"result", call.getTarget()},
           {"scalars", call.getScalars()}})
    if (buffer)
      object[key] =
          std::distance(buffers.begin(),
                        llvm::find(buffers, buffer.getDefiningOp<BufferOp>()));
  for (const auto &[key, slot] :
       {std::pair("alpha", call.getAlpha()), std::pair("beta", call.getBeta()),
        std::pair("guard", call.getGuard())})
    if (slot)
      object[key] = *slot;
  return object;
}

json::Value serialize(BufferOp buffer) {
  json::Object object{{"name", buffer.getName()},
                      {"role", stringifyRole(buffer.getRole())},
                      {"type", getTypeName(buffer)},
                      {"extent", stringifyExtent(buffer.getExtent())},
                      {"slots", buffer.getSlots()},
                      {"read", buffer.isRead()},
                      {"written", buffer.isWritten()}};
  addShape(object, buffer.getShapeAttr());
  for (Operation *user : buffer->getUsers())
    if (auto accumulate = dyn_cast<AccumulateOp>(user))
      object["combine"] = stringifyReduction(accumulate.getKind());
    else if (auto exchange = dyn_cast<AllReduceOp>(user))
      object["across"] = static_cast<uint32_t>(exchange.getAxes());
  return object;
}

json::Value serialize(GatherOp gather) {
  return json::Object{{"key", gather.getKey()},
                      {"combine", stringifyReduction(gather.getKind())},
                      {"extent", stringifyExtent(gather.getExtent())},
                      {"share", gather.getShare()},
                      {"pool", gather.getPool()}};
}

json::Value serialize(cf::AssertOp requirement) { return requirement.getMsg(); }

template <typename Op> json::Array serializeAll(Region &region) {
  return json::Array(llvm::map_range(region.getOps<Op>(),
                                     [](Op op) { return serialize(op); }));
}

/// The positions in the plan of the buffers that `Access` touches.
template <typename Access> json::Array numberBuffers(PhaseOp phase) {
  const SetVector<BufferOp> touched = findBuffers<Access>(phase);
  json::Array numbers;
  for (auto [number, buffer] :
       llvm::enumerate(phase.getParentOp().getOps<BufferOp>()))
    if (touched.contains(buffer))
      numbers.push_back(number);
  return numbers;
}

} // namespace

std::string serializePlan(PlanOp plan) {
  json::Array phases;
  bool positions = false;
  const DenseSet<Operation *> common = findCommonProducts(plan);
  for (PhaseOp phase : plan.getOps<PhaseOp>()) {
    positions |= !phase.getOps<PositionOp>().empty();
    json::Object object{
        {"kind", stringifyPhaseKind(phase.getKind())},
        {"requirements", serializeAll<cf::AssertOp>(phase.getRegion())},
        {"loads", numberBuffers<LoadOp>(phase)},
        {"stores", numberBuffers<StoreOp>(phase)},
        {"totals", numberBuffers<AccumulateOp>(phase)}};
    if (phase.getKind() == PhaseKind::Pool)
      object["gathers"] = serializeAll<GatherOp>(phase.getRegion());
    if (phase.getKind() == PhaseKind::Collective)
      object["totals"] = numberBuffers<AllReduceOp>(phase);
    for (const CallOp call : phase.getOps<CallOp>())
      object["call"] = serialize(call, common.contains(call));
    addShape(object, phase.getShapeAttr());
    if (phase.hasKernel())
      object["kernel"] = phase.getKernelName();
    phases.push_back(std::move(object));
  }
  return llvm::formatv(
      "{0:2}\n", json::Value(json::Object{
                     {"format", int{FUSESTEP_PLAN_FORMAT}},
                     {"rule", plan.getSymName()},
                     {"block", plan.getBlock().value_or(0)},
                     {"positions", positions},
                     {"buffers", serializeAll<BufferOp>(plan.getRegion())},
                     {"phases", std::move(phases)}}));
}

std::string explainPlan(PlanOp plan) {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << "rule " << plan.getSymName() << "\n\nbuffers\n";
  double stateBytes = 0;
  for (BufferOp buffer : plan.getOps<BufferOp>()) {
    out << llvm::formatv("  {0,-24} {1,-8} {2} {3} per {4}", buffer.getName(),
                         stringifyRole(buffer.getRole()), buffer.getSlots(),
                         getTypeName(buffer),
                         stringifyExtent(buffer.getExtent()));
    if (buffer.getExtent() == Extent::Block)
      out << " of " << plan.getBlock().value_or(0);
    out << explainShape(buffer.getShapeAttr()) << '\n';
    if (buffer.getRole() == Role::State)
      stateBytes += getBytesPerElement(buffer);
  }

  out << "\nphases\n";
  unsigned sweeps = 0;
  double read = 0;
  double written = 0;
  for (auto [index, phase] : llvm::enumerate(plan.getOps<PhaseOp>())) {
    sweeps += phase.getKind() == PhaseKind::Sweep ? 1 : 0;
    out << llvm::formatv(
        "  {0}. {1}{2}: {3}\n", index + 1, stringifyPhaseKind(phase.getKind()),
        explainShape(phase.getShapeAttr()), explainPhase(phase));
    read += explainAccesses<LoadOp>(out, phase, "reads");
    written += explainAccesses<StoreOp>(out, phase, "writes");
    explainAccesses<AccumulateOp>(out, phase, "reduces into");
    explainAccesses<AllReduceOp>(out, phase, "combines");
  }

  out << llvm::formatv("\nsweeps: {0}\n"
                       "bytes moved per parameter: {1:F2} ({2:F2} read, {3:F2} "
                       "written)\nstate bytes per parameter: {4:F2}\n",
                       sweeps, read + written, read, written, stateBytes);
  if (llvm::any_of(plan.getOps<BufferOp>(),
                   std::mem_fn(&BufferOp::getShapeAttr)))
    out << "buffers of other shapes than the weight's are not counted\n";
  return text;
}

} // namespace fusestep
