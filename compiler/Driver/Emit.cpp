#include "compiler/Driver/Emit.h"

#include "compiler/Driver/Pipeline.h"
#include "compiler/Plan/Describe.h"
#include "compiler/Spec/Sources.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace fusestep {
namespace {

struct Request {
  StringRef target = "cpu";
  StringRef arch = "native";
  StringRef stage = "plan";
  Variant variant;

  Error set(StringRef setting) {
    const auto [key, value] = setting.split('=');
    if (key == "target")
      target = value;
    else if (key == "arch")
      arch = value;
    else if (key == "emit")
      stage = value;
    else
      return variant.set(setting);
    return Error::success();
  }
};

Expected<std::string> emitStage(Compilation &compilation, cpu::Machine &machine,
                                StringRef stage) {
  if (stage == "plan")
    return serializePlan(compilation.getPlan());
  if (stage == "explain")
    return explainPlan(compilation.getPlan());
  if (stage == "mlir")
    return compilation.print();
  if (stage == "vector") {
    if (Error error = compilation.lowerToVectors(machine.getIsa()))
      return error;
    return compilation.print();
  }
  if (stage == "llvm")
    return compilation.emit(machine, cpu::Output::LlvmIr);
  if (stage == "asm")
    return compilation.emit(machine, cpu::Output::Assembly);
  if (stage == "object")
    return compilation.emit(machine, cpu::Output::Object);
  return createStringError("cannot emit '" + stage +
                           "' for the CPU; expected plan, mlir, vector, llvm, "
                           "asm or object");
}

} // namespace

Expected<std::string> emit(const Spec &spec, ArrayRef<StringRef> settings) {
  Request request;
  for (const StringRef setting : settings)
    if (Error error = request.set(setting))
      return error;
  if (request.target != "cpu")
    return createStringError("the target '" + request.target +
                             "' is not supported; expected cpu");
  Expected<cpu::Machine> machine = cpu::Machine::create(request.arch);
  if (!machine)
    return machine.takeError();
  Expected<Compilation> compilation = Compilation::plan(spec, request.variant);
  if (!compilation)
    return compilation.takeError();
  return emitStage(*compilation, *machine, request.stage);
}

Expected<std::string> listRules() {
  std::string text;
  for (const StringRef name : getShippedRules()) {
    Expected<std::unique_ptr<Spec>> spec = Spec::load(name);
    if (!spec)
      return spec.takeError();
    text += formatv("{0,-12} {1}\n", name,
                    (*spec)->getRule().getTitle().value_or(""));
  }
  return text;
}

} // namespace fusestep
