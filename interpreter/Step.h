// Runs graphs over a model's parameters, in f64.

#ifndef FUSESTEP_INTERPRETER_STEP_H
#define FUSESTEP_INTERPRETER_STEP_H

#include "interpreter/Graph.h"

#include <map>

namespace fusestep::interpreter {

/// The inputs of a graph, by name. One that is missing is zero.
using Values = std::map<std::string, Array>;

struct Parameter {
  const Graph *graph = nullptr;
  Shape shape;
  size_t group = 0;
  /// Whether it takes part in the next step.
  bool active = true;
  Values values;
};

struct Model {
  std::vector<Parameter> parameters;
  /// Each one's hyperparameters and state.
  std::vector<Values> groups;
  uint64_t seed = 0;
};

/// What becomes of the values that compiled code has in f32.
struct Rounding {
  enum Kind : uint8_t {
    None,
    /// Formats count on f32's rounding.
    Single,
    /// Each moves at random, by several times what rounding would move it. The
    /// results then show how far rounding can carry a compiled step.
    Noisy,
  };

  /// Eight times the most that rounding to f32 changes a number.
  static constexpr double single = 0x1p-21;

  /// Moves each value by `size` / 2 to `size` of its `scale`, or without one of
  /// itself unless f32 holds it exactly. `site` tells this use from others.
  void perturb(Array &x, uint64_t site, double size = single,
               const Array *scale = nullptr) const;

  Kind kind = None;
  /// Draws 2n and 2n + 1 are opposite, so one of them crosses any near edge.
  uint64_t draw = 0;
};

/// The model after one step, or nothing if the shapes of a rule's matrices do
/// not fit. It does not check the rule's requirements.
std::optional<Model> step(Model model, Rounding rounding = {});

} // namespace fusestep::interpreter

#endif // FUSESTEP_INTERPRETER_STEP_H
