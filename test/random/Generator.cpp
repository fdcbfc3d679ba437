#include "test/random/Generator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace fusestep::test {
namespace {

using std::string;

/// The bits of an extent include those of all that are coarser.
enum Extent : uint8_t {
  Global = 0,
  Group = 1,
  Tensor = 3,
  Matrix = 7,
  Row = 15,
  Column = 23,
  Element = 31,
};

string getName(Extent extent) {
  return std::map<Extent, string>{{Global, "global"},  {Group, "group"},
                                  {Tensor, "tensor"},  {Matrix, "matrix"},
                                  {Row, "row"},        {Column, "column"},
                                  {Element, "element"}}
      .at(extent);
}

bool fits(Extent extent, Extent within) { return (extent & ~within) == 0; }

struct Value {
  string text;
  Extent extent = Global;
  /// On its magnitude.
  double bound = 4;
  bool used = false;
};

/// A, B and C stand for values, K for a constant from 1/4 to 3, and N for one
/// from 0 to 3. If none of these exceeds m, nor does the result `factor` times
/// m to the `power`.
struct Form {
  const char *text;
  double factor = 1;
  int power = 1;
};

// clang-format off
constexpr auto smooth = std::to_array<Form>({
    {"A + B", 2}, {"A - B", 2}, {"A * B", 1, 2}, {"-A"}, {"K * A", 3}, {"A / K", 4}, {"K - A", 2},
    {"A * B + C", 2, 2}, {"A - B * C", 2, 2}, {"A * B * C", 1, 3}, {"A * B - C * K", 2, 2},
    {"A / (abs(B) + K)", 4}, {"A * B / (C * C + K)", 4, 2}, {"A / (-K - abs(B)) * C", 4, 2},
    {"sqrt(abs(A) + K)"}, {"A / sqrt(B * B + K)", 2}, {"log(abs(A) + K)"}, {"tanh(A)", 1, 0},
    {"exp(clamp(A, -9, 2))", 8, 0}, {"asin(clamp(A, -0.9, 0.9))", 2, 0},
    {"pow(A, 2)", 1, 2}, {"pow(A, 3)", 1, 3}, {"pow(abs(A) + K, -1)", 4, 0},
    {"pow(abs(A) + K, 0.5)"}, {"pow(abs(A) + K, -0.5)", 2, 0}, {"pow(abs(A) + K, 0.75)", 2},
    {"pow(K, clamp(A, -2, 2))", 16, 0}, {"pow(A, N)", 1, 3}, {"A * N + N", 4},
    {"min(A, B)"}, {"max(A, B)"}, {"max(0, A)"}, {"clamp(A, B, C)"}, {"abs(A)"},
    {"A * %a * %b / %t", 2}, {"A / %b * B * %a", 1, 2},
    {"@mix(A, B, K)", 7}, {"repeat(N, @mix(A, B, 0.25))"}, {"ldexp(abs(A) + K, N - 2)", 4}});

constexpr auto abrupt = std::to_array<Form>({
    {"select(A < B, C, K)"}, {"select(A >= 0, B, C)"}, {"select(A, B, C)"},
    {"select(A > 0, sqrt(A), B)"}, {"select(A > K, log(A), N)"},
    {"select(%on, A, B) + %on", 2}, {"select(%t > N, A, B) + %t", 3},
    {"select(given(%unset), %unset, A) + %a", 2},
    {"A > B", 1, 0}, {"A <= 0", 1, 0}, {"sign(A) == sign(B)", 1, 0}, {"not A", 1, 0},
    {"A > 0 and B < K", 1, 0}, {"A < 0 or not B > 0", 1, 0}, {"finite(sqrt(A))", 1, 0},
    {"sign(A)", 1, 0}, {"sign(A) * B"}, {"copysign(A, B + 0.001)"}, {"(A > 0) - (B > 0) * N", 4, 0},
    {"floor(A * 7.3)", 9}, {"round(A * 7.3)", 9}, {"int(A * 7.3)", 8}, {"bf16(A)", 2},
    {"bitand(int(A * 73), 13)", 13, 0}, {"shr(int(A * 73), N)", 73},
    {"exponent(abs(A) + 0.001)", 16, 0}, {"ldexp(K, bitand(int(A * 73), 3))", 24, 0},
    {"frombits(bitand(bits(abs(A) + K), -1048576))", 2},
    {"lookup(int(A * 73), K, N)", 3, 0}, {"lookup(int(A * 73), K, -1, N, 0.7, 2, K, -0.3, N)", 3, 0},
    {"tabulate(32, @entry(int(A * 73) + N, K))", 48, 0},
    {"tabulate(256, @entry(int(A * 730), K))", 48, 0}});

constexpr auto branches = std::to_array<Form>({
    {"select(%some, A, B)"}, {"select(%some, K, A)"}, {"select(%some and %on, A, B) + %on", 2},
    {"select(%some or A > 0, B, K)"}, {"repeat(%some * N, @mix(A, B, 0.25))"}});
// clang-format on

/// A product of three such values fits an integer.
constexpr double maxBound = 500;
constexpr double stateBound = 30;

class Generator {
public:
  explicit Generator(Dice &dice) : dice(dice) {}

  string run() {
    declare();
    for (int64_t count = 2 + dice.below(10); count > 0; --count)
      addValue();
    for (const Value &state : states)
      update(state);
    // NOLINTNEXTLINE(modernize-loop-convert): each may add another.
    for (size_t index = 0; index < shapedStates.size(); ++index) {
      const auto [state, shape] = shapedStates[index];
      updates += state + " = " + addProductTo(state, shape) + ", ";
    }
    string total = take(Element).text;
    for (const Value &value : values)
      if (!value.used)
        total += " + " + value.text;
    total = "%lr * clamp(" + total + ", -30, 30)";
    if (multiplies && dice.oneIn(2))
      total = "%lr * matmul(" + total + " + %g, matmul(transpose(%g), %g))";
    return "optim.func @mix(%x, %y, %s) {\n"
           "  optim.yield %x + %s * (%y - %x)\n}\n"
           "optim.func @entry(%i, %k) {\n"
           "  optim.yield sqrt(%i) * %k\n}\n"
           "optim.rule @random(%p: param, %g: grad, %t: step) {\n" +
           body + "  optim.update " + updates + "%p = %p - " + total + "\n}\n";
  }

private:
  void declare() {
    body = "  %lr = optim.hyper \"lr\" = 0.02 in [0, inf)\n"
           "  %a, %b = optim.hyper \"pair\" = (0.9, -1.7) in (-inf, inf)\n"
           "  %unset = optim.hyper \"unset\" = none in (0, inf)\n"
           "  %on = optim.option \"on\" = ";
    body += dice.oneIn(2) ? "true\n" : "false\n";
    values = {{"%a", Group, 1, true},   {"%b", Group, 2, true},
              {"%t", Tensor, 4, true},  {"%on", Global, 1, true},
              {"%p", Element, 3, true}, {"%g", Element, 2}};
    if (dice.oneIn(6)) {
      const string trait = dice.pick({"axes", "axes", "aspect", "epsilon"});
      body += "  %trait = optim.trait \"" + trait + "\"\n";
      values.push_back({"%trait", Tensor});
      body += "  %some = optim.let %trait > ";
      body += trait == "axes" ? "1\n" : "0.0001\n";
      condition = dice.pick({"%trait", "%some", "%some"});
    }
    for (int64_t count = dice.below(4); count > 0; --count) {
      const Extent extent = dice.pick({Element, Element, Element, Element, Row,
                                       Column, Matrix, Tensor, Group});
      string kind = getName(extent);
      if (extent == Element)
        kind += dice.pick({"", "", "", ", nonnegative", ", precise"});
      states.push_back({addState(kind, extent), extent, stateBound});
      values.push_back(states.back());
      if (kind.ends_with("nonnegative"))
        nonnegative.push_back(states.back().text);
    }
    multiplies = dice.oneIn(6);
    narrow = dice.oneIn(5);
  }

  string makeName() { return "v" + std::to_string(names++); }

  string addState(const string &kind, Extent extent, bool optional = true) {
    const string name = makeName();
    body += "  %" + name + " = optim.state \"" + name + "\" : " + kind;
    if (optional && dice.oneIn(8))
      body += " if " + (extent == Group ? "%on" : condition);
    body += '\n';
    return '%' + name;
  }

  string let(const string &text) {
    const string name = '%' + makeName();
    body += "  " + name + " = optim.let " + text + '\n';
    return name;
  }

  Value &add(Value value) {
    if (value.bound > maxBound) {
      value.text = "clamp(" + value.text + ", -20, 20)";
      value.bound = 20;
    }
    return values.emplace_back(
        Value{let(value.text), value.extent, value.bound});
  }

  /// Prefers values that nothing uses yet, which makes chains.
  Value take(Extent within, Extent atLeast = Global) {
    std::vector<Value *> choices;
    for (Value &value : values)
      if (fits(value.extent, within) && fits(atLeast, value.extent))
        choices.insert(
            choices.end(),
            (value.used ? 1 : 4) * (value.extent == within ? 3UL : 1), &value);
    Value &chosen = *dice.among(choices);
    chosen.used = true;
    return chosen;
  }

  Value fill(const Form &form, Extent within, Extent atLeast = Global) {
    Value result;
    std::map<char, string> operands;
    const std::string_view text = form.text;
    for (const char letter : text) {
      if (letter == 'K') {
        result.text += dice.pick({"0.25", "0.3", "0.5", "1", "1.1", "2", "3"});
      } else if (letter == 'N') {
        result.text += std::to_string(dice.below(4));
      } else if (letter < 'A' || letter > 'C') {
        result.text += letter;
      } else {
        if (!operands.contains(letter)) {
          const Value operand = take(within, atLeast);
          operands[letter] = operand.text;
          result.extent = Extent(result.extent | operand.extent);
          result.bound = std::max(result.bound, operand.bound);
        }
        result.text += operands[letter];
      }
    }
    // Some forms name the step or a hyperparameter themselves.
    if (text.find("%t") != string::npos)
      result.extent = Extent(result.extent | Tensor);
    if (text.find("%a") != string::npos)
      result.extent = Extent(result.extent | Group);
    result.bound = form.factor * std::pow(result.bound, form.power);
    return result;
  }

  void addValue() {
    const int64_t kind = dice.below(20);
    const Extent extent = dice.among(values).extent;
    const Extent within = dice.oneIn(2) ? Element : extent;
    if (multiplies && dice.oneIn(4))
      add(drawMatrix("rc", 3));
    else if (condition != "%on" && dice.oneIn(3))
      addBranch(within);
    else if (kind < 3)
      addReduction(
          dice.pick({Row, Row, Column, Column, Matrix, Tensor, Group, Global}));
    else if (kind == 3)
      addSpecial();
    else
      add(fill(kind < 9 ? dice.among(abrupt) : dice.among(smooth), within));
  }

  void addReduction(Extent to) {
    if (fits(to, Group) && dice.oneIn(4)) {
      const Value x = take(Tensor, Tensor);
      add({"quantile(" + x.text + ", size(tensor), 0.37 over group)", Group,
           x.bound});
      return;
    }
    Value x = take(Element, Extent(to | Tensor) == to ? Element : Tensor);
    for (const Value &value : values)
      if (value.extent != to && fits(Extent(to | Tensor), value.extent) &&
          value.extent != Element && dice.oneIn(4))
        x = value;
    const string kind = dice.pick({"sum", "mean", "max", "min"});
    add({kind + '(' + x.text + " over " + getName(to) + ')', to,
         x.bound * (kind == "sum" ? 1e5 : 1)});
  }

  /// Often round a reduction across tensors, which only some then read.
  void addBranch(Extent within) {
    if (!dice.oneIn(3))
      addReduction(dice.pick({Group, Global}));
    Value value = fill(dice.among(branches), within);
    value.extent = Extent(value.extent | Tensor);
    add(value);
  }

  void addSpecial() {
    if (dice.oneIn(4)) {
      add({"random(" + std::to_string(dice.below(3)) + ") / 16777216",
           Element});
    } else if (dice.oneIn(3)) {
      add({"log(size(" + getName(dice.pick({Tensor, Matrix, Row, Column})) +
               "))",
           Tensor, 12});
    } else {
      const string length = let(
          dice.pick({"1", "2", "3", "7", "8", "9", "16", "31", "33", "64"}));
      const string window =
          addState("element, window " + length, Element, /*optional=*/false);
      string next = "push(" + window + ", " + take(Element).text + " > 0)";
      if (dice.oneIn(3))
        next = "select(" + take(Element).text + " < 0.01, " + next + ", " +
               window + ')';
      next = let(next);
      updates += window + " = " + next + ", ";
      const string count = dice.pick({"ones(", "flips("});
      add({count + dice.pick({next, next, window}) + ')', Element, 64});
    }
  }

  /// A scalar for each tensor, of magnitude 2 at most.
  string drawScalar() {
    if (dice.oneIn(4))
      return "tanh(" + take(Tensor).text + ')';
    return dice.pick({"0.5", "-1", "%a", "%b"});
  }

  /// `shape` is two of 'r' and 'c', for the weight's lengths, and 'k'.
  Value drawMatrix(const string &shape, int depth) {
    std::vector<Value> &known = matrices[shape];
    if (!known.empty() && dice.oneIn(depth > 0 ? 5 : 2))
      return dice.among(known);
    if (depth <= 0 && shape == "rc")
      return dice.oneIn(2) ? Value{"%g", Element, 0.5} : take(Element, Element);
    if (shape == "cr" || shape == "kr" || shape == "ck") {
      const Value turned = drawMatrix({shape[1], shape[0]}, depth);
      return {"transpose(" + turned.text + ')', Element, turned.bound};
    }
    if (depth <= 0 && shape[0] != shape[1])
      return known.empty() ? addShapedState(shape) : known.front();

    const int64_t kind = depth > 0 ? dice.below(10) : dice.below(4);
    Value result =
        kind < 4 ? drawProduct(shape, depth) : drawMatrix(shape, depth - 1);
    if (kind == 4) {
      result.text = drawScalar() + " * " + result.text;
    } else if (kind == 5) {
      result.text = (dice.oneIn(2) ? "bf16(" : "-(") + result.text + ')';
    } else if (kind > 5) {
      const Value other = drawMatrix(shape, depth - 1);
      const string scalar = drawScalar();
      if (kind == 6)
        result.text = "select(" + take(Tensor).text + " > 1.5, " + result.text +
                      ", " + other.text + ')';
      else
        result.text +=
            dice.pick<string>({" + ", " - ", " - " + scalar + " * "}) +
            other.text;
      result.bound += other.bound;
    }
    if (result.bound > 3e5)
      result = {"tanh(" + result.text + ')', Element, 1};
    return known.emplace_back(Value{let(result.text), Element, result.bound});
  }

  Value drawProduct(const string &shape, int depth) {
    char inner = dice.pick({'r', 'r', 'c', 'c', 'k'});
    // The recursion must come to the weight's shape or a state's.
    if (depth <= 0)
      inner = shape[0] == 'r' ? 'c' : 'r';
    Value left = drawMatrix({shape[0], inner}, depth - 1);
    // A transposed square cannot be added to another, but its product can.
    Value right =
        shape[0] == shape[1] && dice.oneIn(2)
            ? Value{"transpose(" + left.text + ')', Element, left.bound}
            : drawMatrix({inner, shape[1]}, depth - 1);
    if (narrow) {
      left.text = "bf16(" + left.text + ')';
      right.text = "bf16(" + right.text + ')';
    }
    return {"matmul(" + left.text + ", " + right.text + ')', Element,
            40 * left.bound * right.bound};
  }

  Value addShapedState(const string &shape) {
    if (rank.empty())
      rank = let(dice.pick({"1", "3", "16", "17"}));
    const string own = let("0");
    const string state = addState(
        "element, shape(" +
            (shape == "rk" ? own + ", " + rank : rank + ", " + own) + ')',
        Element, /*optional=*/false);
    shapedStates.emplace_back(state, shape);
    return matrices[shape].emplace_back(Value{
        let("tanh(" + state + " + random(1) / 16777216 - 0.5)"), Element, 1});
  }

  /// With no clamp, so that a library may write it in place.
  string addProductTo(const string &old, const string &shape) {
    const Value product = drawMatrix(shape, 2);
    const auto sum = dice.pick<string>({old, "%a * " + old, "0.5 * " + old});
    return sum + (dice.oneIn(2) ? " + " : " - ") +
           (product.bound > 3e3 ? "0.0001" : "0.01") + " * " + product.text;
  }

  void update(const Value &state) {
    if (multiplies && state.extent == Element &&
        std::ranges::count(nonnegative, state.text) == 0 && dice.oneIn(2)) {
      updates += state.text + " = " + addProductTo(state.text, "rc") + ", ";
      return;
    }
    if (state.extent != Element && !dice.oneIn(4))
      addReduction(state.extent);
    Value next = take(state.extent);
    if (std::ranges::count(nonnegative, state.text) != 0)
      next.text = "abs(" + next.text + ')';
    if (next.bound > stateBound)
      next.text = "clamp(" + next.text + ", -30, 30)";
    if (dice.oneIn(2))
      next.text = "@mix(" + state.text + ", " + next.text + ", %a)";
    updates += state.text + " = " + next.text + ", ";
  }

  Dice &dice;
  string body;
  string updates;
  /// What decides whether optional state exists.
  string condition = "%on";
  std::vector<Value> values;
  std::vector<Value> states;
  std::vector<string> nonnegative;
  int names = 0;
  /// By shape.
  std::map<string, std::vector<Value>> matrices;
  std::vector<std::pair<string, string>> shapedStates;
  string rank;
  bool multiplies = false;
  /// Products are of bf16.
  bool narrow = false;
};

} // namespace

string generateRule(Dice &dice) { return Generator(dice).run(); }

} // namespace fusestep::test
