// The interpreter's own reading of a spec.

#ifndef FUSESTEP_TEST_RANDOM_ORACLE_H
#define FUSESTEP_TEST_RANDOM_ORACLE_H

#include <memory>
#include <string>

namespace mlir {
class Operation;
} // namespace mlir

namespace fusestep::test {

/// Null for a spec that is refused.
std::shared_ptr<mlir::Operation> parseSpec(const std::string &text);

} // namespace fusestep::test

#endif // FUSESTEP_TEST_RANDOM_ORACLE_H
