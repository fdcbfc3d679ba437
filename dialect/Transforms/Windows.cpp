// Bits above a window's length may hold anything: stores and counts mask them.

#include "dialect/Transforms/Windows.h"

#include "dialect/Transforms/Passes.h"

using namespace mlir;

namespace fusestep::optim {

Value WindowBuilder::constant(Type type, uint64_t bits) {
  return arith::ConstantOp::create(
      b, b.getIntegerAttr(type, APInt(type.getIntOrFloatBitWidth(), bits)));
}

Value WindowBuilder::resize(Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (value.getType().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return arith::ExtUIOp::create(b, type, value);
  return arith::TruncIOp::create(b, type, value);
}

Term WindowBuilder::load(BufferOp buffer) {
  const unsigned length = buffer.getStoredBits();
  const Type type = b.getIntegerType(length <= 32 ? 32 : 64);
  Term window = Term::of(constant(type, 0), Extent::Element);
  window.window = length;
  for (unsigned first = 0, width = 0; first < length; first += width) {
    width = wholeBytes || length - first >= 8 ? 8 : 1;
    const std::string suffix = width == 8 ? "_" + std::to_string(first / 8)
                                          : "_bit" + std::to_string(first % 8);
    auto plane = BufferOp::create(
        b, (buffer.getName() + suffix).str(), Role::State,
        b.getIntegerType(width, /*isSigned=*/false), Extent::Element);
    planes[buffer].push_back(plane);
    Value bits = resize(LoadOp::create(b, b.getI32Type(), plane), type);
    bits = arith::ShLIOp::create(b, bits, constant(type, first));
    window.value = arith::OrIOp::create(b, window.value, bits);
  }
  return window;
}

void WindowBuilder::store(const Term &window, BufferOp buffer) {
  const Type i32 = b.getI32Type();
  unsigned first = 0;
  for (BufferOp plane : planes[buffer]) {
    const Value shift = constant(window.value.getType(), first);
    const Value bits =
        resize(arith::ShRUIOp::create(b, window.value, shift), i32);
    const Value mask = constant(
        i32, llvm::maskTrailingOnes<uint64_t>(std::min(
                 plane.getStoredBits(), buffer.getStoredBits() - first)));
    StoreOp::create(b, arith::AndIOp::create(b, bits, mask), plane);
    first += plane.getStoredBits();
  }
}

Term WindowBuilder::count(Value bits, unsigned length) {
  const Value mask =
      constant(bits.getType(), llvm::maskTrailingOnes<uint64_t>(length));
  bits = math::CtPopOp::create(b, arith::AndIOp::create(b, bits, mask));
  return Term::of(resize(bits, b.getI32Type()), Extent::Element);
}

Term WindowBuilder::apply(Operator op, ArrayRef<Term> args) {
  Term window = args[op == Operator::Select ? 1 : 0];
  // A window that an option has dropped stays zero.
  if (window.window == 0) {
    Term zero = Term::number(0);
    zero.written = Extent::Element;
    return zero;
  }
  const Value bits = window.value;
  const Value one = constant(bits.getType(), 1);
  if (op == Operator::Ones)
    return count(bits, window.window);
  if (op == Operator::Flips) {
    const Value older = arith::ShRUIOp::create(b, bits, one);
    return count(arith::XOrIOp::create(b, bits, older), window.window - 1);
  }
  const Value truth = TermBuilder(b).truth(args[op == Operator::Push ? 1 : 0]);
  if (op == Operator::Select) {
    window.value = arith::SelectOp::create(b, truth, bits, args[2].value);
    return window;
  }
  const Value moved = arith::ShLIOp::create(b, bits, one);
  // A row's truth is not widened, since only 32 bits of a row reach a sweep.
  if (bits.getType().isInteger(64) && args[1].extent != Extent::Element)
    window.value = arith::SelectOp::create(
        b, truth, arith::OrIOp::create(b, moved, one), moved);
  else
    window.value =
        arith::OrIOp::create(b, moved, resize(truth, bits.getType()));
  return window;
}

} // namespace fusestep::optim
