// Which of a bundle's CPUs this one is.

#ifndef FUSESTEP_RUNTIME_BUNDLE_HOST_H
#define FUSESTEP_RUNTIME_BUNDLE_HOST_H

#include <string_view>
#include <vector>

namespace fusestep::runtime::bundle {

/// Those whose code can run here, the best first.
std::vector<std::string_view> getRunnableCpus();

} // namespace fusestep::runtime::bundle

#endif // FUSESTEP_RUNTIME_BUNDLE_HOST_H
