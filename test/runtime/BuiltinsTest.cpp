// The dialect's operators and functions, compiled and run, against <cmath>.

#include "Support.h"

#include <numeric>

namespace fusestep::test {
namespace {

struct Builtin {
  const char *name;
  /// Over %x and %y.
  const char *expression;
  double (*reference)(double x, double y);
  /// Whether f32 can only be expected to come near the rounded result.
  bool transcendental = false;
  /// Inputs beyond this, and NaN, have no specified result.
  double limit = 0;
};

void PrintTo(const Builtin &builtin, std::ostream *out) {
  *out << builtin.name;
}

double truth(bool condition) { return condition ? 1 : 0; }

double getExponent(double x) {
  const auto narrow = static_cast<float>(x);
  return std::isnormal(narrow) ? std::ilogb(narrow) : -127;
}

using D = double;
// NOLINTBEGIN(*-designated-initializers): a table reads better in columns.
// clang-format off
constexpr auto builtins = std::to_array<Builtin>({
  {"add",      "%x + %y",           [](D x, D y) { return x + y; }},
  {"subtract", "%x - %y",           [](D x, D y) { return x - y; }},
  {"multiply", "%x * %y",           [](D x, D y) { return x * y; }},
  {"divide",   "%x / %y",           [](D x, D y) { return x / y; }},
  {"negate",   "-%x",               [](D x, D)   { return -x; }},
  {"less",     "%x < %y",           [](D x, D y) { return truth(x < y); }},
  {"atMost",   "%x <= %y",          [](D x, D y) { return truth(x <= y); }},
  {"greater",  "%x > %y",           [](D x, D y) { return truth(x > y); }},
  {"atLeast",  "%x >= %y",          [](D x, D y) { return truth(x >= y); }},
  {"equal",    "%x == %y",          [](D x, D y) { return truth(x == y); }},
  {"and",      "%x and %y",         [](D x, D y) { return truth(x != 0 && y != 0); }},
  {"or",       "%x or %y",          [](D x, D y) { return truth(x != 0 || y != 0); }},
  {"not",      "not %x",            [](D x, D)   { return truth(x == 0); }},
  {"select",   "select(%x, %y, 7)", [](D x, D y) { return x != 0 ? y : 7; }},
  {"min",      "min(%x, %y)",       [](D x, D y) { return std::min(x, y); }},
  {"max",      "max(%x, %y)",       [](D x, D y) { return std::max(x, y); }},
  {"clamp",    "clamp(%x, %y, 2)",  [](D x, D y) { return std::min(std::max(x, y), 2.0); }},
  {"abs",      "abs(%x)",           [](D x, D)   { return std::fabs(x); }},
  {"sqrt",     "sqrt(%x)",          [](D x, D)   { return std::sqrt(x); }},
  {"floor",    "floor(%x)",         [](D x, D)   { return std::floor(x); }},
  {"round",    "round(%x)",         [](D x, D)   { return std::nearbyint(x); }},
  {"copysign", "copysign(%x, %y)",  [](D x, D y) { return std::copysign(x, y); }},
  {"sign",     "sign(%x)",          [](D x, D)   { return truth(x > 0) - truth(x < 0); }},
  {"finite",   "finite(%x)",        [](D x, D)   { return truth(std::isfinite(x)); }},
  {"exp",      "exp(%x)",           [](D x, D)   { return std::exp(x); }, true},
  {"log",      "log(%x)",           [](D x, D)   { return std::log(x); }, true},
  {"tanh",     "tanh(%x)",          [](D x, D)   { return std::tanh(x); }, true},
  {"pow",      "pow(%x, %y)",       [](D x, D y) { return std::pow(x, y); }, true},
  {"int",      "int(%x)",           [](D x, D)   { return std::trunc(x) + 0.0; }, false, 0x1p31},
  {"exponent", "exponent(%x)",      [](D x, D)   { return getExponent(x); }, false, 0x1p128},
  {"wrap",     "int(%x) * int(%x)", [](D x, D) -> D {
     return static_cast<int32_t>(static_cast<int64_t>(x) * static_cast<int64_t>(x)); }, false, 0x1p31},
});
// clang-format on
// NOLINTEND(*-designated-initializers)

/// Every pair of some awkward numbers.
std::pair<Floats, Floats> getInputs(const Builtin &builtin) {
  const Floats numbers = {0,      -0.0F,  1,     -1,       0.5,       -0.5,
                          1.5,    2.5,    -2.5,  0.1F,     3,         -7.3F,
                          1e-4F,  20.25,  87,    -100,     100'001,   8'388'609,
                          1e-30F, 1e-40F, 3e38F, INFINITY, -INFINITY, NAN};
  std::pair<Floats, Floats> inputs;
  for (const float x : numbers)
    for (const float y : numbers)
      if (builtin.limit == 0 || std::fabs(x) < builtin.limit) {
        inputs.first.push_back(x);
        inputs.second.push_back(y);
      }
  return inputs;
}

/// Runs a rule that gives each element the value of `expression`, in which %x
/// is the gradient and %y the weight.
Floats runOnElements(const std::string &expression, Floats x, Floats y,
                     const std::string &definitions = "") {
  Optimizer optimizer(loadSpec(
      definitions + "optim.rule @r(%y: param, %x: grad) { optim.update %y = " +
      expression + " }"));
  optimizer.addParam(optimizer.addGroup(), Tensor(y));
  optimizer.bind(0, "grad", Tensor(x));
  optimizer.step();
  return y;
}

/// The same, but with %x and %y at tensor extent, and a group for each pair.
Floats runOnTensors(const std::string &expression, const Floats &x,
                    const Floats &y, const std::string &definitions = "") {
  Optimizer optimizer(loadSpec(definitions +
                               R"(optim.rule @r(%p: param, %g: grad, %t: step) {
    %a, %b = optim.hyper "finite" = (0, 0) in (-inf, inf)
    %c, %d = optim.hyper "divisor" = (1, 1) in [0, 1]
    %x = optim.let %a / %c * %t
    %raw = optim.let %b / %d * %t
    %y = optim.let select(%raw == %raw, %raw, abs(%raw))
    optim.update %p = )" + expression +
                               " }"));
  // A hyperparameter is finite, so the others arrive as quotients. The sign of
  // 0 / 0 depends on the CPU, and copysign would show it.
  const auto top = [](double v) {
    return std::isfinite(v) ? v : truth(v > 0) - truth(v < 0);
  };
  Floats results(x.size());
  Floats grad = {0};
  for (size_t i = 0; i < x.size(); ++i) {
    optimizer.addGroup();
    optimizer.setHyper(i, "finite", {top(x[i]), top(y[i])});
    optimizer.setHyper(
        i, "divisor", {truth(std::isfinite(x[i])), truth(std::isfinite(y[i]))});
    optimizer.addParam(i, Tensor(std::span(&results[i], 1)));
    optimizer.bind(i, "grad", Tensor(grad));
  }
  optimizer.step();
  return results;
}

void expectResults(const Builtin &builtin, const Floats &results, bool exact) {
  const auto [x, y] = getInputs(builtin);
  for (size_t i = 0; i < results.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "x = " << x[i] << ", y = " << y[i]);
    const auto expected = static_cast<float>(builtin.reference(x[i], y[i]));
    if (std::isnan(expected))
      EXPECT_TRUE(std::isnan(results[i])) << results[i];
    else if (exact)
      EXPECT_EQ(std::pair(results[i], std::signbit(results[i])),
                std::pair(expected, std::signbit(expected)));
    else
      EXPECT_FLOAT_EQ(results[i], expected);
  }
}

using Builtins = testing::TestWithParam<Builtin>;
INSTANTIATE_TEST_SUITE_P(, Builtins, testing::ValuesIn(builtins));

TEST_P(Builtins, AtElementExtent) {
  const auto [x, y] = getInputs(GetParam());
  expectResults(GetParam(), runOnElements(GetParam().expression, x, y),
                !GetParam().transcendental);
}

TEST_P(Builtins, AtTensorExtent) {
  const auto [x, y] = getInputs(GetParam());
  expectResults(GetParam(), runOnTensors(GetParam().expression, x, y),
                /*exact=*/true);
}

TEST(Precision, IsF64AtTensorExtentAndF32AtElementExtent) {
  EXPECT_EQ(runOnTensors("(%x + %y) - %x", {1}, {0x1p-40}), Floats{0x1p-40});
  EXPECT_EQ(runOnElements("(%x + %y) - %x", {1}, {0x1p-40}), Floats{0});
}

TEST(Given, TellsWhetherAHyperparameterIsSet) {
  const Rule rule = loadSpec(R"(optim.rule @r(%p: param, %g: grad) {
    %lr = optim.hyper "lr" = none in [0, inf)
    optim.update %p = select(given(%lr), %lr, -1)
  })");
  Model model(rule, {}, {{1}});
  for (const float lr : {0.0F, NAN, 2.0F}) {
    model.optimizer.setHyper(0, "lr", lr);
    model.optimizer.step();
    EXPECT_EQ(model.weights[0].getValues(), Floats{std::isnan(lr) ? -1 : lr});
  }
}

using Tables = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(, Tables,
                         testing::Values(2, 4, 8, 16, 32, 64, 128, 256));

TEST_P(Tables, GiveEachEntryAndWrapRound) {
  const int length = GetParam();
  std::string listed = "lookup(int(%x)";
  for (int i = 0; i < length; ++i)
    listed += ", " + std::to_string((i * i) + 3);
  listed += ")";
  const std::string tabulated =
      "tabulate(" + std::to_string(length) + ", @entry(int(%x), 3))";
  const std::string entry =
      "optim.func @entry(%i, %c) { optim.yield %i * %i + %c }\n";

  Floats indices;
  Floats expected;
  for (int i = -length - 1; i < 2 * length; ++i) {
    const int wrapped = (i + (2 * length)) % length;
    indices.push_back(static_cast<float>(i));
    expected.push_back(static_cast<float>((wrapped * wrapped) + 3));
  }
  for (const std::string &expression : {listed, tabulated}) {
    EXPECT_EQ(runOnElements(expression, indices, indices, entry), expected);
    EXPECT_EQ(runOnTensors(expression, indices, indices, entry), expected);
  }
}

/// The scales of a format that keeps `reduction` of %x over each block.
Floats reduceBlocks(const std::string &reduction, int64_t block,
                    const Floats &values) {
  const Rule rule = loadSpec("optim.format @probe : f32 block " +
                             std::to_string(block) + R"( scales ["result"]
    quantize(%x, %unsigned) { optim.yield %x, )" +
                             reduction + R"( }
    dequantize(%code, %result, %unsigned) { optim.yield %code }
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      %s = optim.state "s" : element
      optim.update %s = %g, %p = %p - %lr * %s
    })");
  Model model(rule, {.format = "probe"}, {{std::ssize(values)}});
  model.grads[0].assign(values);
  model.optimizer.step();
  return readState(model.optimizer, 0, "s_result").getValues();
}

using BlockReductions = testing::TestWithParam<int64_t>;
INSTANTIATE_TEST_SUITE_P(, BlockReductions, testing::Values(32, 256, 1024));

TEST_P(BlockReductions, CoverEachBlockAndNoLaneBeyondTheLast) {
  const int64_t block = GetParam();
  // Whole numbers sum exactly in any order. They are positive and are offset in
  // the spec, so that an idle lane of zero would show in each result.
  Floats values = makeNoise((2 * block) + 19, 1);
  for (float &value : values)
    value = std::round(std::fabs(value) * 1000);
  Floats sums;
  Floats lows;
  Floats highs;
  Floats holed = values;
  for (int64_t first = 0; first < std::ssize(values); first += block) {
    const auto part = std::span(values).subspan(
        first, std::min(block, std::ssize(values) - first));
    sums.push_back(std::accumulate(part.begin(), part.end(),
                                   static_cast<float>(part.size())));
    holed[first] = holed[first + part.size() - 1] = NAN;
    lows.push_back(std::ranges::min(part.subspan(1, part.size() - 2)));
    highs.push_back(-lows.back());
  }
  EXPECT_EQ(reduceBlocks("sum(%x + 1 over block)", block, values), sums);
  EXPECT_EQ(reduceBlocks("min(%x over block)", block, holed), lows);
  EXPECT_EQ(reduceBlocks("max(-%x over block)", block, holed), highs);
}

} // namespace
} // namespace fusestep::test
