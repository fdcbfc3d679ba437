// The compiler's passes, which stand on either side of the dialect's.

include "mlir/Pass/PassBase.td"

def ResolveImportsPass : Pass<"optim-resolve-imports", "::mlir::ModuleOp"> {
  let summary = "Replace each import with the functions and formats it names";
}

def ShardPass : Pass<"optim-shard", "::fusestep::optim::PlanOp"> {
  let summary = "Exchange the result of each reduction that crosses a sharded axis";
  let description = [{
    A plan with library calls or matrices of other shapes is run on whole
    matrices, which the runtime gathers. Only its axis of matrices is sharded.
  }];
  let options = [
    ListOption<"axes", "axes", "std::string", "matrices, rows or columns">,
    Option<"sliced", "sliced", "bool", "false", "Mark the plan as sliced">,
  ];
}

def SchedulePass : Pass<"optim-schedule", "::fusestep::optim::PlanOp"> {
  let summary = "Cut an expanded plan into phases, by extent";
  let description = [{
    What follows from hyperparameters, the step and the shape goes into a first
    scalar phase; it stays even if empty, since a GPU counts steps there. A value
    that needs a reduction over elements, other than over a block, goes into a
    later sweep. That recomputes element values, and only coarser ones are handed
    on in buffers. All stores to elements are in the last sweep, and all to the
    group's state in a phase of their own at the end.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def LowerToCpuPass : Pass<"optim-lower-to-cpu", "::mlir::ModuleOp"> {
  let summary = "Turn each phase into a function of explicit vector code";
  let options = [
    Option<"isa", "isa", "std::string", [{"avx2"}],
           "avx512, vbmi, znver4, avx2, neon or generic">,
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
