// The optim dialect. The .td files beside this one are its specification.

#ifndef FUSESTEP_DIALECT_IR_OPTIM_H
#define FUSESTEP_DIALECT_IR_OPTIM_H

#include "dialect/IR/Operators.h"
#include "dialect/IR/Space.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace fusestep::optim::detail {
/// Checks that an operation's expressions name only inputs that it has.
mlir::LogicalResult verifyInputs(mlir::Operation *op);
} // namespace fusestep::optim::detail

#include "dialect/IR/OptimDialect.h.inc"
#include "dialect/IR/OptimEnums.h.inc"
#include "dialect/IR/OptimInterfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialect/IR/OptimTypes.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialect/IR/OptimAttrs.h.inc"

#define GET_OP_CLASSES
#include "dialect/IR/OptimOps.h.inc"

#endif // FUSESTEP_DIALECT_IR_OPTIM_H
