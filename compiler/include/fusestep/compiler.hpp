// The compiler, for C++.

#ifndef FUSESTEP_COMPILER_HPP
#define FUSESTEP_COMPILER_HPP

#include "fusestep/compiler.h"
#include "fusestep/runtime.hpp"

namespace fusestep {

/// Reads a shipped rule or a spec file; see fusestep_rule_load.
inline Rule loadRule(const std::string &nameOrPath) {
  fusestep_rule *rule = nullptr;
  check(fusestep_rule_load(nameOrPath.c_str(), &rule));
  return Rule(rule);
}

} // namespace fusestep

#endif // FUSESTEP_COMPILER_HPP
