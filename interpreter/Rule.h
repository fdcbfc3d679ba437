// Reads a parsed spec. The interpreter shares only the parser and the verifier
// with the compiler, so that it can serve as the compiler's oracle.

#ifndef FUSESTEP_INTERPRETER_RULE_H
#define FUSESTEP_INTERPRETER_RULE_H

#include "interpreter/Graph.h"

#include <map>

namespace mlir {
class Operation;
} // namespace mlir

namespace fusestep::interpreter {

/// NaN is a hyperparameter that is not set.
using Hypers = std::map<std::string, std::vector<double>>;
using Options = std::map<std::string, int64_t>;

struct Format {
  /// Without `real`, codes are unsigned integers of so many bits.
  unsigned bits = 32;
  std::optional<Real> real = f32;
  int64_t block = 0;
  std::vector<std::string> scales;
  /// By whether the state is nonnegative; none if codes are the values. They
  /// take each block as a row. One makes "code" and the scales from "value",
  /// and the other goes back.
  std::vector<Graph> quantize, dequantize;
};

class Rule {
public:
  /// `module` is a verified spec with its imports resolved, which must outlive
  /// this.
  explicit Rule(mlir::Operation *module);

  /// The rule for weights of one shape and type, with a value for each option.
  /// Its inputs are "param", "grad", "step", hyperparameters and state. Lengths
  /// and counts must be in the dialect's ranges.
  [[nodiscard]] Graph unfold(const Options &chosen,
                             std::span<const int64_t> shape, Real type) const;

  std::string name;
  Hypers hypers;
  Options options;
  std::vector<std::string> switches;
  /// The options that a weight's lengths are compared with.
  std::vector<std::string> limits;
  std::map<std::string, Format> formats;

private:
  mlir::Operation *rule;
};

} // namespace fusestep::interpreter

#endif // FUSESTEP_INTERPRETER_RULE_H
