// The provider that finds its programs in a bundle.

#ifndef FUSESTEP_RUNTIME_BUNDLE_BUNDLE_H
#define FUSESTEP_RUNTIME_BUNDLE_BUNDLE_H

#include "runtime/core/Envelope.h"
#include "runtime/core/Rule.h"

namespace fusestep::runtime::bundle {

/// `label` is what messages call the bundle. `file` is not needed afterwards.
std::shared_ptr<const Rule> open(Bytes file, const std::string &label);

} // namespace fusestep::runtime::bundle

#endif // FUSESTEP_RUNTIME_BUNDLE_BUNDLE_H
