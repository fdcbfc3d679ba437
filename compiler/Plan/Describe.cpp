#include "compiler/Plan/Describe.h"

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

/// Zero for what does not grow with the tensor.
double getBytesPerElement(BufferOp buffer) {
  const double bytes = buffer.getStoredBits() / 8.0;
  if (buffer.getExtent() == Extent::Block)
    return bytes /
           static_cast<double>(buffer.getParentOp().getBlock().value_or(1));
  return buffer.getExtent() == Extent::Element ? bytes : 0;
}

template <typename Access> SetVector<BufferOp> findBuffers(PhaseOp phase) {
  SetVector<BufferOp> buffers;
  for (Access access : phase.getOps<Access>())
    buffers.insert(access.getBufferOp());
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
  default:
    return phase.getKind() == PhaseKind::Group ? "for each group"
                                               : "for each tensor";
  }
}

json::Value serialize(BufferOp buffer) {
  json::Object object{{"name", buffer.getName()},
                      {"role", stringifyRole(buffer.getRole())},
                      {"type", getTypeName(buffer)},
                      {"extent", stringifyExtent(buffer.getExtent())},
                      {"slots", buffer.getSlots()},
                      {"read", buffer.isRead()},
                      {"written", buffer.isWritten()}};
  for (Operation *user : buffer->getUsers())
    if (auto accumulate = dyn_cast<AccumulateOp>(user))
      object["combine"] = stringifyReduction(accumulate.getKind());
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
    else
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
    out << '\n';
    if (buffer.getRole() == Role::State)
      stateBytes += getBytesPerElement(buffer);
  }

  out << "\nphases\n";
  unsigned sweeps = 0;
  double read = 0;
  double written = 0;
  for (auto [index, phase] : llvm::enumerate(plan.getOps<PhaseOp>())) {
    sweeps += phase.getKind() == PhaseKind::Sweep ? 1 : 0;
    const auto operations = llvm::count_if(*phase.getBody(), [](Operation &op) {
      return !isa<LoadOp, StoreOp, arith::ConstantOp>(op);
    });
    out << llvm::formatv("  {0}. {1}: {2} operations {3}\n", index + 1,
                         stringifyPhaseKind(phase.getKind()), operations,
                         explainKind(phase));
    read += explainAccesses<LoadOp>(out, phase, "reads");
    written += explainAccesses<StoreOp>(out, phase, "writes");
    explainAccesses<AccumulateOp>(out, phase, "reduces into");
  }

  out << llvm::formatv("\nsweeps: {0}\n"
                       "bytes moved per parameter: {1:F2} ({2:F2} read, {3:F2} "
                       "written)\nstate bytes per parameter: {4:F2}\n",
                       sweeps, read + written, read, written, stateBytes);
  return text;
}

} // namespace fusestep
