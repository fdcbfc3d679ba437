// The infix syntax of expressions.

#ifndef FUSESTEP_DIALECT_IR_EXPRSYNTAX_H
#define FUSESTEP_DIALECT_IR_EXPRSYNTAX_H

#include "dialect/IR/Optim.h"

#include <array>

namespace fusestep::optim {

/// Parses a signed decimal number or `inf`. Unlike MLIR's own literals, `1` and
/// `1e-8` are both reals.
mlir::ParseResult parseNumber(mlir::AsmParser &parser, double &value);

/// The shortest text that parses back to `value`.
std::string formatNumber(double value);

/// MLIR needs angle brackets to pair up in an attribute, so there the
/// comparisons are words.
inline constexpr std::array<std::pair<Operator, llvm::StringLiteral>, 4>
    comparisonWords = {{{Operator::Less, "lt"},
                        {Operator::LessEqual, "le"},
                        {Operator::Greater, "gt"},
                        {Operator::GreaterEqual, "ge"}}};

using UnresolvedOperands =
    llvm::SmallVectorImpl<mlir::OpAsmParser::UnresolvedOperand>;

// The directives of assembly formats.

/// One expression.
mlir::ParseResult parseExpr(mlir::OpAsmParser &parser,
                            UnresolvedOperands &inputs, mlir::ArrayAttr &exprs);
void printExpr(mlir::OpAsmPrinter &printer, mlir::Operation *op,
               mlir::OperandRange inputs, mlir::ArrayAttr exprs);

/// `expr, expr, ...`
mlir::ParseResult parseExprs(mlir::OpAsmParser &parser,
                             UnresolvedOperands &inputs,
                             mlir::ArrayAttr &exprs);
void printExprs(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                mlir::OperandRange inputs, mlir::ArrayAttr exprs);

/// `%target = expr, %target = expr, ...`
mlir::ParseResult parseAssignments(mlir::OpAsmParser &parser,
                                   UnresolvedOperands &targets,
                                   UnresolvedOperands &inputs,
                                   mlir::ArrayAttr &exprs);
void printAssignments(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                      mlir::OperandRange targets, mlir::OperandRange inputs,
                      mlir::ArrayAttr exprs);

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_IR_EXPRSYNTAX_H
