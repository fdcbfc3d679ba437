// The rewrites that take a spec to a plan's arithmetic, in the order they run.

include "mlir/Pass/PassBase.td"

def SpecializePass : Pass<"optim-specialize", "::fusestep::optim::RuleOp"> {
  let summary = "Fix a rule's options and traits, and drop the state that they turn off";
  let description = [{
    Each becomes a constant. Options that are not named keep their defaults. A
    dropped state's update stays as an `optim.let` marked `optim.dropped`, since
    other tensors may need this one's share of a reduction in it.
  }];
  let options = [
    ListOption<"settings", "options", "std::string",
               "NAME=VALUE for each; NAME alone sets a switch">,
    Option<"axes", "axes", "unsigned", "2", "Number of the weight's axes">,
    Option<"param", "param", "std::string", [{"f32"}], "Type of the weights">,
    ListOption<"traits", "traits", "std::string",
               "NAME=VALUE for the other traits, which are 1 by default">,
  ];
}

def ApplyStoragePass : Pass<"optim-apply-storage", "::mlir::ModuleOp"> {
  let summary = "Turn each specialized rule into a plan over typed buffers";
  let description = [{
    Reading a state becomes loads followed by its format's `dequantize`, and
    updating it becomes `quantize` followed by stores. The rest of the rule
    sees unrounded values. To round codes stochastically, it decodes the nearest
    code and its two neighbours, so a format needs nothing of its own for that.
  }];
  let options = [
    Option<"param", "param", "std::string", [{"f32"}], "Type of the weights">,
    Option<"grad", "grad", "std::string", [{""}],
           "Type of the gradients; by default the weights'">,
    Option<"copy", "copy", "std::string", [{""}],
           "Type of a copy of the new weights, if one is wanted">,
    ListOption<"formats", "formats", "std::string",
               "FORMAT for all state, or STATE=FORMAT for one">,
    Option<"stochastic", "stochastic", "bool", "false",
           "Round narrow state stochastically">,
  ];
}

def ScaleGradientPass : Pass<"optim-scale-gradient", "::fusestep::optim::PlanOp"> {
  let summary = "Unscale and clip the gradient before the rule sees it";
  let description = [{
    It calls `transforms/gradient.mlir`. The limit of the norm and the loss scale
    are two more hyperparameters, and the norm is kept as the group's state
    "grad_norm".
  }];
  let options = [
    Option<"unscale", "unscale", "bool", "false", "Divide by a loss scale">,
    Option<"clip", "clip", "bool", "false", "Limit the global norm">,
  ];
}

def RefineWeightPass : Pass<"optim-refine-weight", "::fusestep::optim::PlanOp"> {
  let summary = "Keep small updates of a 16-bit weight from being rounded away";
  let description = [{
    It calls `transforms/master.mlir` and `transforms/rounding.mlir`. With a
    master, the weight that others see is the nearest, and only a split master's
    last bit is rounded stochastically. An f32 weight is left alone.
  }];
  let options = [
    Option<"master", "master", "std::string", [{""}], "f32 or split">,
    Option<"stochastic", "stochastic", "bool", "false", "Round stochastically">,
  ];
}

def ExpandPass : Pass<"optim-expand", "::mlir::ModuleOp"> {
  let summary = "Expand a plan's expressions into arith and math";
  let description = [{
    Calls are inlined and constants folded in f64. A real is computed in f64 if
    a whole tensor shares it, and in f32 otherwise. A window becomes an integer,
    stored as a plane of bytes for each eight bits and a plane of bits for each
    that is left. A reduction across tensors becomes a pool if options leave it
    on, and has the same epoch for any traits.
  }];
  let options = [
    Option<"wholeBytes", "whole-bytes", "bool", "false",
           "Give the bits that are left a plane of bytes, which no shard splits">,
  ];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::cf::ControlFlowDialect",
                           "::mlir::math::MathDialect"];
}

def SimplifyPass : Pass<"optim-simplify", "::fusestep::optim::PlanOp"> {
  let summary = "Move work from each element to each tensor, or into tables";
  let description = [{
    With `s` and `r` shared by a tensor, `x / s` becomes `x * (1 / s)` and
    `(x * s) * r` becomes `x * (s * r)`, the new factor being computed in f64.
    `r` merges likewise into a block's scale, and a division by that scale is a
    product too, except at the ends of f32's range. Small constant powers become
    products and roots. These change rounding.
    A constant added to a table's index rotates the table instead.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect"];
}

def FormCallsPass : Pass<"optim-form-calls", "::fusestep::optim::PlanOp"> {
  let summary = "Give a library as much as it can do, and copy as little as can be";
  let description = [{
    A product takes in the scaling, the addition and the rounding to bf16 that
    follow it, if the addend is in memory anyway. It is marked symmetric if it is
    a matrix times its own transpose, or a polynomial in one such. A buffer that
    nothing writes is read where it is, and a result that replaces its addend's
    buffer is written there. A call that only one choice of a `select` needs is
    guarded by its condition.
  }];
  let options = [
    Option<"strided", "strided", "bool", "false",
           "The weight and its gradient have gaps or overlap, so a library needs copies">,
  ];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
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
