// Steps a compiled rule and the interpreter side by side.

#ifndef FUSESTEP_COMPILER_CHECK_TRIAL_H
#define FUSESTEP_COMPILER_CHECK_TRIAL_H

#include "fusestep/runtime.hpp"
#include "interpreter/Rule.h"

namespace fusestep::checker {

/// One rule, as the runtime and as the interpreter have it.
struct Subject {
  Rule compiled;
  interpreter::Rule interpreted;
};

/// One way to set it up.
struct Case {
  /// An optimizer with so many groups, and no weights yet.
  [[nodiscard]] Optimizer create(const Subject &subject, size_t groups) const;

  fusestep_dtype type = FUSESTEP_F32;
  std::string format = "f32";
  interpreter::Hypers hypers;
  interpreter::Options options;
};

using Axes = std::vector<int64_t>;

/// The program round the optimizer: which weights it has, and where.
class Host {
public:
  virtual ~Host() = default;

  /// By default, awkward ones of every kind that the rule takes.
  [[nodiscard]] virtual std::vector<Axes> listShapes() const { return {}; }
  /// Enough to fill a window of 8, and to end most warm-ups.
  [[nodiscard]] virtual int countSteps() const { return 10; }
  /// The view to bind for `bytes`, which are in row-major order.
  virtual Tensor expose(std::vector<uint8_t> &bytes, fusestep_dtype type,
                        const Axes &axes) {
    return {bytes.data(), type, axes};
  }
  /// Leaves the results in the exposed bytes, and the state readable.
  virtual void step(Optimizer &optimizer) { optimizer.step(); }

  /// Returns true if it has made some of a step's gradient infinite or NaN.
  virtual bool spoil(interpreter::Array & /*gradient*/, int /*step*/) {
    return false;
  }
  /// Whether `step` asks for stochastic rounding.
  [[nodiscard]] virtual bool isStochastic() const { return false; }
  // If `step` asks for master weights, these stand for the weights.
  [[nodiscard]] virtual interpreter::Format
  getMasterFormat(const interpreter::Format &plain) const {
    return plain;
  }
  virtual interpreter::Array readMaster(Optimizer & /*optimizer*/,
                                        size_t /*param*/,
                                        interpreter::Array weight) const {
    return weight;
  }
};

struct Outcome {
  /// Of the weights' steps, beyond the rounding to their type. Like `drift`, it
  /// is a share of the distance travelled.
  double error = 0;
  /// Of the last weights from those of a run that is all in f64.
  double drift = 0;
  /// Empty if the case passed.
  std::string fault;
  /// The fault is the rule's own: rounding explains every value.
  bool illConditioned = false;
  /// What the runtime said of the shapes that the rule cannot take.
  std::vector<std::string> refusals;
};

/// Throws if the case cannot be run at all.
Outcome runTrial(const Subject &subject, const Case &setup, Host &&host = {});

/// Three significant digits, unless more are asked for.
std::string formatReal(double value, int digits = 3);

} // namespace fusestep::checker

#endif // FUSESTEP_COMPILER_CHECK_TRIAL_H
