#include "dialect/Transforms/Random.h"

#include "dialect/Transforms/Passes.h"

using namespace mlir;

namespace fusestep::optim {
namespace {

Value word(ImplicitLocOpBuilder &b, uint32_t bits) {
  return arith::ConstantIntOp::create(b, static_cast<int32_t>(bits), 32);
}

Value foldDown(ImplicitLocOpBuilder &b, Value x, uint32_t shift) {
  return arith::XOrIOp::create(b, x,
                               arith::ShRUIOp::create(b, x, word(b, shift)));
}

/// Two rounds with the constants of Chris Wellons' lowbias32. The key enters
/// between them, so that two keys do not give one sequence at two offsets. The
/// high bits are the good ones.
Value scramble(ImplicitLocOpBuilder &b, Value x, Value key) {
  x = foldDown(b, x, 16);
  x = foldDown(b, arith::MulIOp::create(b, x, word(b, 0x7FEB352D)), 15);
  x = arith::XOrIOp::create(b, x, key);
  return arith::MulIOp::create(b, x, word(b, 0x846CA68B));
}

} // namespace

Value emitRandom(ImplicitLocOpBuilder &b, const Counter &counter) {
  const auto derive = [&](Value x, Value y, Value key) {
    return foldDown(b, scramble(b, arith::AddIOp::create(b, x, y), key), 16);
  };
  const Value moment = derive(counter.step, counter.key0, counter.key1);
  const Value offset = derive(moment, counter.stream, counter.key0);
  const Value key = derive(offset, counter.key1, moment);
  const Value start = arith::AddIOp::create(b, offset, counter.origin);
  const Value index = arith::AddIOp::create(b, PositionOp::create(b), start);
  const Value bits = scramble(b, index, key);
  return arith::ShRUIOp::create(b, bits, word(b, 8));
}

} // namespace fusestep::optim
