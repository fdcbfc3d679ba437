#include "compiler/Driver/Pipeline.h"

#include "compiler/Spec/Diagnostics.h"
#include "compiler/Target/CUDA/EmitCuda.h"
#include "support/Suggest.h"

#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace fusestep {
namespace {

/// Comes before the passes, since an option may drop a state that is named.
llvm::Error checkStateNames(optim::RuleOp rule, const Variant &variant) {
  for (const StringRef choice : variant.storage.formats) {
    const auto [name, format] = choice.split('=');
    const auto isNamed = [&](optim::StateOp state) {
      return state.getName() == name;
    };
    if (!format.empty() &&
        llvm::none_of(rule.getOps<optim::StateOp>(), isNamed))
      return llvm::createStringError(
          rule.getSymName() + " has no state '" + name + "'" +
          suggest(name, rule.getOps<optim::StateOp>(),
                  &optim::StateOp::getName));
  }
  return llvm::Error::success();
}

void addVectorPasses(OpPassManager &passes, const cpu::Isa &isa) {
  passes.addPass(createLowerToCpuPass({isa.name.str()}));
  passes.addPass(createCSEPass());
}

} // namespace

llvm::Expected<Variant> Variant::parse(ArrayRef<StringRef> settings) {
  Variant variant;
  for (const StringRef setting : settings)
    if (llvm::Error error = variant.set(setting))
      return error;
  if (variant.arch.empty())
    variant.arch = variant.forGpu ? "sm_80" : "native";
  return variant;
}

llvm::Error Variant::set(StringRef setting) {
  const auto [key, value] = setting.split('=');
  if (key == "target") {
    if (value != "cpu" && value != "cuda")
      return llvm::createStringError(
          "the target '" + value + "' is not supported; expected cpu or cuda");
    forGpu = value == "cuda";
  } else if (key == "arch") {
    arch = value;
  } else if (key == "dtype") {
    options.param = storage.param = value;
  } else if (key == "grad-dtype") {
    storage.grad = value;
  } else if (key == "copy-dtype") {
    storage.copy = value;
  } else if (key == "state-format") {
    for (const StringRef choice : llvm::split(value, ','))
      storage.formats.emplace_back(choice);
  } else if (key == "option") {
    options.settings.emplace_back(value);
  } else if (key == "axes") {
    if (value.getAsInteger(10, options.axes))
      return llvm::createStringError("expected a number of axes, found '" +
                                     value + "'");
  } else if (key == "trait") {
    options.traits.emplace_back(value);
  } else if (setting == "strided") {
    calls.strided = true;
  } else if (key == "sharded") {
    for (const StringRef axis : llvm::split(value, ','))
      shards.axes.emplace_back(axis);
  } else if (setting == "sliced") {
    shards.sliced = true;
  } else if (setting == "whole-bytes") {
    expansion.wholeBytes = true;
  } else if (key == "rounding") {
    if (value != "nearest" && value != "stochastic")
      return llvm::createStringError(
          "expected the rounding nearest or stochastic, found '" + value + "'");
    weight.stochastic = storage.stochastic = value == "stochastic";
  } else if (key == "master-weights") {
    weight.master = value;
  } else if (setting == "clip") {
    gradient.clip = true;
  } else if (setting == "unscale") {
    gradient.unscale = true;
  } else {
    return llvm::createStringError("unknown setting '" + key + "'");
  }
  return llvm::Error::success();
}

void buildPlanPipeline(OpPassManager &passes, const Variant &variant) {
  passes.addNestedPass<optim::RuleOp>(
      optim::createSpecializePass(variant.options));
  passes.addPass(optim::createApplyStoragePass(variant.storage));
  passes.addNestedPass<optim::PlanOp>(
      optim::createScaleGradientPass(variant.gradient));
  passes.addNestedPass<optim::PlanOp>(
      optim::createRefineWeightPass(variant.weight));
  passes.addPass(optim::createExpandPass(variant.expansion));

  OpPassManager &plan = passes.nest<optim::PlanOp>();
  plan.addPass(createCanonicalizerPass());
  plan.addPass(createCSEPass());
  plan.addPass(optim::createSimplifyPass());
  plan.addPass(optim::createFormCallsPass(variant.calls));
  plan.addPass(optim::createFuseMultiplyAddPass());
  plan.addPass(createCSEPass());
  plan.addPass(createShardPass(variant.shards));
  plan.addPass(createSchedulePass());
}

llvm::Error buildWholePipeline(OpPassManager &passes,
                               ArrayRef<StringRef> settings) {
  llvm::Expected<Variant> variant = Variant::parse(settings);
  if (!variant)
    return variant.takeError();
  buildImportPipeline(passes);
  buildPlanPipeline(passes, *variant);
  if (variant->forGpu)
    return llvm::Error::success();
  llvm::Expected<cpu::Machine> machine = cpu::Machine::create(variant->arch);
  if (!machine)
    return machine.takeError();
  addVectorPasses(passes, machine->getIsa());
  passes.addPass(createLowerToLlvmPass());
  return llvm::Error::success();
}

llvm::Expected<Compilation> Compilation::plan(const Spec &spec,
                                              const Variant &variant) {
  if (llvm::Error error = checkStateNames(spec.getRule(), variant))
    return error;
  Compilation compilation(spec.getModule().clone());
  if (llvm::Error error = compilation.run(
          [&](OpPassManager &passes) { buildPlanPipeline(passes, variant); }))
    return error;
  return compilation;
}

optim::PlanOp Compilation::getPlan() const {
  return *module.get().getOps<optim::PlanOp>().begin();
}

std::string Compilation::print() const {
  std::string text;
  llvm::raw_string_ostream(text) << module.get() << '\n';
  return text;
}

llvm::Expected<std::string> Compilation::emitCuda() const {
  DiagnosticLog log(*module.get().getContext());
  FailureOr<std::string> source = cuda::emitCuda(getPlan());
  if (failed(source))
    return log.takeError();
  return std::move(*source);
}

llvm::Error Compilation::lowerToVectors(const cpu::Isa &isa) {
  return run([&](OpPassManager &passes) { addVectorPasses(passes, isa); });
}

llvm::Expected<std::string> Compilation::emit(cpu::Machine &machine,
                                              cpu::Output output) {
  if (llvm::Error error = lowerToVectors(machine.getIsa()))
    return error;
  if (llvm::Error error = run([](OpPassManager &passes) {
        passes.addPass(createLowerToLlvmPass());
      }))
    return error;
  return machine.emit(*module, output);
}

llvm::Error Compilation::run(function_ref<void(OpPassManager &)> build) {
  DiagnosticLog log(*module->getContext());
  PassManager passes(module->getContext());
  build(passes);
  return failed(passes.run(*module)) ? log.takeError() : llvm::Error::success();
}

} // namespace fusestep
