#include "dialect/IR/Space.h"

using namespace mlir;

namespace fusestep::optim {

std::string Space::str() const {
  const auto spell = [](int64_t length) -> std::string {
    if (length > 0)
      return std::to_string(length);
    return length == weightRows ? "rows" : "columns";
  };
  return spell(rows) + ", " + spell(columns);
}

ParseResult parseSpace(OpAsmParser &parser, DenseI64ArrayAttr &space) {
  SmallVector<int64_t> lengths;
  const auto parseLength = [&]() -> ParseResult {
    int64_t &length = lengths.emplace_back(Space::weightRows);
    if (succeeded(parser.parseOptionalKeyword("rows")))
      return success();
    length = Space::weightColumns;
    if (succeeded(parser.parseOptionalKeyword("columns")))
      return success();
    return parser.parseInteger(length);
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseLength))
    return failure();
  space = parser.getBuilder().getDenseI64ArrayAttr(lengths);
  return success();
}

void printSpace(OpAsmPrinter &printer, Operation * /*op*/,
                DenseI64ArrayAttr space) {
  printer << '(' << Space::of(space).str() << ')';
}

} // namespace fusestep::optim
