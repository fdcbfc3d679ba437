#include "test/random/Oracle.h"

#include "compiler/Spec/Spec.h"

namespace fusestep::test {

std::shared_ptr<mlir::Operation> parseSpec(const std::string &text) {
  llvm::Expected<std::unique_ptr<Spec>> spec = Spec::load(text);
  if (!spec) {
    llvm::errs() << toString(spec.takeError()) << '\n';
    return nullptr;
  }
  const std::shared_ptr<Spec> owner = std::move(*spec);
  return {owner, owner->getModule().getOperation()};
}

} // namespace fusestep::test
