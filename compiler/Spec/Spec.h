// A rule that has been read and checked, with all that it imports.

#ifndef FUSESTEP_COMPILER_SPEC_SPEC_H
#define FUSESTEP_COMPILER_SPEC_SPEC_H

#include "dialect/IR/Optim.h"

#include "mlir/IR/OwningOpRef.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/Error.h"

namespace fusestep {

/// Adds the passes that bring in what a spec imports, and all that is shipped
/// for storage.
void buildImportPipeline(mlir::OpPassManager &passes);

/// See fusestep_list_functions.
llvm::Expected<std::string> listFunctions();

/// Owns an MLIR context, so one thread at a time may use it.
class Spec {
public:
  /// `rule` is the name of a shipped rule, the path of a file, or a spec.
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
