// Tells how to make a bundle that has a missing variant.

#ifndef FUSESTEP_RUNTIME_BUNDLE_ADVICE_H
#define FUSESTEP_RUNTIME_BUNDLE_ADVICE_H

#include <set>
#include <string>
#include <vector>

namespace fusestep::runtime::bundle {

/// As the runtime gives them to a provider, but without a GPU's architecture.
using Settings = std::set<std::string>;

/// Which flags of `fusestep compile` would add `wanted` to `present`.
std::string advise(const Settings &wanted,
                   const std::vector<Settings> &present);

} // namespace fusestep::runtime::bundle

#endif // FUSESTEP_RUNTIME_BUNDLE_ADVICE_H
