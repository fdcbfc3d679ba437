// What `fusestep check` does.

#ifndef FUSESTEP_COMPILER_CHECK_CHECK_H
#define FUSESTEP_COMPILER_CHECK_CHECK_H

#include "fusestep/compiler.h"

namespace mlir {
class Operation;
} // namespace mlir

namespace fusestep::checker {

/// See fusestep_check. It takes ownership of `rule`, whose spec is `module`.
fusestep_status run(fusestep_rule *rule, mlir::Operation *module,
                    const char *const *settings, fusestep_writer write,
                    void *context) noexcept;

} // namespace fusestep::checker

#endif // FUSESTEP_COMPILER_CHECK_CHECK_H
