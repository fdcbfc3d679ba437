#include "dialect/IR/SpecSyntax.h"

#include "dialect/IR/ExprSyntax.h"

#include <array>
#include <cmath>

using namespace mlir;

namespace fusestep::optim {
namespace {

constexpr std::array<StringLiteral, 3> ruleArguments = {"param", "grad",
                                                        "step"};

using Arguments = SmallVector<OpAsmParser::Argument>;

/// Parses `(%a suffix, %b suffix)`.
ParseResult parseArguments(OpAsmParser &parser, Arguments &arguments,
                           function_ref<ParseResult()> suffix) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, [&] {
    OpAsmParser::Argument &argument = arguments.emplace_back();
    argument.type = ValueType::get(parser.getContext());
    return failure(parser.parseArgument(argument) || suffix());
  });
}

/// Parses one end of a range, and tells whether it is open.
ParseResult parseBracket(OpAsmParser &parser, bool closing, bool &open) {
  open = succeeded(closing ? parser.parseOptionalRParen()
                           : parser.parseOptionalLParen());
  if (open)
    return success();
  return closing ? parser.parseRSquare() : parser.parseLSquare();
}

} // namespace

ParseResult parseFunction(OpAsmParser &parser, Region &body) {
  Arguments arguments;
  return failure(parseArguments(parser, arguments, [] { return success(); }) ||
                 parser.parseRegion(body, arguments));
}

void printFunction(OpAsmPrinter &printer, Operation * /*op*/, Region &body) {
  printer << '(';
  printer.printOperands(body.getArguments());
  printer << ") ";
  printer.printRegion(body, /*printEntryBlockArgs=*/false);
}

ParseResult parseCodec(OpAsmParser &parser, Region &quantize,
                       Region &dequantize) {
  if (failed(parser.parseOptionalKeyword("quantize")))
    return success();
  return failure(parseFunction(parser, quantize) ||
                 parser.parseKeyword("dequantize") ||
                 parseFunction(parser, dequantize));
}

void printCodec(OpAsmPrinter &printer, Operation *op, Region &quantize,
                Region &dequantize) {
  if (quantize.empty())
    return;
  printer << "quantize";
  printFunction(printer, op, quantize);
  printer << " dequantize";
  printFunction(printer, op, dequantize);
}

ParseResult
parseStateFlags(OpAsmParser &parser, UnitAttr &nonnegative, UnitAttr &precise,
                std::optional<OpAsmParser::UnresolvedOperand> &preciseIf,
                std::optional<OpAsmParser::UnresolvedOperand> &window,
                SmallVectorImpl<OpAsmParser::UnresolvedOperand> &shape) {
  while (succeeded(parser.parseOptionalComma())) {
    const SMLoc loc = parser.getCurrentLocation();
    StringRef flag;
    if (parser.parseKeyword(&flag))
      return failure();
    if (flag == "precise" && succeeded(parser.parseOptionalLParen())) {
      if (parser.parseOperand(preciseIf.emplace()) || parser.parseRParen())
        return failure();
    } else if (flag == "nonnegative" || flag == "precise") {
      (flag == "precise" ? precise : nonnegative) =
          parser.getBuilder().getUnitAttr();
    } else if (flag != "window" && flag != "shape") {
      return parser.emitError(loc,
                              "expected 'nonnegative', 'precise', 'window' ")
             << "or 'shape', found '" << flag << "'";
    } else if (flag == "window" ? parser.parseOperand(window.emplace())
                                : parser.parseOperandList(
                                      shape, AsmParser::Delimiter::Paren)) {
      return failure();
    }
  }
  return success();
}

void printStateFlags(OpAsmPrinter &printer, Operation * /*op*/,
                     UnitAttr nonnegative, UnitAttr precise, Value preciseIf,
                     Value window, OperandRange shape) {
  printer << (nonnegative ? ", nonnegative" : "")
          << (precise ? ", precise" : "");
  if (preciseIf)
    printer << ", precise(" << preciseIf << ')';
  if (window)
    printer << ", window " << window;
  if (!shape.empty())
    printer << ", shape(" << shape << ')';
}

ParseResult parseSetting(OpAsmParser &parser, Attribute &value) {
  const SMLoc loc = parser.getCurrentLocation();
  if (parser.parseAttribute(value))
    return failure();
  if (auto number = dyn_cast<IntegerAttr>(value);
      !number || !(isa<BoolAttr>(value) || number.getType().isInteger(64)))
    return parser.emitError(loc, "expected true, false or a whole number");
  return success();
}

void printSetting(OpAsmPrinter &printer, Operation * /*op*/, Attribute value) {
  printer.printAttributeWithoutType(value);
}

ParseResult RuleOp::parse(OpAsmParser &parser, OperationState &result) {
  auto &properties = result.getOrAddProperties<Properties>();
  Arguments arguments;
  const auto parseKind = [&]() -> ParseResult {
    const size_t index = arguments.size() - 1;
    if (index < ruleArguments.size() && !parser.parseOptionalColon() &&
        !parser.parseOptionalKeyword(ruleArguments[index]))
      return success();
    return parser.emitError(arguments.back().ssaName.location,
                            "expected the arguments (%p: param, %g: grad) or "
                            "(%p: param, %g: grad, %t: step)");
  };
  if (parser.parseSymbolName(properties.sym_name) ||
      parseArguments(parser, arguments, parseKind))
    return failure();
  if (std::string title; succeeded(parser.parseOptionalString(&title)))
    properties.title = parser.getBuilder().getStringAttr(title);
  return parser.parseRegion(*result.addRegion(), arguments);
}

void RuleOp::print(OpAsmPrinter &printer) {
  printer << ' ';
  printer.printSymbolName(getSymName());
  printer << '(';
  llvm::interleaveComma(getBody().getArguments(), printer, [&](auto argument) {
    printer << argument << ": " << ruleArguments[argument.getArgNumber()];
  });
  printer << ") ";
  if (getTitle())
    printer << getTitleAttr() << ' ';
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

ParseResult HyperOp::parse(OpAsmParser &parser, OperationState &result) {
  std::string name;
  SmallVector<double> defaults;
  const auto parseDefault = [&]() -> ParseResult {
    double &value = defaults.emplace_back(NAN);
    if (succeeded(parser.parseOptionalKeyword("none")))
      return success();
    return parseNumber(parser, value);
  };
  if (parser.parseString(&name) || parser.parseEqual())
    return failure();
  if (succeeded(parser.parseOptionalLParen())
          ? parser.parseCommaSeparatedList(parseDefault) || parser.parseRParen()
          : failed(parseDefault()))
    return failure();

  double low = 0;
  double high = 0;
  bool lowOpen = false;
  bool highOpen = false;
  if (parser.parseKeyword("in", " and a range, such as [0, inf)") ||
      parseBracket(parser, /*closing=*/false, lowOpen) ||
      parseNumber(parser, low) || parser.parseComma() ||
      parseNumber(parser, high) ||
      parseBracket(parser, /*closing=*/true, highOpen))
    return failure();

  OpBuilder builder(parser.getContext());
  const SmallVector<Type> types(defaults.size(), builder.getType<ValueType>());
  build(builder, result, types, name, defaults, APFloat(low), lowOpen,
        APFloat(high), highOpen);
  return success();
}

std::string HyperOp::getRangeText() {
  return (getLowOpen() ? "(" : "[") + formatNumber(getLow().convertToDouble()) +
         ", " + formatNumber(getHigh().convertToDouble()) +
         (getHighOpen() ? ")" : "]");
}

void HyperOp::print(OpAsmPrinter &printer) {
  const bool tuple = getDefaults().size() > 1;
  printer << ' ' << getNameAttr() << " = " << (tuple ? "(" : "");
  llvm::interleaveComma(getDefaults(), printer, [&](double value) {
    printer << (std::isnan(value) ? "none" : formatNumber(value));
  });
  printer << (tuple ? ")" : "") << " in " << getRangeText();
}

void HyperOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  for (const OpResult value : getValues())
    setName(value, getName());
}

void OptionOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getValue(), getName());
}

void TraitOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getValue(), getTrait());
}

void StateOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getValue(), getName());
}

} // namespace fusestep::optim
