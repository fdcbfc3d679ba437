// A rule or a format with its calls, loops and windows unfolded.

#ifndef FUSESTEP_INTERPRETER_GRAPH_H
#define FUSESTEP_INTERPRETER_GRAPH_H

#include "interpreter/Array.h"

#include <optional>
#include <string>

namespace fusestep::optim {
enum class Operator : uint8_t;
} // namespace fusestep::optim

namespace fusestep::interpreter {

/// An extent is the set of things that a value differs between.
struct Extent {
  static constexpr uint8_t groups = 1, tensors = 2, matrices = 4, rows = 8,
                           columns = 16;

  static constexpr Extent ofTensor() { return {groups | tensors}; }
  static constexpr Extent ofElement() {
    return {groups | tensors | matrices | rows | columns};
  }

  [[nodiscard]] bool has(uint8_t axis) const { return (axes & axis) != 0; }
  /// Compiled code has such values in f32, and coarser ones in f64.
  [[nodiscard]] bool isFine() const { return has(matrices); }

  uint8_t axes = 0;
};

/// The lengths of a value's matrices: numbers, or else the weight's.
struct Space {
  static constexpr int64_t weightRows = -1, weightColumns = -2;

  [[nodiscard]] Shape resolve(Shape weight) const {
    const auto get = [&](int64_t length) {
      if (length > 0)
        return length;
      return length == weightRows ? weight.rows : weight.columns;
    };
    return {weight.matrices, get(rows), get(columns)};
  }
  bool operator==(const Space &) const = default;

  int64_t rows = weightRows;
  int64_t columns = weightColumns;
};

// With `{}`, an initializer may leave a member out and draw no warning.
// NOLINTBEGIN(readability-redundant-member-init)

struct Node {
  /// The shape with one element for each unit of the extent.
  [[nodiscard]] Shape getShape(Shape weight) const {
    const Shape whole = space.value_or(Space()).resolve(weight);
    return {extent.has(Extent::matrices) ? whole.matrices : 1,
            extent.has(Extent::rows) ? whole.rows : 1,
            extent.has(Extent::columns) ? whole.columns : 1};
  }

  /// `Number` is a constant, and `Input` the value that is called `name`.
  optim::Operator op;
  std::vector<size_t> args{};
  Extent extent{};
  /// None for what fits any.
  std::optional<Space> space{};
  /// Without a `space`: a product takes it as the weight's transpose.
  bool turned = false;
  bool integer = false;
  /// Its arguments' shapes do not fit, which matters only if it is needed.
  bool misfit = false;
  /// The constant, or for `Size` the axes of its extent.
  double number = 0;
  std::string name{};
};

/// A value that a graph gives, which replaces the input of the same name.
struct Output {
  std::string name;
  size_t input;
  size_t node;
  bool takesFormat = false;
  bool nonnegative = false;
  /// A window has an output for each of its truths, the newest first.
  std::string window{};
  size_t age = 0;
  size_t length = 0;
};

// NOLINTEND(readability-redundant-member-init)

struct Graph {
  /// Each comes after its arguments.
  std::vector<Node> nodes;
  std::vector<Output> outputs;
  /// The reductions across tensors. All tensors' graphs have as many.
  std::vector<size_t> pools;
};

/// The name of one member of a hyperparameter, or one truth of a window.
inline std::string nameMember(const std::string &name, size_t index) {
  return name + '[' + std::to_string(index) + ']';
}

} // namespace fusestep::interpreter

#endif // FUSESTEP_INTERPRETER_GRAPH_H
