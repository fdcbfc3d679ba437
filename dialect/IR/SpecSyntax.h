// The directives in the assembly formats of spec operations.

#ifndef FUSESTEP_DIALECT_IR_SPECSYNTAX_H
#define FUSESTEP_DIALECT_IR_SPECSYNTAX_H

#include "dialect/IR/Optim.h"

namespace fusestep::optim {

/// `(%a, %b) { ... }`
mlir::ParseResult parseFunction(mlir::OpAsmParser &parser, mlir::Region &body);
void printFunction(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                   mlir::Region &body);

/// `quantize(...) { ... } dequantize(...) { ... }`, or nothing.
mlir::ParseResult parseCodec(mlir::OpAsmParser &parser, mlir::Region &quantize,
                             mlir::Region &dequantize);
void printCodec(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                mlir::Region &quantize, mlir::Region &dequantize);

/// Any of `, nonnegative` and `, precise`.
mlir::ParseResult parseStateFlags(mlir::OpAsmParser &parser,
                                  mlir::UnitAttr &nonnegative,
                                  mlir::UnitAttr &precise);
void printStateFlags(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                     mlir::UnitAttr nonnegative, mlir::UnitAttr precise);

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_IR_SPECSYNTAX_H
