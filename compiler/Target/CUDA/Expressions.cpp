#include "compiler/Target/CUDA/Expressions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>

using namespace mlir;

namespace fusestep::cuda {
namespace {

// In a pattern, $0, $1 and $2 are the operands, $T is the result's type, $U
// the first operand's made unsigned, and $f the suffix of a function on floats.

StringRef getPattern(arith::CmpFOp op) {
  return llvm::StringSwitch<StringRef>(stringifyEnum(op.getPredicate()))
      .Case("oeq", "$0 == $1")
      .Case("one", "$0 < $1 || $0 > $1")
      .Case("ueq", "!($0 < $1 || $0 > $1)")
      .Case("une", "$0 != $1")
      .Case("olt", "$0 < $1")
      .Case("ole", "$0 <= $1")
      .Case("ogt", "$0 > $1")
      .Case("oge", "$0 >= $1")
      .Case("ult", "!($0 >= $1)")
      .Case("ule", "!($0 > $1)")
      .Case("ugt", "!($0 <= $1)")
      .Case("uge", "!($0 < $1)")
      .Case("ord", "$0 == $0 && $1 == $1")
      .Case("uno", "$0 != $0 || $1 != $1")
      .Default("");
}

StringRef getPattern(arith::CmpIOp op) {
  return llvm::StringSwitch<StringRef>(stringifyEnum(op.getPredicate()))
      .Case("eq", "$0 == $1")
      .Case("ne", "$0 != $1")
      .Case("slt", "$0 < $1")
      .Case("sle", "$0 <= $1")
      .Case("sgt", "$0 > $1")
      .Case("sge", "$0 >= $1")
      .Case("ult", "($U)$0 < ($U)$1")
      .Case("ule", "($U)$0 <= ($U)$1")
      .Case("ugt", "($U)$0 > ($U)$1")
      .Case("uge", "($U)$0 >= ($U)$1")
      .Default("");
}

StringRef getPattern(arith::BitcastOp op) {
  const Type type = op.getType();
  if (type.isInteger())
    return type.isInteger(32) ? "__float_as_int($0)"
                              : "__double_as_longlong($0)";
  return type.isF32() ? "__int_as_float($0)" : "__longlong_as_double($0)";
}

StringRef getPattern(Operation *op) {
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return getPattern(compare);
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return getPattern(compare);
  if (auto bitcast = dyn_cast<arith::BitcastOp>(op))
    return getPattern(bitcast);
  const bool ofTruth = op->getOperand(0).getType().isInteger(1);
  return llvm::StringSwitch<StringRef>(op->getName().getStringRef())
      .Case("arith.addf", "$0 + $1")
      .Case("arith.subf", "$0 - $1")
      .Case("arith.mulf", "$0 * $1")
      .Case("arith.divf", "$0 / $1")
      .Case("arith.negf", "-$0")
      .Case("arith.addi", "($T)(($U)$0 + ($U)$1)")
      .Case("arith.subi", "($T)(($U)$0 - ($U)$1)")
      .Case("arith.muli", "($T)(($U)$0 * ($U)$1)")
      .Case("arith.shli", "($T)(($U)$0 << $1)")
      .Case("arith.shrui", "($T)(($U)$0 >> $1)")
      .Case("arith.shrsi", "$0 >> $1")
      .Case("arith.andi", "$0 & $1")
      .Case("arith.ori", "$0 | $1")
      .Case("arith.xori", "$0 ^ $1")
      .Case("arith.maxsi", "$0 > $1 ? $0 : $1")
      .Case("arith.minsi", "$0 < $1 ? $0 : $1")
      .Case("arith.maxui", "($U)$0 > ($U)$1 ? $0 : $1")
      .Case("arith.minui", "($U)$0 < ($U)$1 ? $0 : $1")
      .Case("arith.select", "$0 ? $1 : $2")
      .Case("arith.trunci",
            op->getResult(0).getType().isInteger(1) ? "$0 & 1" : "($T)$0")
      .Cases({"arith.extsi", "arith.sitofp"}, ofTruth ? "($T)-$0" : "($T)$0")
      .Cases({"arith.extui", "arith.uitofp"}, "($T)($U)$0")
      .Cases({"arith.extf", "arith.truncf", "arith.fptosi"}, "($T)$0")
      .Case("math.absf", "fabs$f($0)")
      .Case("math.asin", "asin$f($0)")
      .Case("math.copysign", "copysign$f($0, $1)")
      .Case("math.ctpop", op->getResult(0).getType().isInteger(64)
                              ? "__popcll($0)"
                              : "__popc($0)")
      .Case("math.exp", "exp$f($0)")
      .Case("math.floor", "floor$f($0)")
      .Case("math.fma", "fma$f($0, $1, $2)")
      .Case("math.log", "log$f($0)")
      .Case("math.powf", "pow$f($0, $1)")
      .Case("math.roundeven", "rint$f($0)")
      .Case("math.rsqrt", "1 / sqrt$f($0)")
      .Case("math.sqrt", "sqrt$f($0)")
      .Case("math.tanh", "tanh$f($0)")
      .Default("");
}

std::string spellConstant(arith::ConstantOp op) {
  if (auto real = dyn_cast<FloatAttr>(op.getValue()))
    return spellReal(real.getValueAsDouble(), op.getType());
  const APInt value = cast<IntegerAttr>(op.getValue()).getValue();
  if (op.getType().isInteger(1))
    return value.isOne() ? "true" : "false";
  return llvm::itostr(value.getSExtValue());
}

} // namespace

StringRef spellType(Type type) {
  if (type.isInteger(1))
    return "bool";
  if (type.isInteger())
    return type.isInteger(32) ? "int" : "long long";
  return type.isF32() ? "float" : "double";
}

std::string spellReal(double value, Type type) {
  const auto narrow = static_cast<float>(value);
  if (type.isF32() && !std::isfinite(narrow))
    return llvm::formatv("__int_as_float({0:X})",
                         std::bit_cast<uint32_t>(narrow));
  if (!std::isfinite(value))
    return llvm::formatv("__longlong_as_double({0:X})",
                         std::bit_cast<uint64_t>(value));
  std::array<char, 32> text{};
  constexpr auto style = std::chars_format::scientific;
  if (type.isF32())
    return std::string(
               text.data(),
               std::to_chars(text.begin(), text.end(), narrow, style).ptr) +
           "f";
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, style).ptr};
}

FailureOr<std::string> spellOperation(Operation *op,
                                      ArrayRef<std::string> operands) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return spellConstant(constant);
  StringRef pattern = op->getNumOperands() > 0 && op->getNumResults() == 1
                          ? getPattern(op)
                          : "";
  if (pattern.empty())
    return op->emitOpError("has no counterpart in CUDA C++");

  const Type type = op->getResult(0).getType();
  std::string text;
  for (size_t at = 0; (at = pattern.find('$')) != StringRef::npos;
       pattern = pattern.drop_front(at + 2)) {
    text += pattern.take_front(at);
    const char key = pattern[at + 1];
    if (llvm::isDigit(key))
      text += operands[key - '0'];
    else if (key == 'f')
      text += type.isF32() ? "f" : "";
    else if (key == 'U')
      text += op->getOperand(0).getType().isInteger(64) ? "unsigned long long"
                                                        : "unsigned";
    else
      text += spellType(type);
  }
  return text + pattern.str();
}

} // namespace fusestep::cuda
