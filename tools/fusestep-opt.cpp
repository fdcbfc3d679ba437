// Runs the compiler's passes one at a time, as mlir-opt does upstream's.

#include "compiler/Driver/Pipeline.h"
#include "compiler/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace {

/// The options are the settings of fusestep_compile, with spaces between.
LogicalResult buildPipeline(OpPassManager &passes, StringRef options,
                            function_ref<LogicalResult(const Twine &)> fail) {
  SmallVector<StringRef> settings;
  options.split(settings, ' ', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  if (llvm::Error error = fusestep::buildWholePipeline(passes, settings))
    return fail(llvm::toString(std::move(error)));
  return success();
}

} // namespace

int main(int argc, char **argv) {
  DialectRegistry dialects;
  dialects.insert<fusestep::optim::OptimDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, func::FuncDialect, LLVM::LLVMDialect,
                  math::MathDialect, scf::SCFDialect, vector::VectorDialect>();
  registerCanonicalizerPass();
  registerCSEPass();
  fusestep::optim::registerOptimPasses();
  fusestep::registerCompilerPasses();
  registerPassPipeline("optim-pipeline",
                       "Run every pass, as 'fusestep compile' does",
                       buildPipeline, [](auto) {});
  return asMainReturnCode(
      MlirOptMain(argc, argv, "fusestep's pass driver\n", dialects));
}
