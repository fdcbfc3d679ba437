#include "compiler/Driver/Emit.h"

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

Expected<std::string> runNvrtc(const Compilation &compilation, StringRef arch,
                               fusestep_nvrtc_output output) {
  Expected<std::string> source = compilation.emitCuda();
  return source ? cuda::runNvrtc(*source, arch, output) : std::move(source);
}

Expected<std::string> emitForGpu(const Compilation &compilation, StringRef arch,
                                 StringRef stage) {
  if (stage == "cuda")
    return compilation.emitCuda();
  if (stage == "ptx")
    return runNvrtc(compilation, arch, FUSESTEP_NVRTC_PTX);
  if (stage == "cubin")
    return runNvrtc(compilation, arch, FUSESTEP_NVRTC_CUBIN);
  if (stage == "resources")
    return runNvrtc(compilation, arch, FUSESTEP_NVRTC_REPORT);
  return createStringError(
      "cannot emit '" + stage +
      "' for CUDA; expected plan, mlir, cuda, ptx, cubin, resources or bundle");
}

} // namespace

Expected<Target> Target::create(bool forGpu, StringRef arch) {
  Target target;
  target.arch = arch;
  if (Error error = forGpu
                        ? cuda::checkArch(arch)
                        : cpu::Machine::create(arch).moveInto(target.machine))
    return error;
  return target;
}

Expected<std::string> Target::getIdentity() const {
  if (machine)
    return machine->getIdentity();
  Expected<std::string> nvrtc =
      cuda::runNvrtc("", arch, FUSESTEP_NVRTC_IDENTITY);
  return nvrtc ? *nvrtc + arch : std::move(nvrtc);
}

Expected<std::string> Target::emit(Compilation &compilation, StringRef stage) {
  if (stage == "plan")
    return serializePlan(compilation.getPlan());
  if (stage == "explain")
    return explainPlan(compilation.getPlan());
  if (stage == "mlir")
    return compilation.print();
  return machine ? emitForCpu(compilation, *machine, stage)
                 : emitForGpu(compilation, arch, stage);
}

Expected<std::string> Target::emitLoadable(Compilation &compilation) {
  return machine ? compilation.emit(*machine, cpu::Output::Object)
                 : runNvrtc(compilation, arch, FUSESTEP_NVRTC_LOADABLE);
}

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
  Expected<Target> target = Target::create(variant->forGpu, variant->arch);
  if (!target)
    return target.takeError();
  Expected<Compilation> compilation = Compilation::plan(spec, *variant);
  if (!compilation)
    return compilation.takeError();
  return target->emit(*compilation, stage);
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
