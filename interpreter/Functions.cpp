#include "interpreter/Functions.h"

#include "dialect/IR/Operators.h"

#include <bit>
#include <cmath>

namespace fusestep::interpreter {
namespace {

using X = std::span<const double>;

/// What does not fit wraps round.
int32_t toInteger(double x) {
  return static_cast<int32_t>(std::fabs(x) < 0x1p63 ? static_cast<int64_t>(x)
                                                    : 0);
}

double least(double a, double b) { return b < a ? b : a; }
double greatest(double a, double b) { return b > a ? b : a; }

double getExponent(X x) {
  const auto single = static_cast<float>(x[0]);
  if (!std::isfinite(single))
    return 128;
  return std::isnormal(single) ? std::ilogb(single) : -127;
}

double lookUp(X x) {
  const int64_t length = std::ssize(x) - 1;
  return x[1 + (toInteger(x[0]) % length + length) % length];
}

uint32_t hash(uint32_t x, uint32_t key) {
  x = (x ^ x >> 16) * 0x7FEB352D;
  return (x ^ x >> 15 ^ key) * 0x846CA68B;
}

} // namespace

Function getFunction(optim::Operator op) {
  using enum optim::Operator;
  using enum Result;
  // There is no default, so that a new operator cannot be forgotten.
  // clang-format off
  switch (op) {
  case Or:           return {Integer,    [](X x) -> double { return x[0] != 0 || x[1] != 0; }};
  case And:          return {Integer,    [](X x) -> double { return x[0] != 0 && x[1] != 0; }};
  case Not:          return {Integer,    [](X x) -> double { return x[0] == 0; }};
  case Less:         return {Integer,    [](X x) -> double { return x[0] < x[1]; }};
  case LessEqual:    return {Integer,    [](X x) -> double { return x[0] <= x[1]; }};
  case Greater:      return {Integer,    [](X x) -> double { return x[0] > x[1]; }};
  case GreaterEqual: return {Integer,    [](X x) -> double { return x[0] >= x[1]; }};
  case Equal:        return {Integer,    [](X x) -> double { return x[0] == x[1]; }};
  case Finite:       return {Integer,    [](X x) -> double { return std::isfinite(x[0]); }};
  case Given:        return {Integer,    [](X x) -> double { return !std::isnan(x[0]); }};
  case Sign:         return {Integer,    [](X x) -> double { return (x[0] > 0) - (x[0] < 0); }};
  case Int:          return {Integer,    [](X x) -> double { return toInteger(x[0]); }};
  case Bits:         return {Integer,    [](X x) -> double { return std::bit_cast<int32_t>(static_cast<float>(x[0])); }};
  case BitAnd:       return {Integer,    [](X x) -> double { return toInteger(x[0]) & toInteger(x[1]); }};
  case ShiftRight:   return {Integer,    [](X x) -> double { return toInteger(x[0]) >> (toInteger(x[1]) & 31); }};
  case Exponent:     return {Integer,    getExponent};
  case Add:          return {Arithmetic, [](X x) { return x[0] + x[1]; }};
  case Sub:          return {Arithmetic, [](X x) { return x[0] - x[1]; }};
  case Mul:          return {Arithmetic, [](X x) { return x[0] * x[1]; }};
  case Neg:          return {Arithmetic, [](X x) { return -x[0]; }};
  case Min:          return {Arithmetic, [](X x) { return least(x[0], x[1]); }};
  case Max:          return {Arithmetic, [](X x) { return greatest(x[0], x[1]); }};
  case Clamp:        return {Arithmetic, [](X x) { return least(greatest(x[0], x[1]), x[2]); }};
  case Select:       return {Arithmetic, [](X x) { return x[0] != 0 ? x[1] : x[2]; }};
  case Div:          return {Rounded,    [](X x) { return x[0] / x[1]; }};
  case Sqrt:         return {Rounded,    [](X x) { return std::sqrt(x[0]); }};
  case Exp:          return {Rounded,    [](X x) { return std::exp(x[0]); }};
  case Log:          return {Rounded,    [](X x) { return std::log(x[0]); }};
  case Tanh:         return {Rounded,    [](X x) { return std::tanh(x[0]); }};
  case Asin:         return {Rounded,    [](X x) { return std::asin(x[0]); }};
  case Pow:          return {Rounded,    [](X x) { return std::pow(x[0], x[1]); }};
  case Abs:          return {Exact,      [](X x) { return std::fabs(x[0]); }};
  case Floor:        return {Exact,      [](X x) { return std::floor(x[0]); }};
  case Round:        return {Exact,      [](X x) { return std::nearbyint(x[0]); }};
  case CopySign:     return {Exact,      [](X x) { return std::copysign(x[0], x[1]); }};
  case Ldexp:        return {Exact,      [](X x) { return std::ldexp(x[0], toInteger(x[1])); }};
  case FromBits:     return {Exact,      [](X x) -> double { return std::bit_cast<float>(toInteger(x[0])); }};
  case BFloat:       return {Exact,      [](X x) { return bf16.round(f32.round(x[0])); }};
  case Lookup:       return {Exact,      lookUp};
  // Rule.cpp and Builder.cpp unfold these.
  case Number: case Input: case Call: case Tabulate: case Repeat: case Push: case Flips: case Ones:
  // Step.cpp has these.
  case Matmul: case Transpose: case Leading: case Random: case Size:
  case SumOver: case MeanOver: case MaxOver: case MinOver: case Quantile:
    break;
  }
  // clang-format on
  return {};
}

Array drawRandom(Shape shape, uint64_t seed, size_t parameter, int64_t step,
                 int32_t stream) {
  const uint64_t keys =
      splitMix(splitMix(seed) + (parameter + 1) * 0x9E3779B97F4A7C15);
  const auto low = static_cast<uint32_t>(keys);
  const auto high = static_cast<uint32_t>(keys >> 32);
  const auto derive = [](uint32_t x, uint32_t key) {
    return hash(x, key) ^ hash(x, key) >> 16;
  };
  const uint32_t moment = derive(step + low, high);
  uint32_t counter = derive(moment + stream, low);
  const uint32_t key = derive(counter + high, moment);
  Array result(shape);
  for (double &value : result.values)
    value = hash(counter++, key) >> 8;
  return result;
}

} // namespace fusestep::interpreter
