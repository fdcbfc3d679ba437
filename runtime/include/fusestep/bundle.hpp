// Bundles, for C++.

#ifndef FUSESTEP_BUNDLE_HPP
#define FUSESTEP_BUNDLE_HPP

#include "fusestep/bundle.h"
#include "fusestep/runtime.hpp"

namespace fusestep {

/// See fusestep_bundle_open.
inline Rule openBundle(const std::string &path) {
  fusestep_rule *rule = nullptr;
  check(fusestep_bundle_open(path.c_str(), &rule));
  return Rule(rule);
}

/// See fusestep_bundle_open_memory.
inline Rule openBundle(std::span<const std::byte> bytes) {
  fusestep_rule *rule = nullptr;
  check(fusestep_bundle_open_memory(bytes.data(), bytes.size(), &rule));
  return Rule(rule);
}

} // namespace fusestep

#endif // FUSESTEP_BUNDLE_HPP
