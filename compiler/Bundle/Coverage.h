// Which variants and machines a bundle's flags ask for.

#ifndef FUSESTEP_COMPILER_BUNDLE_COVERAGE_H
#define FUSESTEP_COMPILER_BUNDLE_COVERAGE_H

#include "llvm/Support/JSON.h"

#include <set>

namespace fusestep {

/// Spelt as the runtime asks a provider for them.
using Settings = std::set<std::string>;

struct Coverage {
  /// `signature` is the rule's; see Spec::getSignature.
  static llvm::Expected<Coverage> parse(const llvm::json::Object &signature,
                                        llvm::ArrayRef<llvm::StringRef> flags);

  std::set<std::string> cpus, gpus;
  /// A variant is one of the user's choices, with one kind of tensor.
  std::set<Settings> choices, tensors;
};

} // namespace fusestep

#endif // FUSESTEP_COMPILER_BUNDLE_COVERAGE_H
