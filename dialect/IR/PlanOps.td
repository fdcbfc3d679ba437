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
    the length of a block, where a buffer or a reduction has that extent.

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
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<I64Attr>:$block);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name (`block` $block^)? $region attr-dict";
  let hasVerifier = 1;
}

def Optim_BufferOp : Optim_Op<"buffer", [HasParent<"PlanOp">,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Memory that a plan reads or writes (made by the compiler)";
  let description = [{
    A buffer holds `slots` values, by default one, for each unit of its extent.
    The role tells the runtime what to pass: the weight (`param`), its gradient
    (`grad`), a second destination for the new weight (`copy`), `state`, the
    `step` count, the group's hyperparameters in the order of their declaration
    (`hypers`), or room for what one phase hands to the next (`scalars`).
  }];
  let arguments = (ins StrAttr:$name, Optim_Role:$role, TypeAttr:$stored_type,
                       Optim_Extent:$extent,
                       DefaultValuedAttr<I64Attr, "1">:$slots);
  let results = (outs Optim_BufferType:$buffer);
  let assemblyFormat = [{
    $name $role `:` $stored_type (`times` $slots^)? `per` $extent attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The type of a loaded or stored value: i32 for codes, f64 for wide
    /// numbers, and otherwise f32.
    ::mlir::Type getComputedType();
    unsigned getStoredBytes() {
      return getStoredType().getIntOrFloatBitWidth() / 8;
    }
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
    integer saturates.
  }];
  let arguments = (ins Optim_Computed:$value,
                       Arg<Optim_BufferType, "", [MemWrite]>:$buffer,
                       DefaultValuedAttr<I64Attr, "0">:$slot);
  let assemblyFormat =
    "$value `,` $buffer (`[` $slot^ `]`)? attr-dict `:` type($value)";
}

def Optim_ReduceOp : Optim_Op<"reduce",
    [AllTypesMatch<["input", "value"]>, Pure]> {
  let summary = "Combines elements into one value for each extent (made by the compiler)";
  let description = [{
    `max` and `min` pass over NaN. The order of a `sum` is fixed for a target.
  }];
  let arguments = (ins Optim_Reduction:$kind, F32:$input, Optim_Extent:$extent);
  let results = (outs F32:$value);
  let assemblyFormat = "$kind $input `over` $extent attr-dict";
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
    Phases run in order and share values only through buffers. A `scalar` phase
    is a function of the hyperparameters and the step count. A `sweep` visits
    each element once.
  }];
  let arguments = (ins Optim_PhaseKind:$kind);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$kind $region attr-dict";
  let extraClassDeclaration = [{
    /// The symbol of the kernel that a target makes of this phase.
    std::string getKernelName();
  }];
}

#endif // FUSESTEP_PLAN_OPS_TD
