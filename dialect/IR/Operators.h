// The operators of expressions: their spelling, arity and value.

#ifndef FUSESTEP_DIALECT_IR_OPERATORS_H
#define FUSESTEP_DIALECT_IR_OPERATORS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace fusestep::optim {

enum class Operator : uint8_t {
  Number,
  Input,
  Call,
  Tabulate,
  Repeat,
  Or,
  And,
  Not,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  Equal,
  Add,
  Sub,
  Mul,
  Div,
  Neg,
  Select,
  Min,
  Max,
  Clamp,
  Abs,
  Sqrt,
  Exp,
  Log,
  Tanh,
  Asin,
  Floor,
  Pow,
  CopySign,
  Round,
  Sign,
  Finite,
  Given,
  Int,
  Bits,
  Exponent,
  Ldexp,
  Lookup,
  FromBits,
  BitAnd,
  ShiftRight,
  BFloat,
  Matmul,
  Transpose,
  Leading,
  Random,
  Size,
  Push,
  Flips,
  Ones,
  SumOver,
  MeanOver,
  MaxOver,
  MinOver,
  Quantile,
};

/// How tightly an operator binds, loosest first.
enum class Precedence : uint8_t {
  Or,
  And,
  Not,
  Comparison,
  Sum,
  Product,
  Negation,
  Atom,
};

struct OperatorInfo {
  static constexpr int variadic = -1;

  Operator op;
  /// Empty for the operators that have a syntax of their own.
  llvm::StringLiteral spelling;
  int arity;
  Precedence precedence;
  /// The operator's definition, in f64. Null where the arguments' values alone
  /// do not decide the result.
  double (*evaluate)(llvm::ArrayRef<double>);
};

llvm::ArrayRef<OperatorInfo> getOperators();
const OperatorInfo &getInfo(Operator op);

inline bool isReduction(Operator op) { return op >= Operator::SumOver; }

/// Whether `lookup` takes a table of this length.
bool isTableLength(int64_t length);

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_IR_OPERATORS_H
