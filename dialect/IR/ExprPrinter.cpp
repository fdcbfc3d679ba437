#include "dialect/IR/ExprSyntax.h"

#include "mlir/IR/DialectImplementation.h"

#include <array>
#include <charconv>

using namespace mlir;

namespace fusestep::optim {
namespace {

/// Prints an expression with no more parentheses than its tree needs.
class ExprPrinter {
public:
  /// Without `printInput`, prints the form that an attribute takes.
  explicit ExprPrinter(AsmPrinter &printer,
                       function_ref<void(unsigned)> printInput = {})
      : printer(printer), printInput(printInput) {}

  void print(ExprAttr expr, Precedence floor = Precedence::Or) {
    const OperatorInfo &info = getInfo(expr.getOp());
    if (info.precedence < floor) {
      printer << '(';
      print(expr);
      printer << ')';
    } else if (info.precedence == Precedence::Atom) {
      printAtom(expr);
    } else if (info.arity == 1) {
      printer << info.spelling << (info.op == Operator::Not ? " " : "");
      print(expr.getArgs()[0], info.precedence);
    } else {
      const auto tighter =
          static_cast<Precedence>(llvm::to_underlying(info.precedence) + 1);
      const bool chains = info.precedence != Precedence::Comparison;
      print(expr.getArgs()[0], chains ? info.precedence : tighter);
      printer << ' ' << getSpelling(info) << ' ';
      print(expr.getArgs()[1], tighter);
    }
  }

private:
  [[nodiscard]] StringRef getSpelling(const OperatorInfo &info) const {
    for (const auto &[op, word] : comparisonWords)
      if (!printInput && op == info.op)
        return word;
    return info.spelling;
  }

  void printAtom(ExprAttr expr) {
    const Operator op = expr.getOp();
    if (op == Operator::Number) {
      printer << formatNumber(expr.getValue());
      return;
    }
    if (op == Operator::Input) {
      if (printInput)
        printInput(expr.getIndex());
      else
        printer << "arg(" << expr.getIndex() << ')';
      return;
    }
    if (op == Operator::Call)
      printer.printSymbolName(expr.getCallee().getValue());
    printer << getInfo(op).spelling << '(';
    if (op == Operator::Tabulate)
      printer << expr.getIndex() << ", ";
    llvm::interleaveComma(expr.getArgs(), printer,
                          [&](ExprAttr arg) { print(arg); });
    if (isReduction(op) || op == Operator::Size)
      printer << (isReduction(op) ? " over " : "")
              << stringifyExtent(expr.getExtent());
    printer << ')';
  }

  AsmPrinter &printer;
  function_ref<void(unsigned)> printInput;
};

void printOver(OpAsmPrinter &printer, OperandRange inputs, Attribute expr) {
  const auto printInput = [&](unsigned index) { printer << inputs[index]; };
  ExprPrinter(printer, printInput).print(cast<ExprAttr>(expr));
}

} // namespace

std::string formatNumber(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
}

void printExpr(OpAsmPrinter &printer, Operation *op, OperandRange inputs,
               ArrayAttr exprs) {
  printExprs(printer, op, inputs, exprs);
}

void printExprs(OpAsmPrinter &printer, Operation * /*op*/, OperandRange inputs,
                ArrayAttr exprs) {
  llvm::interleaveComma(exprs, printer, [&](Attribute expr) {
    printOver(printer, inputs, expr);
  });
}

void printAssignments(OpAsmPrinter &printer, Operation * /*op*/,
                      OperandRange targets, OperandRange inputs,
                      ArrayAttr exprs) {
  llvm::interleaveComma(llvm::zip(targets, exprs), printer, [&](auto pair) {
    printer << std::get<0>(pair) << " = ";
    printOver(printer, inputs, std::get<1>(pair));
  });
}

void ExprAttr::print(AsmPrinter &printer) const {
  printer << '<';
  ExprPrinter(printer).print(*this);
  printer << '>';
}

} // namespace fusestep::optim
