// The operations that the compiler turns a spec into.

#ifndef FUSESTEP_PLAN_OPS_TD
#define FUSESTEP_PLAN_OPS_TD

include "OptimBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Optim_Computed : AnyTypeOf<[Optim_ValueType, F32, F64, I32]>;

def Optim_PlanOp : Optim_Op<"plan", [HasParent<"::mlir::ModuleOp">,
    IsolatedFromAbove, NoRegionArguments, NoTerminator, SingleBlock, Symbol]> {
  let summary = "A rule with its options and storage fixed (made by the compiler)";
  let description = [{
    A plan declares buffers and computes on them, at first in one run of
    operations and, once scheduled, in phases. It names no target. `block` is
    the length of a block, where a buffer or a reduction has that extent. In a
    `sliced` plan, blocks and packed values start afresh at each slice along the
    first axis.

    ```mlir
    optim.plan @halve {
      %param = optim.buffer "param" param : f32 per element
      optim.phase sweep {
        %half = arith.constant 0.5 : f32
        %old = optim.load %param : f32
        %new = arith.mulf %old, %half : f32
        optim.store %new, %param : f32
      }
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<I64Attr>:$block,
                       UnitAttr:$sliced);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = 
    "$sym_name (`block` $block^)? (`sliced` $sliced^)? $region attr-dict";
  let hasVerifier = 1;
}

def Optim_BufferOp : Optim_Op<"buffer", [HasParent<"PlanOp">,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Memory that a plan reads or writes (made by the compiler)";
  let description = [{
    A buffer holds `slots` values, by default one, for each unit of its extent.
    Values of type `ui1` are packed eight to a byte, and those of `ui4` two, the
    first lowest. Elements and blocks are the weight's, or with `shape` those of
    as many other matrices. The role tells the runtime what to pass.

    | Role | Holds |
    | --- | --- |
    | `param`, `grad`, `copy` | The weight, its gradient, and a second destination for the new weight |
    | `state`, `step` | State, and the step count |
    | `hypers` | The group's hyperparameters, in the order of their declaration |
    | `facts` | The numbers of matrices, rows and columns in the whole tensor; for random bits, two keys and the number of this shard's first element |
    | `scalars`, `scratch` | What one phase hands to a later one: for each tensor, or for each matrix, row or column, or to and from a library |
    | `total` | What `optim.accumulate` gathers |
    | `shares`, `pools` | What `optim.gather` reads and writes |
    | `window` | Window state, until it is expanded into state of bytes and bits |
  }];
  let arguments = (ins StrAttr:$name, Optim_Role:$role, TypeAttr:$stored_type,
                       Optim_Extent:$extent,
                       DefaultValuedAttr<I64Attr, "1">:$slots,
                       OptionalAttr<Optim_SpaceAttr>:$shape);
  let results = (outs Optim_BufferType:$buffer);
  let assemblyFormat = [{
    $name $role `:` $stored_type (`times` $slots^)? `per` $extent
    (`shape` `` custom<Space>($shape)^)? attr-dict
  }];
  let hasVerifier = 1;
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "Role":$role,
      "::mlir::Type":$type, "Extent":$extent, CArg<"uint64_t", "1">:$slots), [{
    build($_builder, $_state, name, role, type, extent, slots, nullptr);
  }]>];
  let extraClassDeclaration = [{
    /// The type of a loaded or stored value: i32 for codes and bits, f64 for wide
    /// numbers, and otherwise f32.
    ::mlir::Type getComputedType();
    unsigned getStoredBits() { return getStoredType().getIntOrFloatBitWidth(); }
    bool isRead();
    bool isWritten();
  }];
}

class Optim_AccessOp<string mnemonic> : Optim_Op<mnemonic> {
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    BufferOp getBufferOp() { return getBuffer().getDefiningOp<BufferOp>(); }
  }];
}

def Optim_LoadOp : Optim_AccessOp<"load"> {
  let summary = "Reads a buffer (made by the compiler)";
  let description = [{
    The result has the buffer's extent, and is widened exactly.
  }];
  let arguments = (ins Arg<Optim_BufferType, "", [MemRead]>:$buffer,
                       DefaultValuedAttr<I64Attr, "0">:$slot);
  let results = (outs Optim_Computed:$value);
  let assemblyFormat = "$buffer (`[` $slot^ `]`)? attr-dict `:` type($value)";
}

def Optim_StoreOp : Optim_AccessOp<"store"> {
  let summary = "Writes a buffer (made by the compiler)";
  let description = [{
    A real is rounded to the nearest value of the stored type, ties to even. An
    integer saturates, and a `ui1` takes the lowest bit.
  }];
  let arguments = (ins Optim_Computed:$value,
                       Arg<Optim_BufferType, "", [MemWrite]>:$buffer,
                       DefaultValuedAttr<I64Attr, "0">:$slot);
  let assemblyFormat =
    "$value `,` $buffer (`[` $slot^ `]`)? attr-dict `:` type($value)";
}

def Optim_ReduceOp : Optim_Op<"reduce", [Pure]> {
  let summary = "Combines values within a tensor (made by the compiler)";
  let description = [{
    It takes the input once `per` unit of an extent, by default the element, and
    gives one value for each unit of `extent`: an f64 for the tensor, and
    otherwise an f32. `max` and `min` pass over NaN. The order of a `sum` is
    fixed for a target and a shape. Elements reach a matrix by way of its rows.
    Only reductions over blocks outlast scheduling.
  }];
  let arguments = (ins Optim_Reduction:$kind, F32:$input, Optim_Extent:$extent,
    DefaultValuedAttr<Optim_Extent, "Extent::Element">:$per);
  let results = (outs AnyTypeOf<[F32, F64]>:$value);
  let assemblyFormat = [{
    $kind $input (`per` $per^)? `over` $extent attr-dict
    `` custom<ReducedType>(ref($extent), type($value))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static ::mlir::Type getReducedType(::mlir::MLIRContext *context,
                                       Extent extent);
  }];
}

def Optim_PoolOp : Optim_Op<"pool", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Combines one value from each tensor (made by the compiler)";
  let description = [{
    The extent is `group` or `global`. A `quantile` also takes a weight and a
    fraction. Tensors may run different variants of a rule, and `key` tells which
    of their pools belong together. A pool takes a slot in each tensor's shares,
    so it stays even where only other variants use its result. Those of one
    `epoch` are gathered together, after those of lower ones. Scheduling turns
    this into `optim.gather`.
  }];
  let arguments = (ins Optim_Reduction:$kind, Variadic<F64>:$inputs,
                       Optim_Extent:$extent, I64Attr:$key,
                       DefaultValuedAttr<I64Attr, "0">:$epoch);
  let results = (outs F64:$value);
  let assemblyFormat =
    "$kind $inputs `over` $extent `key` $key (`epoch` $epoch^)? attr-dict";
  let hasVerifier = 1;
}

def Optim_ExchangeOp : Optim_Op<"exchange",
    [AllTypesMatch<["input", "value"]>, Pure]> {
  let summary = "Combines the shards' results of a reduction (made by the compiler)";
  let description = [{
    The shards are those that differ only along `axes`, and each gets the result.
    Scheduling turns this into `optim.all_reduce`.
  }];
  let arguments = (ins AnyTypeOf<[F32, F64]>:$input, Optim_Axes:$axes);
  let results = (outs AnyTypeOf<[F32, F64]>:$value);
  let assemblyFormat = "$input `across` $axes attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Optim_SpreadOp : Optim_Op<"spread",
    [AllTypesMatch<["input", "value"]>, Pure]> {
  let summary = "Repeats a value at a finer extent (made by the compiler)";
  let description = [{
    The scheduler uses it for a while, to place a hand-over in the right phase.
  }];
  let arguments = (ins AnyType:$input, Optim_Extent:$extent);
  let results = (outs AnyType:$value);
  let assemblyFormat = "$input `per` $extent attr-dict `:` type($input)";
}

def Optim_PositionOp : Optim_Op<"position", [Pure]> {
  let summary = "Numbers the elements (made by the compiler)";
  let description = [{
    The low 32 bits of an element's index in its tensor or shard, in row-major order.
  }];
  let results = (outs I32:$value);
  let assemblyFormat = "attr-dict";
}

def Optim_AccumulateOp : Optim_Op<"accumulate", [HasParent<"PhaseOp">]> {
  let summary = "Combines a loop's values into a total (made by the compiler)";
  let description = [{
    Each item of the phase adds to the unit of the buffer that it lies in: its
    tensor, or the row or column of the phase's grid. The total starts as the
    identity of `kind`, and is complete in later phases.
  }];
  let arguments = (ins Optim_Reduction:$kind, F32:$input,
                       Arg<Optim_BufferType, "", [MemRead, MemWrite]>:$buffer);
  let assemblyFormat = "$kind $input `into` $buffer attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = "BufferOp getBufferOp();";
}

def Optim_GatherOp : Optim_Op<"gather", [HasParent<"PhaseOp">]> {
  let summary = "Combines the tensors' shares into a pool (made by the compiler)";
  let description = [{
    The runtime reads slot `share` of each tensor's `shares`, in parameter order,
    and writes slot `pool` of the `pools` of the group, or of all groups. Tensors
    with no gradient or no elements take no part.

    A `quantile` has a weight and a fraction in the next two slots. It sorts the
    values, NaN last, and takes the first at which the running weight reaches
    the first tensor's fraction of the whole, or else the last.
  }];
  let arguments = (ins Optim_Reduction:$kind, I64Attr:$share, I64Attr:$pool,
                       Optim_Extent:$extent, I64Attr:$key);
  let assemblyFormat =
    "$kind $share `into` $pool `over` $extent `key` $key attr-dict";
}

def Optim_AllReduceOp : Optim_Op<"all_reduce", [HasParent<"PhaseOp">]> {
  let summary = "Combines the shards' totals, in place (made by the compiler)";
  let description = [{
    The runtime packs the totals of all tensors together, and has its host
    combine them as they were accumulated.
  }];
  let arguments = (ins Arg<Optim_BufferType, "", [MemRead, MemWrite]>:$buffer,
                       Optim_Axes:$axes);
  let assemblyFormat = "$buffer `across` $axes attr-dict";
}

def Optim_LookupOp : Optim_Op<"lookup", [Pure]> {
  let summary = "Reads a small constant table (made by the compiler)";
  let description = [{
    The length is a power of two, and the index is taken modulo it. Targets
    keep such tables in registers.
  }];
  let arguments = (ins I32:$index, DenseF64ArrayAttr:$table);
  let results = (outs AnyTypeOf<[F32, F64]>:$value);
  let assemblyFormat = "$index `in` $table attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Optim_PhaseOp : Optim_Op<"phase",
    [HasParent<"PlanOp">, NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "One kernel of a plan (made by the compiler)";
  let description = [{
    Phases run in order and share values only through buffers. The first is
    `scalar`, a function of the hyperparameters, the step count and the facts.

    | Kind | Runs once for each | Its grid, for B matrices of R by C |
    | --- | --- | --- |
    | `scalar` | Tensor | |
    | `sweep` | Element | B matrices of R by C, or of its `shape` |
    | `rows` | Row | One matrix of B by R |
    | `columns` | Column | One matrix of B by C |
    | `matrices` | Matrix | One matrix of 1 by B |
    | `call` | Tensor; it holds one `optim.call`, and has no kernel | |
    | `collective` | Step; it holds only `optim.all_reduce`, and has no kernel | |
    | `pool` | Step; it holds only `optim.gather`, and has no kernel | |
    | `group` | Group, last of all | |

    A phase with a grid is a loop over its items. It reaches buffers with a value
    for the tensor, or for each item, row or column of the grid, and a sweep also
    those for each block. It stores only to the items' and the blocks'.
  }];
  let arguments = (ins Optim_PhaseKind:$kind, OptionalAttr<Optim_SpaceAttr>:$shape);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$kind (`shape` `` custom<Space>($shape)^)? $region attr-dict";
  let extraClassDeclaration = [{
    /// The symbol of the kernel that a target makes of this phase.
    std::string getKernelName();
    bool hasKernel() {
      return getKind() < PhaseKind::Call || getKind() == PhaseKind::Group;
    }
    /// The extent of the items, or nothing if the phase is not a loop.
    std::optional<Extent> getItems();
  }];
}

#endif // FUSESTEP_PLAN_OPS_TD
