#include "dialect/IR/ExprSyntax.h"

#include "support/Suggest.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"

#include <charconv>
#include <cmath>
#include <cstring>

using namespace mlir;

namespace fusestep::optim {
namespace {

/// A stretch of the source from the next token on, long enough for any number.
StringRef upcoming(AsmParser &parser) {
  const char *text = parser.getCurrentLocation().getPointer();
  return {text, strnlen(text, 128)};
}

/// The next word of the source, for a message.
std::string describeUpcoming(AsmParser &parser) {
  const StringRef word =
      upcoming(parser).take_front(24).take_until(llvm::isSpace);
  return word.empty() ? "the end of the file" : ("'" + word + "'").str();
}

/// Consumes one of the tokens that MLIR's lexer cuts a number such as `1e-8`
/// into.
ParseResult skipNumberToken(AsmParser &parser) {
  const StringRef text = upcoming(parser);
  if (!llvm::isDigit(text.front())) {
    StringRef exponent;
    return success(succeeded(parser.parseOptionalKeyword(&exponent)) ||
                   succeeded(parser.parseOptionalMinus()) ||
                   succeeded(parser.parseOptionalPlus()));
  }
  double real = 0;
  if (text.drop_while(llvm::isDigit).starts_with("."))
    return parser.parseFloat(real);
  APInt integer;
  const OptionalParseResult parsed = parser.parseOptionalInteger(integer);
  // Otherwise the lexer has reported a point before these digits.
  return parsed.has_value() ? *parsed : failure();
}

/// A recursive-descent parser. In an operation the leaves are SSA values, which
/// it gathers in `inputs`; in an attribute they are `arg(N)`.
class ExprParser {
public:
  explicit ExprParser(AsmParser &parser) : parser(parser) {}
  ExprParser(OpAsmParser &parser, UnresolvedOperands &inputs)
      : parser(parser), opParser(&parser), inputs(&inputs) {}

  /// Returns null after reporting an error, as do the private methods.
  ExprAttr parse(Precedence floor = Precedence::Or);

private:
  /// Bounds the recursion of everything that walks an expression.
  static constexpr unsigned maxDepth = 200;

  std::optional<Operator> parseInfix(Precedence floor);
  void suggestSpelling(SMLoc loc);
  ExprAttr parsePrefixed();
  ExprAttr parseOperand();
  ExprAttr parseCall(StringAttr callee);
  ExprAttr parseFunction(StringRef name, SMLoc loc);
  ExprAttr parseTabulate();
  ExprAttr parseReduction(StringRef name, SMLoc loc, ArrayRef<ExprAttr> args);
  ExprAttr parseExtent(Operator op, ArrayRef<ExprAttr> args, Extent first,
                       Extent last);
  ParseResult parseInto(SmallVectorImpl<ExprAttr> &list);
  ExprAttr make(Operator op, ArrayRef<ExprAttr> args, Attribute detail = {});
  ExprAttr fail(SMLoc loc, const Twine &message);
  ExprAttr failTooDeep();

  AsmParser &parser;
  OpAsmParser *opParser = nullptr;
  UnresolvedOperands *inputs = nullptr;
  unsigned nesting = 0;
  bool suggested = false;
  DenseMap<Attribute, unsigned> depths;
};

ExprAttr ExprParser::fail(SMLoc loc, const Twine &message) {
  parser.emitError(loc, message);
  return {};
}

ExprAttr ExprParser::failTooDeep() {
  return fail(parser.getCurrentLocation(),
              "nests more than " + Twine(maxDepth) +
                  " operators deep; name a part with 'optim.let'");
}

ExprAttr ExprParser::make(Operator op, ArrayRef<ExprAttr> args,
                          Attribute detail) {
  unsigned depth = 0;
  for (const ExprAttr arg : args) {
    if (!arg)
      return {};
    depth = std::max(depth, depths.lookup(arg) + 1);
  }
  if (depth > maxDepth)
    return failTooDeep();
  const auto expr = ExprAttr::get(parser.getContext(), op, args, detail);
  depths[expr] = depth;
  return expr;
}

ParseResult ExprParser::parseInto(SmallVectorImpl<ExprAttr> &list) {
  return success(static_cast<bool>(list.emplace_back(parse())));
}

ExprAttr ExprParser::parse(Precedence floor) {
  if (++nesting > maxDepth)
    return failTooDeep();
  ExprAttr left = parsePrefixed();
  bool compared = false;
  while (left) {
    const SMLoc loc = parser.getCurrentLocation();
    const std::optional<Operator> op = parseInfix(floor);
    if (!op) {
      suggestSpelling(loc);
      break;
    }
    const Precedence level = getInfo(*op).precedence;
    const bool compares = level == Precedence::Comparison;
    if (std::exchange(compared, compares) && compares)
      return fail(loc, "cannot chain comparisons; join them with 'and'");
    const auto tighter =
        static_cast<Precedence>(llvm::to_underlying(level) + 1);
    left = make(*op, {left, parse(tighter)});
  }
  --nesting;
  return left;
}

/// Consumes a binary operator that binds at least as tightly as `floor`.
std::optional<Operator> ExprParser::parseInfix(Precedence floor) {
  const auto allows = [&](Precedence level) { return level >= floor; };
  const auto orEqual = [&](Operator strict, Operator loose) {
    return succeeded(parser.parseOptionalEqual()) ? loose : strict;
  };
  if (allows(Precedence::Or) && succeeded(parser.parseOptionalKeyword("or")))
    return Operator::Or;
  if (allows(Precedence::And) && succeeded(parser.parseOptionalKeyword("and")))
    return Operator::And;
  if (allows(Precedence::Comparison)) {
    const StringRef text = upcoming(parser);
    for (const auto &[op, word] : comparisonWords)
      if (!opParser && succeeded(parser.parseOptionalKeyword(word)))
        return op;
    if (opParser && succeeded(parser.parseOptionalLess()))
      return orEqual(Operator::Less, Operator::LessEqual);
    if (opParser && succeeded(parser.parseOptionalGreater()))
      return orEqual(Operator::Greater, Operator::GreaterEqual);
    if (text.starts_with("==") && !parser.parseEqual() && !parser.parseEqual())
      return Operator::Equal;
  }
  if (allows(Precedence::Sum)) {
    if (succeeded(parser.parseOptionalPlus()))
      return Operator::Add;
    if (succeeded(parser.parseOptionalMinus()))
      return Operator::Sub;
  }
  if (allows(Precedence::Product)) {
    if (succeeded(parser.parseOptionalStar()))
      return Operator::Mul;
    if (succeeded(parser.parseOptionalSlash()))
      return Operator::Div;
  }
  return std::nullopt;
}

/// MLIR's lexer has already refused these, without saying what to write.
void ExprParser::suggestSpelling(SMLoc loc) {
  const StringRef text = upcoming(parser);
  if ((text.starts_with("!=") || text.starts_with("^ ")) &&
      !std::exchange(suggested, true))
    emitError(parser.getEncodedSourceLoc(loc),
              text.front() == '^' ? "there is no '^'; write pow(a, b)"
                                  : "there is no '!='; write not (a == b)");
}

ExprAttr ExprParser::parsePrefixed() {
  if (succeeded(parser.parseOptionalKeyword("not")))
    return make(Operator::Not, parse(Precedence::Not));
  if (succeeded(parser.parseOptionalMinus()))
    return make(Operator::Neg, parse(Precedence::Negation));
  if (succeeded(parser.parseOptionalLParen())) {
    const ExprAttr inner = parse();
    return inner && !parser.parseRParen() ? inner : ExprAttr();
  }

  const SMLoc loc = parser.getCurrentLocation();
  const char first = *loc.getPointer();
  if (opParser && first == '%')
    return parseOperand();
  if (double value = 0; llvm::isDigit(first))
    return parseNumber(parser, value)
               ? ExprAttr()
               : ExprAttr::getNumber(parser.getContext(), value);
  if (succeeded(parser.parseOptionalKeyword("inf")))
    return ExprAttr::getNumber(parser.getContext(), HUGE_VAL);
  if (StringAttr callee; succeeded(parser.parseOptionalSymbolName(callee)))
    return parseCall(callee);

  const std::string found = describeUpcoming(parser);
  if (StringRef name; succeeded(parser.parseOptionalKeyword(&name)) &&
                      succeeded(parser.parseOptionalLParen()))
    return parseFunction(name, loc);
  return fail(loc, "expected a %value, a number or a call, found " + found);
}

ExprAttr ExprParser::parseOperand() {
  OpAsmParser::UnresolvedOperand operand;
  if (opParser->parseOperand(operand))
    return {};
  if (operand.name.contains('-'))
    return fail(operand.location, "reads '" + operand.name +
                                      "' as one name; put spaces round '-'");
  const auto *known = llvm::find_if(*inputs, [&](const auto &input) {
    return input.name == operand.name && input.number == operand.number;
  });
  const unsigned index = known - inputs->begin();
  if (known == inputs->end())
    inputs->push_back(operand);
  return ExprAttr::getInput(parser.getContext(), index);
}

ExprAttr ExprParser::parseCall(StringAttr callee) {
  SmallVector<ExprAttr> args;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren,
                                     [&] { return parseInto(args); }))
    return {};
  return make(Operator::Call, args, FlatSymbolRefAttr::get(callee));
}

/// Parses what follows `name(`.
ExprAttr ExprParser::parseFunction(StringRef name, SMLoc loc) {
  if (unsigned index = 0; !opParser && name == "arg")
    return parser.parseInteger(index) || parser.parseRParen()
               ? ExprAttr()
               : ExprAttr::getInput(parser.getContext(), index);

  const auto *info = llvm::find_if(getOperators(), [&](const OperatorInfo &i) {
    return i.spelling == name && i.precedence == Precedence::Atom;
  });
  if (info == getOperators().end())
    return fail(loc,
                "has no built-in function '" + name +
                    "'; a function of your own is called as '@" + name + "'" +
                    suggest(name, getOperators(), &OperatorInfo::spelling));
  if (info->op == Operator::Tabulate)
    return parseTabulate();
  if (info->op == Operator::Size)
    return parseExtent(Operator::Size, {}, Extent::Tensor, Extent::Column);

  SmallVector<ExprAttr> args;
  if (parser.parseCommaSeparatedList([&] { return parseInto(args); }))
    return {};
  if (succeeded(parser.parseOptionalKeyword("over")))
    return parseReduction(name, loc, args);
  if (info->op == Operator::Quantile)
    return fail(loc, "expected 'quantile(value, weight, fraction over group)'");
  if (isReduction(info->op))
    return fail(loc, "expected '" + name + "(value over extent)'");
  if (parser.parseRParen())
    return {};
  const int count = static_cast<int>(args.size());
  if (info->op == Operator::Lookup && !isTableLength(count - 1))
    return fail(loc, "expected a table whose length is a power of two from 2 "
                     "to 256, found " +
                         Twine(count - 1));
  if (info->arity != OperatorInfo::variadic && info->arity != count)
    return fail(loc, "expected " + Twine(info->arity) + " argument(s) for '" +
                         name + "', found " + Twine(count));
  if (info->op == Operator::Repeat &&
      (args[1].getOp() != Operator::Call || args[1].getArgs().empty()))
    return fail(loc, "expected 'repeat(count, @function(value, ...))'");
  return make(info->op, args);
}

ExprAttr ExprParser::parseTabulate() {
  const SMLoc loc = parser.getCurrentLocation();
  int64_t length = 0;
  if (parser.parseInteger(length) || parser.parseComma())
    return {};
  const ExprAttr call = parse();
  if (!call || parser.parseRParen())
    return {};
  if (!isTableLength(length) || call.getOp() != Operator::Call ||
      call.getArgs().empty())
    return fail(loc, "expected 'tabulate(length, @function(index, ...))', with "
                     "a length that is a power of two from 2 to 256");
  return make(Operator::Tabulate, call,
              parser.getBuilder().getI64IntegerAttr(length));
}

/// Parses what follows `name(args over`.
ExprAttr ExprParser::parseReduction(StringRef name, SMLoc loc,
                                    ArrayRef<ExprAttr> args) {
  const auto *info = llvm::find_if(getOperators(), [&](const OperatorInfo &i) {
    return i.spelling == name && isReduction(i.op);
  });
  if (info == getOperators().end())
    return fail(loc, "expected 'sum', 'mean', 'max', 'min' or 'quantile' "
                     "before 'over', found '" +
                         name + "'");
  if (info->arity != std::ssize(args))
    return fail(loc, "expected " + Twine(info->arity) +
                         " argument(s) before 'over', found " +
                         Twine(args.size()));
  return parseExtent(info->op, args, Extent::Global,
                     info->op == Operator::Quantile ? Extent::Group
                                                    : Extent::Block);
}

/// Parses `extent)`, for one of the extents from `first` to `last`.
ExprAttr ExprParser::parseExtent(Operator op, ArrayRef<ExprAttr> args,
                                 Extent first, Extent last) {
  const SMLoc loc = parser.getCurrentLocation();
  const std::string found = describeUpcoming(parser);
  StringRef word;
  std::ignore = parser.parseOptionalKeyword(&word);
  std::string choices;
  for (const Extent extent : llvm::enum_seq_inclusive(
           first, last, llvm::force_iteration_on_noniterable_enum)) {
    if (word == stringifyExtent(extent))
      return parser.parseRParen()
                 ? ExprAttr()
                 : make(op, args, ExtentAttr::get(parser.getContext(), extent));
    if (extent != first)
      choices += extent == last ? " or " : ", ";
    choices += stringifyExtent(extent);
  }
  return fail(loc, "expected " + choices + ", found " +
                       (word.empty() ? found : "'" + word.str() + "'"));
}

/// Parses a comma-separated list of expressions, each after its `prefix`.
ParseResult parseList(OpAsmParser &parser, UnresolvedOperands &inputs,
                      ArrayAttr &exprs, function_ref<ParseResult()> prefix) {
  SmallVector<Attribute> list;
  if (parser.parseCommaSeparatedList([&] {
        return success(!prefix() &&
                       list.emplace_back(ExprParser(parser, inputs).parse()));
      }))
    return failure();
  exprs = parser.getBuilder().getArrayAttr(list);
  return success();
}

} // namespace

ParseResult parseNumber(AsmParser &parser, double &value) {
  const double sign = succeeded(parser.parseOptionalMinus()) ? -1 : 1;
  if (succeeded(parser.parseOptionalKeyword("inf"))) {
    value = sign * HUGE_VAL;
    return success();
  }
  const SMLoc loc = parser.getCurrentLocation();
  const StringRef text = upcoming(parser);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (text.empty() || !llvm::isDigit(text.front()) || error != std::errc() ||
      llvm::isAlnum(*end) || *end == '.' || *end == '_')
    return parser.emitError(loc, "expected a number that fits f64, found ")
           << describeUpcoming(parser);
  value *= sign;
  while (upcoming(parser).data() < end)
    if (skipNumberToken(parser))
      return failure();
  return success();
}

ParseResult parseExpr(OpAsmParser &parser, UnresolvedOperands &inputs,
                      ArrayAttr &exprs) {
  const ExprAttr expr = ExprParser(parser, inputs).parse();
  if (expr)
    exprs = parser.getBuilder().getArrayAttr(expr);
  return success(static_cast<bool>(expr));
}

ParseResult parseExprs(OpAsmParser &parser, UnresolvedOperands &inputs,
                       ArrayAttr &exprs) {
  return parseList(parser, inputs, exprs, [] { return success(); });
}

ParseResult parseAssignments(OpAsmParser &parser, UnresolvedOperands &targets,
                             UnresolvedOperands &inputs, ArrayAttr &exprs) {
  return parseList(parser, inputs, exprs, [&] {
    return failure(parser.parseOperand(targets.emplace_back()) ||
                   parser.parseEqual());
  });
}

Attribute ExprAttr::parse(AsmParser &parser, Type /*type*/) {
  if (parser.parseLess())
    return {};
  const ExprAttr expr = ExprParser(parser).parse();
  return expr && !parser.parseGreater() ? expr : ExprAttr();
}

} // namespace fusestep::optim
