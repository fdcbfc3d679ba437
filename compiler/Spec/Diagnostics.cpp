#include "compiler/Spec/Diagnostics.h"

#include "compiler/Spec/Sources.h"
#include "support/Suggest.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

namespace fusestep {
namespace {

StringRef takeName(StringRef text) {
  return text.take_while(
      [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; });
}

bool isWorthQuoting(StringRef source, SMLoc where) {
  constexpr size_t longestLine = 1000;
  const size_t offset = where.getPointer() - source.data();
  const size_t end = std::min(source.find('\n', offset), source.size());
  return !source.contains('\0') &&
         end - source.take_front(offset).rfind('\n') <= longestLine;
}

/// MLIR's parser reports unknown values and operations itself, with no
/// suggestion. `where` is the name's place in `source`.
std::string suggestForParser(Diagnostic &diagnostic, StringRef source,
                             SMLoc where) {
  const std::string message = diagnostic.str();
  const size_t offset = where.getPointer() - source.data();
  if (message == "use of undeclared SSA value name") {
    const StringRef name = takeName(source.substr(offset + 1));
    return suggest(
        name, llvm::drop_begin(llvm::split(source.take_front(offset), '%')),
        takeName, "%");
  }
  if (message.starts_with("custom op") &&
      StringRef(message).contains("is unknown"))
    return suggest(
        takeName(source.substr(offset)),
        diagnostic.getLocation().getContext()->getRegisteredOperations(),
        &RegisteredOperationName::getStringRef);
  return "";
}

} // namespace

DiagnosticLog::DiagnosticLog(MLIRContext &context)
    : handler(&context, [this](Diagnostic &diagnostic) {
        append(diagnostic);
        for (Diagnostic &note : diagnostic.getNotes())
          append(note);
      }) {
  context.printOpOnDiagnostic(false);
}

void DiagnosticLog::append(Diagnostic &diagnostic) {
  llvm::raw_string_ostream out(text);
  const bool note = diagnostic.getSeverity() == DiagnosticSeverity::Note;
  const auto loc = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  if (loc && loc.getLine() != 0) {
    if (auto source = reopenSource(loc.getFilename())) {
      llvm::SourceMgr sources;
      const unsigned id = sources.AddNewSourceBuffer(std::move(source), {});
      const SMLoc where =
          sources.FindLocForLineAndColumn(id, loc.getLine(), loc.getColumn());
      const StringRef whole = sources.getMemoryBuffer(id)->getBuffer();
      if (where.isValid() && isWorthQuoting(whole, where)) {
        sources.PrintMessage(
            out, where,
            note ? llvm::SourceMgr::DK_Note : llvm::SourceMgr::DK_Error,
            diagnostic.str() + suggestForParser(diagnostic, whole, where), {},
            {}, /*ShowColors=*/false);
        return;
      }
    }
    out << loc.getFilename().getValue() << ':' << loc.getLine() << ':'
        << loc.getColumn() << (note ? ": note: " : ": error: ");
  }
  out << diagnostic << '\n';
}

llvm::Error DiagnosticLog::takeError() {
  return llvm::createStringError(StringRef(std::exchange(text, {})).rtrim());
}

} // namespace fusestep
