#include "dialect/Transforms/Terms.h"

#include "dialect/IR/Extents.h"
#include "dialect/Transforms/Passes.h"

#include <cmath>

using namespace mlir;

namespace fusestep::optim {
namespace {

bool areIntegers(ArrayRef<Term> terms) {
  return llvm::all_of(terms, std::mem_fn(&Term::isWhole)) &&
         llvm::any_of(terms, [](const Term &t) { return t.hasWidth(32); });
}

} // namespace

bool Term::isWhole() const {
  return value
             ? value.getType().isInteger()
             : std::trunc(constant) == constant && std::fabs(constant) < 0x1p31;
}

Value TermBuilder::integer(int64_t value) {
  return arith::ConstantIntOp::create(b, value, 32);
}

Value TermBuilder::real(double value, Type type) {
  return arith::ConstantOp::create(b, b.getFloatAttr(type, value));
}

Value TermBuilder::truth(const Term &term) {
  if (term.isConstant())
    return arith::ConstantOp::create(b, b.getBoolAttr(term.constant != 0));
  if (term.hasWidth(1))
    return term.value;
  if (term.hasWidth(32))
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, term.value,
                                 integer(0));
  return arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, term.value,
                               real(0, term.value.getType()));
}

Value TermBuilder::convert(const Term &term, Type type) {
  if (term.isConstant())
    return type.isInteger()
               ? integer(static_cast<int64_t>(
                     getInfo(Operator::Int).evaluate(term.constant)))
               : real(term.constant, type);
  const Value value = term.value;
  if (value.getType() == type)
    return value;
  if (type.isInteger())
    return term.hasWidth(1) ? Value(arith::ExtUIOp::create(b, type, value))
                            : arith::FPToSIOp::create(b, type, value);
  if (term.hasWidth(1))
    return arith::SelectOp::create(b, value, real(1, type), real(0, type));
  if (term.hasWidth(32))
    return arith::SIToFPOp::create(b, type, value);
  return type.isF32() ? Value(arith::TruncFOp::create(b, type, value))
                      : arith::ExtFOp::create(b, type, value);
}

Term TermBuilder::combine(Operator op, ArrayRef<Term> args) {
  Term result = foldOrEmit(op, args);
  for (const Term &arg : args)
    result.written = join(result.written, arg.written);
  return result;
}

Term TermBuilder::foldOrEmit(Operator op, ArrayRef<Term> args) {
  if (llvm::all_of(args, std::mem_fn(&Term::isConstant)))
    return Term::number(getInfo(op).evaluate(
        llvm::map_to_vector(args, std::mem_fn(&Term::constant))));
  if (op == Operator::Select && args[0].isConstant())
    return args[args[0].constant != 0 ? 1 : 2];
  if (op == Operator::Clamp)
    return combine(Operator::Min,
                   {combine(Operator::Max, args.take_front(2)), args[2]});
  if (op == Operator::Sign)
    return combine(Operator::Sub,
                   {combine(Operator::Greater, {args[0], Term::number(0)}),
                    combine(Operator::Less, {args[0], Term::number(0)})});

  Extent extent = Extent::Constant;
  for (const Term &arg : args)
    extent = join(extent, arg.extent);
  const Type type = isUniform(extent) ? Type(b.getF64Type()) : b.getF32Type();
  return Term::of(emit(op, args, type), extent);
}

/// Emits the operators whose operands differ in kind. `type` is for reals.
Value TermBuilder::emit(Operator op, ArrayRef<Term> args, Type type) {
  const Type i32 = b.getI32Type();
  switch (op) {
  case Operator::Or:
  case Operator::And: {
    const Value left = truth(args[0]);
    const Value right = truth(args[1]);
    return op == Operator::Or ? Value(arith::OrIOp::create(b, left, right))
                              : arith::AndIOp::create(b, left, right);
  }
  case Operator::Not: {
    const Value operand = truth(args[0]);
    return arith::XOrIOp::create(b, operand, truth(Term::number(1)));
  }
  case Operator::Select: {
    const Value condition = truth(args[0]);
    const auto x = convertAll(args.drop_front(),
                              areIntegers(args.drop_front()) ? i32 : type);
    return arith::SelectOp::create(b, condition, x[0], x[1]);
  }
  case Operator::Int:
    return convert(args[0], i32);
  case Operator::Bits:
    return arith::BitcastOp::create(b, i32, convert(args[0], b.getF32Type()));
  case Operator::BFloat:
    return convert(
        Term::of(NarrowOp::create(b, convert(args[0], b.getF32Type())),
                 Extent::Element),
        type);
  case Operator::FromBits:
    return convert(Term::of(arith::BitcastOp::create(b, b.getF32Type(),
                                                     convert(args[0], i32)),
                            Extent::Element),
                   type);
  case Operator::BitAnd:
  case Operator::ShiftRight:
    return emitInteger(op, convertAll(args, i32));
  case Operator::Exponent:
    return emitExponent(emit(Operator::Bits, args, type));
  case Operator::Ldexp: {
    const Value x = convert(args[0], type);
    return emitLdexp(x, convert(args[1], i32));
  }
  case Operator::Lookup:
    return LookupOp::create(
        b, type, convert(args[0], i32),
        llvm::map_to_vector(args.drop_front(), std::mem_fn(&Term::constant)));
  default:
    if (areIntegers(args))
      if (const Value value = emitInteger(op, convertAll(args, i32)))
        return value;
    return emitReal(op, convertAll(args, type));
  }
}

SmallVector<Value> TermBuilder::convertAll(ArrayRef<Term> terms, Type type) {
  return llvm::map_to_vector(
      terms, [&](const Term &term) { return convert(term, type); });
}

Value TermBuilder::emitLdexp(Value x, Value power) {
  auto type = cast<FloatType>(x.getType());
  const Type word = b.getIntegerType(type.getWidth());
  if (power.getType() != word)
    power = arith::ExtSIOp::create(b, word, power);
  const Value shift =
      arith::ConstantIntOp::create(b, word, type.getFPMantissaWidth() - 1);
  power = arith::ShLIOp::create(b, power, shift);
  const Value bits = arith::BitcastOp::create(b, word, x);
  return arith::BitcastOp::create(b, type,
                                  arith::AddIOp::create(b, bits, power));
}

Value TermBuilder::emitExponent(Value x) {
  x = arith::ShRUIOp::create(b, x, integer(23));
  x = arith::AndIOp::create(b, x, integer(255));
  return arith::AddIOp::create(b, x, integer(-127));
}

/// Null for an operator that works on reals only.
Value TermBuilder::emitInteger(Operator op, ArrayRef<Value> x) {
  using Is = arith::CmpIPredicate;
  // clang-format off
  switch (op) {
  case Operator::Less:         return arith::CmpIOp::create(b, Is::slt, x[0], x[1]);
  case Operator::LessEqual:    return arith::CmpIOp::create(b, Is::sle, x[0], x[1]);
  case Operator::Greater:      return arith::CmpIOp::create(b, Is::sgt, x[0], x[1]);
  case Operator::GreaterEqual: return arith::CmpIOp::create(b, Is::sge, x[0], x[1]);
  case Operator::Equal:        return arith::CmpIOp::create(b, Is::eq, x[0], x[1]);
  case Operator::Add:          return arith::AddIOp::create(b, x[0], x[1]);
  case Operator::Sub:          return arith::SubIOp::create(b, x[0], x[1]);
  case Operator::Mul:          return arith::MulIOp::create(b, x[0], x[1]);
  case Operator::Neg:          return arith::SubIOp::create(b, integer(0), x[0]);
  case Operator::Min:          return arith::MinSIOp::create(b, x[0], x[1]);
  case Operator::Max:          return arith::MaxSIOp::create(b, x[0], x[1]);
  case Operator::BitAnd:       return arith::AndIOp::create(b, x[0], x[1]);
  case Operator::ShiftRight:   return arith::ShRSIOp::create(b, x[0], arith::AndIOp::create(b, x[1], integer(31)));
  default:                     return {};
  }
  // clang-format on
}

Value TermBuilder::emitReal(Operator op, ArrayRef<Value> x) {
  using Is = arith::CmpFPredicate;
  const auto compare = [&](Is predicate, Value left, Value right) -> Value {
    return arith::CmpFOp::create(b, predicate, left, right);
  };
  const auto secondIf = [&](Is predicate) -> Value {
    return arith::SelectOp::create(b, compare(predicate, x[1], x[0]), x[1],
                                   x[0]);
  };
  const auto isFinite = [&] {
    const Value size = math::AbsFOp::create(b, x[0]);
    return compare(Is::OLT, size, real(HUGE_VAL, size.getType()));
  };
  // clang-format off
  switch (op) {
  case Operator::Less:         return compare(Is::OLT, x[0], x[1]);
  case Operator::LessEqual:    return compare(Is::OLE, x[0], x[1]);
  case Operator::Greater:      return compare(Is::OGT, x[0], x[1]);
  case Operator::GreaterEqual: return compare(Is::OGE, x[0], x[1]);
  case Operator::Equal:        return compare(Is::OEQ, x[0], x[1]);
  case Operator::Given:        return compare(Is::ORD, x[0], x[0]);
  case Operator::Finite:       return isFinite();
  case Operator::Min:          return secondIf(Is::OLT);
  case Operator::Max:          return secondIf(Is::OGT);
  case Operator::Add:          return arith::AddFOp::create(b, x[0], x[1]);
  case Operator::Sub:          return arith::SubFOp::create(b, x[0], x[1]);
  case Operator::Mul:          return arith::MulFOp::create(b, x[0], x[1]);
  case Operator::Div:          return arith::DivFOp::create(b, x[0], x[1]);
  case Operator::Neg:          return arith::NegFOp::create(b, x[0]);
  case Operator::Abs:          return math::AbsFOp::create(b, x[0]);
  case Operator::Sqrt:         return math::SqrtOp::create(b, x[0]);
  case Operator::Exp:          return math::ExpOp::create(b, x[0]);
  case Operator::Log:          return math::LogOp::create(b, x[0]);
  case Operator::Tanh:         return math::TanhOp::create(b, x[0]);
  case Operator::Asin:         return math::AsinOp::create(b, x[0]);
  case Operator::Floor:        return math::FloorOp::create(b, x[0]);
  case Operator::Round:        return math::RoundEvenOp::create(b, x[0]);
  case Operator::Pow:          return math::PowFOp::create(b, x[0], x[1]);
  case Operator::CopySign:     return math::CopySignOp::create(b, x[0], x[1]);
  default:                     llvm_unreachable("handled by the callers");
  }
  // clang-format on
}

} // namespace fusestep::optim
