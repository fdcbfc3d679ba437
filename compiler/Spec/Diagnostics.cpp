#include "compiler/Spec/Diagnostics.h"

#include "compiler/Spec/Sources.h"

#include "llvm/Support/SourceMgr.h"

using namespace mlir;

namespace fusestep {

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
  const auto loc = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  if (loc && loc.getLine() != 0) {
    if (auto source = openSource(loc.getFilename())) {
      llvm::SourceMgr sources;
      const unsigned id = sources.AddNewSourceBuffer(std::move(*source), {});
      const SMLoc where =
          sources.FindLocForLineAndColumn(id, loc.getLine(), loc.getColumn());
      if (where.isValid() &&
          !sources.getMemoryBuffer(id)->getBuffer().contains('\0')) {
        const bool note = diagnostic.getSeverity() == DiagnosticSeverity::Note;
        sources.PrintMessage(out, where,
                             note ? llvm::SourceMgr::DK_Note
                                  : llvm::SourceMgr::DK_Error,
                             diagnostic.str(), {}, {}, /*ShowColors=*/false);
        return;
      }
    }
    out << loc.getFilename().getValue() << ':' << loc.getLine() << ':'
        << loc.getColumn() << ": error: ";
  }
  out << diagnostic << '\n';
}

llvm::Error DiagnosticLog::takeError() {
  return llvm::createStringError(StringRef(std::exchange(text, {})).rtrim());
}

} // namespace fusestep
