#include "dialect/IR/Operators.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLForwardCompat.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace fusestep::optim {
namespace {

using Args = llvm::ArrayRef<double>;

double truth(bool condition) { return condition ? 1 : 0; }

int32_t toInt(double x) {
  return std::fabs(x) < 0x1p31 ? static_cast<int32_t>(x) : INT32_MIN;
}

int32_t toBits(double x) {
  return std::bit_cast<int32_t>(static_cast<float>(x));
}

double fromBits(Args x) { return std::bit_cast<float>(toInt(x[0])); }

double toBFloat(Args x) {
  llvm::APFloat value(static_cast<float>(x[0]));
  bool inexact = false;
  value.convert(llvm::APFloat::BFloat(), llvm::APFloat::rmNearestTiesToEven,
                &inexact);
  return value.convertToDouble();
}

double lookup(Args x) {
  const Args table = x.drop_front();
  return table[static_cast<uint32_t>(toInt(x[0])) % table.size()];
}

using O = Operator;
using P = Precedence;
constexpr int variadic = OperatorInfo::variadic;

// clang-format off
constexpr auto operators = std::to_array<OperatorInfo>({
  {O::Number,       "",         0, P::Atom,       nullptr},
  {O::Input,        "",         0, P::Atom,       nullptr},
  {O::Call,         "",  variadic, P::Atom,       nullptr},
  {O::Tabulate,     "tabulate", 1, P::Atom,       nullptr},
  {O::Repeat,       "repeat",   2, P::Atom,       nullptr},
  {O::Or,           "or",       2, P::Or,         [](Args x) { return truth(x[0] != 0 || x[1] != 0); }},
  {O::And,          "and",      2, P::And,        [](Args x) { return truth(x[0] != 0 && x[1] != 0); }},
  {O::Not,          "not",      1, P::Not,        [](Args x) { return truth(x[0] == 0); }},
  {O::Less,         "<",        2, P::Comparison, [](Args x) { return truth(x[0] < x[1]); }},
  {O::LessEqual,    "<=",       2, P::Comparison, [](Args x) { return truth(x[0] <= x[1]); }},
  {O::Greater,      ">",        2, P::Comparison, [](Args x) { return truth(x[0] > x[1]); }},
  {O::GreaterEqual, ">=",       2, P::Comparison, [](Args x) { return truth(x[0] >= x[1]); }},
  {O::Equal,        "==",       2, P::Comparison, [](Args x) { return truth(x[0] == x[1]); }},
  {O::Add,          "+",        2, P::Sum,        [](Args x) { return x[0] + x[1]; }},
  {O::Sub,          "-",        2, P::Sum,        [](Args x) { return x[0] - x[1]; }},
  {O::Mul,          "*",        2, P::Product,    [](Args x) { return x[0] * x[1]; }},
  {O::Div,          "/",        2, P::Product,    [](Args x) { return x[0] / x[1]; }},
  {O::Neg,          "-",        1, P::Negation,   [](Args x) { return -x[0]; }},
  {O::Select,       "select",   3, P::Atom,       [](Args x) { return x[0] != 0 ? x[1] : x[2]; }},
  {O::Min,          "min",      2, P::Atom,       [](Args x) { return std::min(x[0], x[1]); }},
  {O::Max,          "max",      2, P::Atom,       [](Args x) { return std::max(x[0], x[1]); }},
  {O::Clamp,        "clamp",    3, P::Atom,       [](Args x) { return std::min(std::max(x[0], x[1]), x[2]); }},
  {O::Abs,          "abs",      1, P::Atom,       [](Args x) { return std::fabs(x[0]); }},
  {O::Sqrt,         "sqrt",     1, P::Atom,       [](Args x) { return std::sqrt(x[0]); }},
  {O::Exp,          "exp",      1, P::Atom,       [](Args x) { return std::exp(x[0]); }},
  {O::Log,          "log",      1, P::Atom,       [](Args x) { return std::log(x[0]); }},
  {O::Tanh,         "tanh",     1, P::Atom,       [](Args x) { return std::tanh(x[0]); }},
  {O::Asin,         "asin",     1, P::Atom,       [](Args x) { return std::asin(x[0]); }},
  {O::Floor,        "floor",    1, P::Atom,       [](Args x) { return std::floor(x[0]); }},
  {O::Pow,          "pow",      2, P::Atom,       [](Args x) { return std::pow(x[0], x[1]); }},
  {O::CopySign,     "copysign", 2, P::Atom,       [](Args x) { return std::copysign(x[0], x[1]); }},
  {O::Round,        "round",    1, P::Atom,       [](Args x) { return std::nearbyint(x[0]); }},
  {O::Sign,         "sign",     1, P::Atom,       [](Args x) { return truth(x[0] > 0) - truth(x[0] < 0); }},
  {O::Finite,       "finite",   1, P::Atom,       [](Args x) { return truth(std::isfinite(x[0])); }},
  {O::Given,        "given",    1, P::Atom,       [](Args x) { return truth(!std::isnan(x[0])); }},
  {O::Int,          "int",      1, P::Atom,       [](Args x) { return static_cast<double>(toInt(x[0])); }},
  {O::Bits,         "bits",     1, P::Atom,       [](Args x) { return static_cast<double>(toBits(x[0])); }},
  {O::Exponent,     "exponent", 1, P::Atom,       [](Args x) { return ((toBits(x[0]) >> 23) & 255) - 127.0; }},
  {O::Ldexp,        "ldexp",    2, P::Atom,       [](Args x) { return std::ldexp(x[0], toInt(x[1])); }},
  {O::Lookup,       "lookup", variadic, P::Atom,  lookup},
  {O::FromBits,     "frombits", 1, P::Atom,       fromBits},
  {O::BitAnd,       "bitand",   2, P::Atom,       [](Args x) { return static_cast<double>(toInt(x[0]) & toInt(x[1])); }},
  {O::ShiftRight,   "shr",      2, P::Atom,       [](Args x) { return static_cast<double>(toInt(x[0]) >> (toInt(x[1]) & 31)); }},
  {O::BFloat,       "bf16",     1, P::Atom,       toBFloat},
  {O::Matmul,       "matmul",   2, P::Atom,       nullptr},
  {O::Transpose,    "transpose", 1, P::Atom,      nullptr},
  {O::Leading,      "leading",  2, P::Atom,       nullptr},
  {O::Random,       "random",   1, P::Atom,       nullptr},
  {O::Size,         "size",     0, P::Atom,       nullptr},
  {O::Push,         "push",     2, P::Atom,       nullptr},
  {O::Flips,        "flips",    1, P::Atom,       nullptr},
  {O::Ones,         "ones",     1, P::Atom,       nullptr},
  {O::SumOver,      "sum",      1, P::Atom,       nullptr},
  {O::MeanOver,     "mean",     1, P::Atom,       nullptr},
  {O::MaxOver,      "max",      1, P::Atom,       nullptr},
  {O::MinOver,      "min",      1, P::Atom,       nullptr},
  {O::Quantile,     "quantile", 3, P::Atom,       nullptr},
});
// clang-format on

static_assert(operators.size() == llvm::to_underlying(O::Quantile) + 1 &&
                  std::ranges::is_sorted(operators, {}, &OperatorInfo::op),
              "the table is indexed by operator");

} // namespace

llvm::ArrayRef<OperatorInfo> getOperators() { return operators; }

const OperatorInfo &getInfo(Operator op) {
  return operators[llvm::to_underlying(op)];
}

bool isTableLength(int64_t length) {
  return length >= 2 && length <= 256 && llvm::isPowerOf2_64(length);
}

} // namespace fusestep::optim
