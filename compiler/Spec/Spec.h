// A rule that has been read and checked, with all that it imports.

#ifndef FUSESTEP_COMPILER_SPEC_SPEC_H
#define FUSESTEP_COMPILER_SPEC_SPEC_H

#include "dialect/IR/Optim.h"

#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/Error.h"

namespace fusestep {

/// Owns an MLIR context, so one thread at a time may use it.
class Spec {
public:
  /// `rule` is the name of a shipped rule or the path of a file.
  static llvm::Expected<std::unique_ptr<Spec>> load(llvm::StringRef rule);

  /// The rule, what it imports, and every shipped format and transform.
  [[nodiscard]] mlir::ModuleOp getModule() const { return *module; }
  [[nodiscard]] optim::RuleOp getRule() const;

  /// What the runtime must know to offer the rule, as JSON: its
  /// hyperparameters, options, states and formats.
  [[nodiscard]] std::string getSignature() const;

private:
  Spec();

  mlir::MLIRContext context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

} // namespace fusestep

#endif // FUSESTEP_COMPILER_SPEC_SPEC_H
