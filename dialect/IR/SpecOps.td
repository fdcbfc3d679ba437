// The operations that specs are written in.

#ifndef FUSESTEP_SPEC_OPS_TD
#define FUSESTEP_SPEC_OPS_TD

include "OptimBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Optim_ExprOpInterface : OpInterface<"ExprOpInterface"> {
  let cppNamespace = "::fusestep::optim";
  let description = "An operation that holds expressions over its inputs.";
  let methods = [
    InterfaceMethod<"", "::mlir::OperandRange", "getInputs">,
    InterfaceMethod<"", "::mlir::ArrayAttr", "getExprs">,
  ];
  let verify = [{ return ::fusestep::optim::detail::verifyInputs($_op); }];
}

class Optim_ExprOp<string mnemonic, list<Trait> traits = []>
    : Optim_Op<mnemonic, [Optim_ExprOpInterface] # traits> {
  dag exprArguments =
    (ins Variadic<Optim_ValueType>:$inputs, Optim_ExprArrayAttr:$exprs);
}

class Optim_DefinitionOp<string mnemonic, list<Trait> traits = []>
    : Optim_Op<mnemonic, [HasParent<"::mlir::ModuleOp">, IsolatedFromAbove,
                          Symbol] # traits> {
  let hasVerifier = 1;
}

class Optim_DeclarationOp<string mnemonic, list<Trait> traits = []>
    : Optim_Op<mnemonic, [HasParent<"RuleOp">,
        DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>] #
        traits> {
  let hasVerifier = 1;
}

def Optim_ImportOp : Optim_Op<"import", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Makes another file's functions and formats available";
  let description = [{
    The path is looked up beside the importing file, and then in the shipped
    library. A file is read once, however often it is imported. Its rule, if it
    has one, is left behind.

    ```mlir
    optim.import "common/moments.mlir"
    ```
  }];
  let arguments = (ins StrAttr:$path);
  let assemblyFormat = "$path attr-dict";
}

def Optim_RuleOp : Optim_DefinitionOp<"rule",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "One step of an optimizer, for one parameter";
  let description = [{
    The arguments are the weight, its gradient and, if wanted, the number of
    steps in which this parameter has had a gradient, counting this one. An
    optional string describes the rule in a line. The body ends with
    `optim.update`.

    ```mlir
    optim.rule @descent(%p: param, %g: grad, %t: step) "Decaying descent" {
      %lr = optim.hyper "lr" = 0.1 in [0, inf)
      optim.update %p = %p - %lr / sqrt(%t) * %g
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<StrAttr>:$title);
  let regions = (region SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    ::mlir::Value getParam() { return getBody().getArgument(0); }
    ::mlir::Value getGrad() { return getBody().getArgument(1); }
    /// Null if the rule does not take the step.
    ::mlir::Value getStep() {
      return getBody().getNumArguments() > 2 ? getBody().getArgument(2)
                                             : ::mlir::Value();
    }
  }];
}

def Optim_HyperOp : Optim_DeclarationOp<"hyper"> {
  let summary = "A number that the user may change between steps";
  let description = [{
    A hyperparameter has a default and a range, and one value for each group.
    Changing it compiles nothing. A tuple has one result for each member, and
    the range holds for each. A default of `none` makes it optional: test it
    with `given` before using it.

    ```mlir
    optim.rule @warm(%p: param, %g: grad, %t: step) {
      %low, %high = optim.hyper "rates" = (0.01, 0.1) in [0, inf)
      %n = optim.hyper "warmup" = none in (0, inf)
      optim.update %p = %p - select(given(%n) and %t < %n, %low, %high) * %g
    }
    ```
  }];
  let arguments = (ins StrAttr:$name, DenseF64ArrayAttr:$defaults,
                       F64Attr:$low, UnitAttr:$low_open,
                       F64Attr:$high, UnitAttr:$high_open);
  let results = (outs Variadic<Optim_ValueType>:$values);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    /// The range in interval notation.
    std::string getRangeText();
  }];
}

def Optim_OptionOp : Optim_DeclarationOp<"option"> {
  let summary = "A setting that is fixed when a kernel is compiled";
  let description = [{
    An option is a whole number, or a switch: `true` or `false`, which count as
    1 and 0. Each setting gets a kernel of its own, so the branch not taken
    costs nothing.

    ```mlir
    optim.rule @climb(%p: param, %g: grad) {
      %up = optim.option "maximize" = false
      optim.update %p = %p + select(%up, 0.1, -0.1) * %g
    }
    ```
  }];
  let arguments = (ins StrAttr:$name,
                       AnyAttrOf<[BoolAttr, I64Attr]>:$default_value);
  let results = (outs Optim_ValueType:$value);
  let assemblyFormat = "$name `=` custom<Setting>($default_value) attr-dict";
  let extraClassDeclaration = [{
    bool isSwitch() { return ::llvm::isa<::mlir::BoolAttr>(getDefaultValue()); }
    int64_t getDefaultNumber();
  }];
}

def Optim_TraitOp : Optim_DeclarationOp<"trait"> {
  let summary = "A fact about the weight that is fixed when a kernel is compiled";
  let description = [{
    `"axes"` is the number of the weight's axes, and `"epsilon"` the distance
    from 1 to the next number of its type. `"aspect"` is 1 if its matrices have
    more rows than columns, -1 if fewer, and otherwise 0. `"exceeds NAME"` holds
    if they have more of both than the option NAME. A trait can decide which
    state exists, as an option can, but it has the extent `tensor`.

    ```mlir
    optim.rule @decay_matrices(%p: param, %g: grad) {
      %axes = optim.trait "axes"
      optim.update %p = select(%axes >= 2, 0.999 * %p, %p) - 0.1 * %g
    }
    ```
  }];
  let arguments = (ins StrAttr:$trait);
  let results = (outs Optim_ValueType:$value);
  let assemblyFormat = "$trait attr-dict";
}

def Optim_StateOp : Optim_DeclarationOp<"state", [AttrSizedOperandSegments]> {
  let summary = "A value that lasts from one step to the next";
  let description = [{
    The result is the value before this step, zero at first. State for a `group`
    or `tensor` is f64, and for a `matrix`, `row` or `column` f32. The user
    chooses how state for each `element` is stored. `nonnegative` lets a format
    spend no bit on the sign, and `precise` keeps f32 whatever the format;
    `precise(%c)` does so only where the condition holds.

    `window %n` makes it the last `n` truths of each element, for `n` from 1 to
    64, in exactly `n` bits. Only `push`, `flips`, `ones` and `select` take one.

    `shape(%r, %c)` gives it `r` by `c` elements for each of the weight's
    matrices, where 0 stands for the weight's own length.

    With `if`, the state exists only where the condition holds; otherwise it
    reads as zero and its update is dropped. A condition, a shape and a length
    may depend on options and, unless the state is a group's, on traits.

    ```mlir
    optim.rule @adagrad(%p: param, %g: grad) {
      %s = optim.state "sum" : element, nonnegative
      %s1 = optim.let %s + %g * %g
      optim.update %s = %s1, %p = %p - 0.01 * %g / (sqrt(%s1) + 1e-10)
    }
    ```
  }];
  let arguments = (ins StrAttr:$name, Optim_Extent:$extent,
                       UnitAttr:$nonnegative, UnitAttr:$precise,
                       Optional<Optim_ValueType>:$precise_if,
                       Optional<Optim_ValueType>:$window,
                       Variadic<Optim_ValueType>:$shape,
                       Optional<Optim_ValueType>:$condition);
  let results = (outs Optim_ValueType:$value);
  let assemblyFormat = [{
    $name `:` $extent ``
    custom<StateFlags>($nonnegative, $precise, $precise_if, $window, $shape)
    (`if` $condition^)? attr-dict
  }];
  let extraClassDeclaration = [{
    bool takesFormat() {
      return getExtent() == Extent::Element && !getPrecise() && !getWindow();
    }
  }];
}

def Optim_LetOp : Optim_ExprOp<"let", [Pure]> {
  let summary = "Names the value of an expression";
  let description = [{
    From loosest to tightest, the operators are `or`; `and`; `not`; `<` `<=`
    `>` `>=` `==`; `+` `-`; `*` `/`; and unary `-`. Put spaces round a binary
    `-`, since MLIR allows that character in a name. A truth counts as 1 or 0,
    and any number but zero is true.

    | Function | Value |
    | --- | --- |
    | `select(c, a, b)` | `a` if `c`, else `b`; the other may be NaN |
    | `min(a, b)`, `max(a, b)` | `a`, unless `b` is less (greater); so NaN only if `a` is |
    | `clamp(x, low, high)` | `min(max(x, low), high)` |
    | `abs`, `sqrt`, `exp`, `log`, `tanh`, `asin`, `floor`, `pow(x, y)`, `copysign(x, s)` | As in C, with the limits that [Numerics](numerics.md) lists |
    | `round(x)` | The nearest whole number, ties to even |
    | `sign(x)` | -1, 0 or 1 |
    | `finite(x)` | Whether `x` is neither infinite nor NaN |
    | `given(h)` | Whether the optional hyperparameter `h` is set |
    | `int(x)` | `x` rounded toward zero, as a 32-bit integer; unspecified if it does not fit |
    | `bits(x)` | The bits of `x` in f32, as a signed integer |
    | `ldexp(x, n)` | `x` times 2 to the integer `n`; unspecified unless `x` and the result are normal numbers |
    | `exponent(x)` | The binary exponent of `x` in f32, as an integer; -127 for zero and subnormals |
    | `lookup(i, a, b, ...)` | Constant number `i` of a list whose length is a power of two up to 256; `i` wraps round |
    | `tabulate(n, @f(i, ...))` | `lookup(i, @f(0, ...), ..., @f(n - 1, ...))`, with the entries computed in f64 by the compiler |
    | `frombits(i)` | The f32 whose bits are the integer `i` |
    | `bitand(i, j)`, `shr(i, n)` | Of integers: the common bits; `i` shifted right by `n`, from 0 to 31, keeping its sign |
    | `random(k)` | For each element, an integer from 0 to 2^24 - 1. It depends on the seed, the parameter, the step, the element's index and the constant `k`, a whole number from 0 to 2^31 - 1 |
    | `size(e)` | The number of elements in a `tensor`, `matrix`, `row` or `column` |
    | `sum(x over e)`, `mean(x over e)`, `max(x over e)`, `min(x over e)` | One value for each extent `e`. Each unit of the extent of `x` counts once; `max` and `min` pass over NaN |
    | `quantile(x, w, q over group)` | With the tensors in order of rising `x`, the first `x` at which the running total of `w` reaches `q` of the whole |
    | `push(w, c)` | The window `w` with the truth `c` added, and its oldest dropped |
    | `flips(w)`, `ones(w)` | How many neighbours in the window differ; how many of its truths hold |
    | `matmul(a, b)`, `transpose(a)` | Of each matrix. A product is summed in f32, and takes the faster bf16 if both factors come from `bf16` |
    | `bf16(x)` | `x` rounded to the nearest bf16 |
    | `leading(x, old)` | The leading left singular vectors of `x`, as many as `old` has columns; `old` if `x` is not finite |
    | `repeat(n, @f(x, ...))` | `x` put through `@f` `n` times, up to 1000; `n` may depend on options and traits |
    | `@f(a, ...)` | A call of an `optim.func` |

    Sums, differences and products of integers stay integers, and must fit 32
    bits. All else is real: f64 at the extent `tensor` and coarser ones, and
    f32 at finer ones. A reduction over `group` or `global` covers the tensors
    that have a gradient and any elements, [whatever their
    traits](spec-files.md#reductions-across-tensors). The constants that the
    compiler leaves for a trait or a dropped state keep its extent, as `per row`.

    Values of the same shape combine element by element. Only those of the
    weight's shape can be reduced, or meet a row's, a column's or a matrix's
    value. A product or decomposition that only the first choice of a `select`
    needs is skipped on the steps where a whole tensor takes the second.

    ```mlir
    optim.func @huber(%x) {
      %size = optim.let abs(%x)
      optim.yield select(%size <= 1, %x * %x / 2, %size - 0.5)
    }
    ```
  }];
  let arguments = !con(exprArguments,
    (ins DefaultValuedAttr<Optim_Extent, "Extent::Constant">:$per));
  let results = (outs Optim_ValueType:$value);
  let assemblyFormat = "custom<Expr>($inputs, $exprs) (`per` $per^)? attr-dict";
  let hasVerifier = 1;
  let builders = [
    OpBuilder<(ins "double":$constant, CArg<"Extent", "Extent::Constant">:$per)>,
    // A call of a function.
    OpBuilder<(ins "const ::llvm::Twine &":$callee, "::mlir::ValueRange":$args)>,
  ];
}

def Optim_RequireOp : Optim_ExprOp<"require",
    [ParentOneOf<["RuleOp", "PlanOp"]>]> {
  let summary = "A condition on hyperparameters and options together";
  let description = [{
    Where the condition fails, the step is refused with the message, before
    anything is written.

    ```mlir
    optim.rule @bounded(%p: param, %g: grad) {
      %low = optim.hyper "low" = -1 in (-inf, inf)
      %high = optim.hyper "high" = 1 in (-inf, inf)
      optim.require %low <= %high, "low must not exceed high"
      optim.update %p = clamp(%p - %g, %low, %high)
    }
    ```
  }];
  let arguments = !con(exprArguments, (ins StrAttr:$message));
  let assemblyFormat = "custom<Expr>($inputs, $exprs) `,` $message attr-dict";
  let hasVerifier = 1;
}

def Optim_UpdateOp : Optim_ExprOp<"update",
    [AttrSizedOperandSegments, HasParent<"RuleOp">, Terminator]> {
  let summary = "Gives the weight and every state its next value";
  let description = [{
    The assignments happen at once: every right-hand side sees the old values.

    ```mlir
    optim.rule @heavy_ball(%p: param, %g: grad) {
      %b = optim.state "velocity" : element
      optim.update %b = 0.9 * %b + %g, %p = %p - 0.01 * %b
    }
    ```
  }];
  let arguments = !con((ins Variadic<Optim_ValueType>:$targets), exprArguments);
  let assemblyFormat = "custom<Assignments>($targets, $inputs, $exprs) attr-dict";
  let hasVerifier = 1;
}

def Optim_FuncOp : Optim_DefinitionOp<"func",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A named piece of arithmetic";
  let description = [{
    A function takes values of any extent and yields one. Calls are inlined, so
    it may not call itself.

    ```mlir
    optim.func @lerp(%a, %b, %s) {
      optim.yield %a + %s * (%b - %a)
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$sym_name `` custom<Function>($body) attr-dict";
}

def Optim_FormatOp : Optim_DefinitionOp<"format",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A way to store state";
  let description = [{
    A format stores one code for each element: `f32`, `bf16` or `f16`, rounded
    to nearest, or `ui8` or `ui4`, saturated. Those of `ui4` are packed two to a
    byte. With `block`, it also stores the named `scales`, in f32, for each run
    of that many elements in row-major order; the length is a power of two from
    32 to 1024, and the same for all of a tensor's states.

    `quantize` takes the value and yields the code and the scales, and
    `dequantize` goes back. The last argument of each is a constant: whether
    the state is `nonnegative`. Fresh state is all zero bytes, which must
    decode to zero. Without the two bodies, the code is the value itself.

    Stochastic rounding moves a code to one of its two neighbours. A format can
    do that itself, and faster, if `quantize` has an argument after the value:
    a random integer from 0 to 2^24 - 1, or 2^23 when rounding to nearest.

    ```mlir
    optim.format @linear8 : ui8 block 64 scales ["absmax"]
    quantize(%x, %unsigned) {
      %scale = optim.let max(abs(%x) over block)
      optim.yield 128 + round(127 * %x / max(%scale, 1e-30)), %scale
    }
    dequantize(%code, %scale, %unsigned) {
      optim.yield (%code - 128) * (%scale / 127)
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttr:$code_type,
                       OptionalAttr<I64Attr>:$block,
                       DefaultValuedAttr<StrArrayAttr, "{}">:$scales);
  let regions = (region MaxSizedRegion<1>:$quantize,
                        MaxSizedRegion<1>:$dequantize);
  let assemblyFormat = [{
    $sym_name `:` $code_type (`block` $block^ `scales` $scales)?
    custom<Codec>($quantize, $dequantize) attr-dict
  }];
}

def Optim_YieldOp : Optim_ExprOp<"yield",
    [ParentOneOf<["FuncOp", "FormatOp"]>, Pure, Terminator]> {
  let summary = "Ends a function or one half of a format with its results";
  let arguments = exprArguments;
  let assemblyFormat = "custom<Exprs>($inputs, $exprs) attr-dict";
}

#endif // FUSESTEP_SPEC_OPS_TD
