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
  const double bytes = buffer.getStoredBytes();
  if (buffer.getExtent() == Extent::Block)
    return bytes /
           static_cast<double>(buffer.getParentOp().getBlock().value_or(1));
  return buffer.getExtent() == Extent::Element ? bytes : 0;
}

/// Prints the buffers that `Access` touches, and returns the bytes it moves.
template <typename Access>
double explainAccesses(raw_ostream &out, PhaseOp phase, StringRef verb) {
  SetVector<BufferOp> buffers;
  for (Access access : phase.getOps<Access>())
    buffers.insert(access.getBufferOp());
  double bytes = 0;
  llvm::ListSeparator comma;
  out << "       " << verb << ' ';
  for (BufferOp buffer : buffers) {
    out << comma << buffer.getName();
    bytes += getBytesPerElement(buffer);
  }
  out << (buffers.empty() ? "nothing\n" : "\n");
  return bytes;
}

} // namespace

std::string serializePlan(PlanOp plan) {
  json::Array buffers;
  for (BufferOp buffer : plan.getOps<BufferOp>())
    buffers.push_back(
        json::Object{{"name", buffer.getName()},
                     {"role", stringifyRole(buffer.getRole())},
                     {"type", getTypeName(buffer)},
                     {"extent", stringifyExtent(buffer.getExtent())},
                     {"slots", buffer.getSlots()},
                     {"read", buffer.isRead()},
                     {"written", buffer.isWritten()}});

  json::Array phases;
  for (PhaseOp phase : plan.getOps<PhaseOp>()) {
    json::Array requirements;
    for (cf::AssertOp requirement : phase.getOps<cf::AssertOp>())
      requirements.push_back(requirement.getMsg());
    phases.push_back(json::Object{{"kind", stringifyPhaseKind(phase.getKind())},
                                  {"kernel", phase.getKernelName()},
                                  {"requirements", std::move(requirements)}});
  }
  return llvm::formatv("{0:2}\n", json::Value(json::Object{
                                      {"format", int{FUSESTEP_PLAN_FORMAT}},
                                      {"rule", plan.getSymName()},
                                      {"block", plan.getBlock().value_or(0)},
                                      {"buffers", std::move(buffers)},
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
    const bool isSweep = phase.getKind() == PhaseKind::Sweep;
    sweeps += isSweep ? 1 : 0;
    const auto operations = llvm::count_if(*phase.getBody(), [](Operation &op) {
      return !isa<LoadOp, StoreOp, arith::ConstantOp>(op);
    });
    out << llvm::formatv("  {0}. {1}: {2} operations {3}\n", index + 1,
                         stringifyPhaseKind(phase.getKind()), operations,
                         isSweep ? "in one pass over memory"
                                 : "for each tensor");
    read += explainAccesses<LoadOp>(out, phase, "reads");
    written += explainAccesses<StoreOp>(out, phase, "writes");
  }

  out << llvm::formatv("\nsweeps: {0}\n"
                       "bytes moved per parameter: {1:F2} ({2:F2} read, {3:F2} "
                       "written)\nstate bytes per parameter: {4:F2}\n",
                       sweeps, read + written, read, written, stateBytes);
  return text;
}

} // namespace fusestep
