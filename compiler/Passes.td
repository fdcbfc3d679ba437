// The compiler's passes, which stand on either side of the dialect's.

include "mlir/Pass/PassBase.td"

def ResolveImportsPass : Pass<"optim-resolve-imports", "::mlir::ModuleOp"> {
  let summary = "Replace each import with the functions and formats it names";
}

def SchedulePass : Pass<"optim-schedule", "::fusestep::optim::PlanOp"> {
  let summary = "Cut an expanded plan into phases, by extent";
  let description = [{
    What a whole tensor shares goes into a scalar phase, which hands its results
    on in the buffer "scalars"; it stays even if empty, since a GPU counts steps
    there. All else, reductions over blocks included, is
    one sweep.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def LowerToCpuPass : Pass<"optim-lower-to-cpu", "::mlir::ModuleOp"> {
  let summary = "Turn each phase into a function of explicit vector code";
  let options = [
    Option<"isa", "isa", "std::string", [{"avx2"}],
           "avx512, avx2, neon or generic">,
  ];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
                           "::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::vector::VectorDialect"];
}

def LowerToLlvmPass : Pass<"optim-lower-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Convert CPU kernels to the LLVM dialect";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
                           "::mlir::cf::ControlFlowDialect",
                           "::mlir::vector::VectorDialect"];
}
