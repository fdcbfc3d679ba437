// The rewrites that take a spec to a plan's arithmetic, in the order they run.

include "mlir/Pass/PassBase.td"

def SpecializePass : Pass<"optim-specialize", "::fusestep::optim::RuleOp"> {
  let summary = "Fix a rule's options, and drop the state that they turn off";
  let description = [{
    Each option becomes a constant. Options that are not named keep their
    defaults.
  }];
  let options = [
    ListOption<"enable", "enable", "std::string", "Options to set to true">,
    ListOption<"disable", "disable", "std::string", "Options to set to false">,
  ];
}

def ApplyStoragePass : Pass<"optim-apply-storage", "::mlir::ModuleOp"> {
  let summary = "Turn each specialized rule into a plan over typed buffers";
  let description = [{
    Reading a state becomes loads followed by its format's `dequantize`, and
    updating it becomes `quantize` followed by stores. The rest of the rule
    sees unrounded values.
  }];
  let options = [
    Option<"param", "param", "std::string", [{"f32"}], "Type of the weights">,
    Option<"grad", "grad", "std::string", [{""}],
           "Type of the gradients; by default the weights'">,
    Option<"copy", "copy", "std::string", [{""}],
           "Type of a copy of the new weights, if one is wanted">,
    ListOption<"formats", "formats", "std::string",
               "FORMAT for all state, or STATE=FORMAT for one">,
  ];
}

def ExpandPass : Pass<"optim-expand", "::mlir::ModuleOp"> {
  let summary = "Expand a plan's expressions into arith and math";
  let description = [{
    Calls are inlined and constants folded in f64. A real is computed in f64 if
    a whole tensor shares it, and in f32 otherwise.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::cf::ControlFlowDialect",
                           "::mlir::math::MathDialect"];
}

def SimplifyPass : Pass<"optim-simplify", "::fusestep::optim::PlanOp"> {
  let summary = "Move work from each element to each tensor, or into tables";
  let description = [{
    With `s` and `r` shared by a tensor, `x / s` becomes `x * (1 / s)` and
    `(x * s) * r` becomes `x * (s * r)`, the new factor being computed in f64.
    `r` merges likewise into a block's scale. Small constant powers become products and roots. These change rounding.
    A constant added to a table's index rotates the table instead.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect"];
}

def FuseMultiplyAddPass
    : Pass<"optim-fuse-multiply-add", "::fusestep::optim::PlanOp"> {
  let summary = "Fuse an f32 product into the one sum that uses it";
  let description = [{
    Deciding this here, and forbidding it in the back ends, gives every target
    the same roundings. Of two products, the left one is fused.
  }];
  let dependentDialects = ["::mlir::math::MathDialect"];
}
