// The optim dialect with its types and attributes.

#ifndef FUSESTEP_OPTIM_BASE_TD
#define FUSESTEP_OPTIM_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Optim_Dialect : Dialect {
  let name = "optim";
  let cppNamespace = "::fusestep::optim";
  let summary = "Update rules of neural-network optimizers";
  let description = [{
    The dialect has two levels. A *spec* is what a person writes: a rule, the
    functions that it calls and the formats that state can take, all over
    untyped numbers. A *plan* is what the compiler makes of one rule for one
    choice of options and storage: typed buffers, and phases of `arith` and
    `math` operations that load from them and store to them.

    Every value has an *extent*, which says how many of it there are: one in
    all (`constant`), one for each step (`global`), or one for each `group`,
    `tensor`, `matrix`, `row`, `column`, `block` or `element`. A tensor's last
    two axes are its matrices; with fewer axes it is a single row. An operation
    has the coarsest extent that covers its operands; only a reduction goes the
    other way.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Optim_Op<string mnemonic, list<Trait> traits = []>
    : Op<Optim_Dialect, mnemonic, traits>;

def Optim_ValueType : TypeDef<Optim_Dialect, "Value"> {
  let mnemonic = "value";
  let summary = "number";
  let description = [{
    The type of every value in a spec, which therefore never spells it. Its
    precision follows from its extent when the spec is compiled.
  }];
}

def Optim_BufferType : TypeDef<Optim_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "buffer";
  let description = [{ Memory that the runtime hands to a plan's phases. }];
}

class Optim_Enum<string name, string summary, list<string> spellings>
    : I32EnumAttr<name, summary,
        !foreach(i, !range(spellings), I32EnumAttrCase<
          !toupper(!substr(spellings[i], 0, 1)) # !substr(spellings[i], 1),
          i, spellings[i]>)> {
  let cppNamespace = "::fusestep::optim";
}

def Optim_Extent : Optim_Enum<"Extent", "extent",
  ["constant", "global", "group", "tensor", "matrix", "row", "column", "block",
   "element"]>;

def Optim_Reduction : Optim_Enum<"Reduction", "reduction",
  ["sum", "max", "min", "quantile"]>;

def Optim_Role : Optim_Enum<"Role", "role of a buffer",
  ["param", "grad", "copy", "state", "step", "hypers", "facts", "scalars",
   "scratch", "total", "shares", "pools", "window"]>;

def Optim_PhaseKind : Optim_Enum<"PhaseKind", "kind of phase",
  ["scalar", "sweep", "matrices", "rows", "columns", "call", "collective",
   "pool", "group"]>;

def Optim_Axes : I32BitEnumAttr<"Axes", "axes of a tensor", [
    I32BitEnumAttrCaseNone<"None", "none">,
    I32BitEnumAttrCaseBit<"Matrices", 0, "matrices">,
    I32BitEnumAttrCaseBit<"Rows", 1, "rows">,
    I32BitEnumAttrCaseBit<"Columns", 2, "columns">]> {
  let cppNamespace = "::fusestep::optim";
}

def Optim_Routine : Optim_Enum<"Routine", "library routine",
  ["product", "leading"]>;

def Optim_SpaceAttr : ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>;

def Optim_ExprAttr : AttrDef<Optim_Dialect, "Expr"> {
  let mnemonic = "expr";
  let summary = "An expression over the operands of the operation that holds it";
  let description = [{
    Specs write expressions inline, with SSA names; see `optim.let`. Only the
    generic form of an operation shows this attribute, where `arg(0)` is the
    first operand and `lt`, `le`, `gt` and `ge` compare:
    `#optim.expr<arg(0) * (arg(1) lt 1)>`.
  }];
  let parameters = (ins
    "Operator":$op,
    ArrayRefParameter<"ExprAttr">:$args,
    OptionalParameter<"::mlir::Attribute">:$detail);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    static ExprAttr getNumber(::mlir::MLIRContext *context, double value);
    static ExprAttr getInput(::mlir::MLIRContext *context, unsigned index);

    /// The detail of a number.
    double getValue() const;
    /// The detail of an input (its position) or of `tabulate` (the length).
    unsigned getIndex() const;
    /// The detail of a call.
    ::mlir::FlatSymbolRefAttr getCallee() const;
    /// The detail of a reduction (the extent of its result) or of `size`.
    Extent getExtent() const;
  }];
}

def Optim_ExprArrayAttr : TypedArrayAttrBase<Optim_ExprAttr, "expressions">;

#endif // FUSESTEP_OPTIM_BASE_TD
