// Gathers MLIR's diagnostics into an error that can cross the C API.

#ifndef FUSESTEP_COMPILER_SPEC_DIAGNOSTICS_H
#define FUSESTEP_COMPILER_SPEC_DIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/Error.h"

namespace fusestep {

/// While it lives, holds each diagnostic as `file:line:column: error: ...`,
/// followed by the line and a caret.
class DiagnosticLog {
public:
  explicit DiagnosticLog(mlir::MLIRContext &context);

  llvm::Error takeError();

private:
  void append(mlir::Diagnostic &diagnostic);

  std::string text;
  mlir::ScopedDiagnosticHandler handler;
};

} // namespace fusestep

#endif // FUSESTEP_COMPILER_SPEC_DIAGNOSTICS_H
