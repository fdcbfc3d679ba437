// Runs the compiler's passes one at a time, as mlir-opt does upstream's.

#include "compiler/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry dialects;
  dialects.insert<fusestep::optim::OptimDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, func::FuncDialect, LLVM::LLVMDialect,
                  math::MathDialect, scf::SCFDialect, vector::VectorDialect>();
  registerCanonicalizerPass();
  registerCSEPass();
  fusestep::optim::registerOptimPasses();
  fusestep::registerCompilerPasses();
  return asMainReturnCode(
      MlirOptMain(argc, argv, "fusestep's pass driver\n", dialects));
}
