// The directives in the assembly formats, other than those of expressions.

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

/// Any of `, nonnegative`, `, precise`, `, precise(%condition)`,
/// `, window %length` and `, shape(%r, %c)`.
mlir::ParseResult parseStateFlags(
    mlir::OpAsmParser &parser, mlir::UnitAttr &nonnegative,
    mlir::UnitAttr &precise,
    std::optional<mlir::OpAsmParser::UnresolvedOperand> &preciseIf,
    std::optional<mlir::OpAsmParser::UnresolvedOperand> &window,
    llvm::SmallVectorImpl<mlir::OpAsmParser::UnresolvedOperand> &shape);
void printStateFlags(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                     mlir::UnitAttr nonnegative, mlir::UnitAttr precise,
                     mlir::Value preciseIf, mlir::Value window,
                     mlir::OperandRange shape);

/// `true`, `false` or a whole number.
mlir::ParseResult parseSetting(mlir::OpAsmParser &parser,
                               mlir::Attribute &value);
void printSetting(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                  mlir::Attribute value);

/// Nothing: the type follows from the extent.
inline mlir::ParseResult parseReducedType(mlir::OpAsmParser &parser,
                                          ExtentAttr extent, mlir::Type &type) {
  type = ReduceOp::getReducedType(parser.getContext(), extent.getValue());
  return mlir::success();
}
inline void printReducedType(mlir::OpAsmPrinter & /*printer*/,
                             mlir::Operation * /*op*/, ExtentAttr /*extent*/,
                             mlir::Type /*type*/) {}

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_IR_SPECSYNTAX_H
