// The operations that a plan's matrix work goes through.

#ifndef FUSESTEP_MATRIX_OPS_TD
#define FUSESTEP_MATRIX_OPS_TD

include "PlanOps.td"

def Optim_NarrowOp : Optim_Op<"narrow", [Pure]> {
  let summary = "Rounds to bf16 (made by the compiler)";
  let arguments = (ins F32:$input);
  let results = (outs F32:$value);
  let assemblyFormat = "$input attr-dict";
}

def Optim_StageOp : Optim_Op<"stage", [Pure]> {
  let summary = "Puts a value in memory, for a library (made by the compiler)";
  let description = [{
    The value fills matrices of the given `shape`, by default the weight's. They
    are of bf16 if `narrow`, and otherwise of f32.
  }];
  let arguments = (ins F32:$input, OptionalAttr<Optim_SpaceAttr>:$shape,
                       UnitAttr:$narrow);
  let results = (outs F32:$value);
  let assemblyFormat =
    "(`narrow` $narrow^)? $input (`shape` `` custom<Space>($shape)^)? attr-dict";
}

defvar Optim_CallFlags = (ins Optim_Routine:$routine,
  UnitAttr:$left_transposed, UnitAttr:$right_transposed,
  UnitAttr:$result_transposed, UnitAttr:$symmetric);

def Optim_MatrixOp : Optim_Op<"matrix", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "A library's work on whole matrices (made by the compiler)";
  let description = [{
    A `product` is `alpha * left * right + beta * addend`, summed in f32.
    `leading` gives the leading left singular vectors of `left`, or `addend` if
    `left` is not finite. Each matrix is a staged value, another one's result, or
    a buffer. Where the guard, `if`, is zero, `leading` gives `addend` and a
    `product` anything. `into` has the result overwrite the addend's buffer.
    Scheduling turns this into `optim.call`.
  }];
  let arguments = !con(Optim_CallFlags, (ins
    AnyType:$left, Optional<AnyType>:$right, Optional<AnyType>:$addend,
    Optional<F32>:$alpha, Optional<F32>:$beta, Optional<F32>:$guard,
    OptionalAttr<Optim_SpaceAttr>:$shape, UnitAttr:$narrow, UnitAttr:$into));
  let results = (outs F32:$value);
  let assemblyFormat = [{
    $routine $left `:` type($left) (`by` $right^ `:` type($right))?
    (`times` $alpha^)? (`plus` $addend^ `:` type($addend))? (`scaled` $beta^)?
    (`if` $guard^)? (`shape` `` custom<Space>($shape)^)? attr-dict
  }];
  let hasVerifier = 1;
}

def Optim_CallOp : Optim_Op<"call",
    [AttrSizedOperandSegments, HasParent<"PhaseOp">]> {
  let summary = "A call of a library, on buffers (made by the compiler)";
  let description = [{
    It is alone in its phase, and means what `optim.matrix` does. `alpha`, `beta`
    and `guard` are slots of the buffer `with`.
  }];
  let arguments = !con(Optim_CallFlags, (ins
    Optim_BufferType:$left, Optional<Optim_BufferType>:$right,
    Optional<Optim_BufferType>:$addend, Optim_BufferType:$target,
    Optional<Optim_BufferType>:$scalars, OptionalAttr<I64Attr>:$alpha,
    OptionalAttr<I64Attr>:$beta, OptionalAttr<I64Attr>:$guard));
  let assemblyFormat = [{
    $routine $left (`by` $right^)? (`plus` $addend^)? `into` $target
    (`with` $scalars^)? attr-dict
  }];
  let hasVerifier = 1;
}

#endif // FUSESTEP_MATRIX_OPS_TD
