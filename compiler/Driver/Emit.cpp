#include "compiler/Driver/Emit.h"

#include "compiler/Driver/Pipeline.h"
#include "compiler/Plan/Describe.h"
#include "compiler/Spec/Sources.h"
#include "compiler/Target/CUDA/Nvrtc.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace fusestep {
namespace {

Expected<std::string> emitForCpu(Compilation &compilation,
                                 cpu::Machine &machine, StringRef stage) {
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
                           "asm, object or bundle");
}

Expected<std::string> emitForGpu(const Compilation &compilation, StringRef arch,
                                 StringRef stage) {
  Expected<std::string> source = compilation.emitCuda();
  if (!source || stage == "cuda")
    return source;
  if (stage == "ptx")
    return cuda::runNvrtc(*source, arch, FUSESTEP_NVRTC_PTX);
  if (stage == "cubin")
    return cuda::runNvrtc(*source, arch, FUSESTEP_NVRTC_CUBIN);
  if (stage == "resources")
    return cuda::runNvrtc(*source, arch, FUSESTEP_NVRTC_REPORT);
  return createStringError(
      "cannot emit '" + stage +
      "' for CUDA; expected plan, mlir, cuda, ptx, cubin, resources or bundle");
}

} // namespace

Expected<std::string> emit(const Spec &spec, ArrayRef<StringRef> settings) {
  StringRef stage = "plan";
  SmallVector<StringRef> others;
  for (StringRef setting : settings) {
    if (setting.consume_front("emit="))
      stage = setting;
    else
      others.push_back(setting);
  }
  Expected<Variant> variant = Variant::parse(others);
  if (!variant)
    return variant.takeError();
  std::optional<cpu::Machine> machine;
  if (Error error = variant->forGpu
                        ? cuda::checkArch(variant->arch)
                        : cpu::Machine::create(variant->arch).moveInto(machine))
    return error;
  Expected<Compilation> compilation = Compilation::plan(spec, *variant);
  if (!compilation)
    return compilation.takeError();

  if (stage == "plan")
    return serializePlan(compilation->getPlan());
  if (stage == "explain")
    return explainPlan(compilation->getPlan());
  if (stage == "mlir")
    return compilation->print();
  return machine ? emitForCpu(*compilation, *machine, stage)
                 : emitForGpu(*compilation, variant->arch, stage);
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
