// The way from a spec to machine code.

#ifndef FUSESTEP_COMPILER_DRIVER_PIPELINE_H
#define FUSESTEP_COMPILER_DRIVER_PIPELINE_H

#include "compiler/Passes.h"
#include "compiler/Spec/Spec.h"
#include "compiler/Target/CPU/Machine.h"
#include "dialect/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace fusestep {

/// All that is fixed when a rule is compiled.
struct Variant {
  /// Reads `key=value` strings; see fusestep_compile for the keys.
  static llvm::Expected<Variant>
  parse(llvm::ArrayRef<llvm::StringRef> settings);

  bool forGpu = false;
  std::string arch;
  optim::SpecializePassOptions options;
  optim::ApplyStoragePassOptions storage;
  optim::ScaleGradientPassOptions gradient;
  optim::RefineWeightPassOptions weight;
  optim::ExpandPassOptions expansion;
  optim::FormCallsPassOptions calls;
  ShardPassOptions shards;

private:
  llvm::Error set(llvm::StringRef setting);
};

/// Adds the passes from a spec with its imports resolved to a scheduled plan.
void buildPlanPipeline(mlir::OpPassManager &passes, const Variant &variant);

/// Adds every pass from a spec as it was parsed: to the LLVM dialect for the
/// CPU, and to a scheduled plan for a GPU.
llvm::Error buildWholePipeline(mlir::OpPassManager &passes,
                               llvm::ArrayRef<llvm::StringRef> settings);

/// One variant of a rule on its way down. The spec must outlive it.
class Compilation {
public:
  /// Compiles as far as the scheduled plan.
  static llvm::Expected<Compilation> plan(const Spec &spec,
                                          const Variant &variant);

  [[nodiscard]] Compilation clone() const {
    return Compilation(module.get().clone());
  }

  /// Valid until the plan is lowered.
  [[nodiscard]] optim::PlanOp getPlan() const;
  /// The IR as it now stands.
  [[nodiscard]] std::string print() const;

  llvm::Expected<std::string> emitCuda() const;

  llvm::Error lowerToVectors(const cpu::Isa &isa);
  /// Takes the plan the rest of the way.
  llvm::Expected<std::string> emit(cpu::Machine &machine, cpu::Output output);

private:
  explicit Compilation(mlir::ModuleOp module) : module(module) {}

  llvm::Error run(llvm::function_ref<void(mlir::OpPassManager &)> build);

  mlir::OwningOpRef<mlir::ModuleOp> module;
};

} // namespace fusestep

#endif // FUSESTEP_COMPILER_DRIVER_PIPELINE_H
