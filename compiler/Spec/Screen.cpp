// The parser recurses without a limit into regions, attributes and types, and
// aliases can make a short text stand for a huge value.

#include "compiler/Spec/Screen.h"

#include "mlir/IR/Location.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace fusestep {
namespace {

constexpr size_t maxBrackets = 256;

bool isInWord(char c) {
  return llvm::isAlnum(c) || StringRef("_.$%@").contains(c);
}

/// Comments and strings are one token each.
StringRef takeToken(StringRef text) {
  if (text.starts_with("//"))
    return text.take_until([](char c) { return c == '\n' || c == '\r'; });
  if (text.front() == '"') {
    size_t end = 1;
    while (end < text.size() && text[end] != '"')
      end += text[end] == '\\' ? 2 : 1;
    return text.take_front(end + 1);
  }
  if (isInWord(text.front()))
    return text.take_while(isInWord);
  return text.take_front(text.starts_with("->") ? 2 : 1);
}

/// A `<` is a bracket only after a keyword; otherwise it compares.
void follow(StringRef token, StringRef previous, std::string &open) {
  const bool afterKeyword = !previous.empty() && llvm::isAlpha(previous[0]);
  if (token == "(" || token == "[" || token == "{" ||
      (token == "<" && afterKeyword))
    open += token[0];
  else if (token == ">" && open.ends_with('<'))
    open.pop_back();
  else if (token == ")" || token == "]" || token == "}")
    open.resize(std::max<size_t>(StringRef(open).rtrim('<').size(), 1) - 1);
}

} // namespace

LogicalResult screen(StringRef text, StringRef name, MLIRContext &context) {
  const auto complain = [&](const char *where) {
    const StringRef before = text.take_front(where - text.data());
    return emitError(FileLineColLoc::get(&context, name, before.count('\n') + 1,
                                         before.size() - before.rfind('\n')));
  };
  if (text.contains('\0'))
    return complain(text.data())
           << "expected text in UTF-8, found binary data or UTF-16";
  if (text.size() > maxSourceBytes)
    return complain(text.data())
           << "a spec may have at most " << maxSourceBytes << " bytes";

  std::string open;
  StringRef previous;
  for (StringRef rest = text.ltrim(); !rest.empty();) {
    const StringRef token = takeToken(rest);
    rest = rest.drop_front(token.size()).ltrim();
    if (token.starts_with("//"))
      continue;
    if (token.starts_with("affine_") ||
        (open.empty() && (token == "#" || token == "!")))
      return complain(token.data())
             << "a spec cannot have aliases or affine expressions";
    // The lexer would ask for an ellipsis.
    if (token.size() > 1 && token[0] == '.' && llvm::isDigit(token[1]))
      return complain(token.data()) << "expected a digit before the point";
    follow(token, previous, open);
    if (open.size() > maxBrackets)
      return complain(token.data())
             << "brackets nest more than " << maxBrackets << " deep";
    previous = token;
  }
  return success();
}

} // namespace fusestep
