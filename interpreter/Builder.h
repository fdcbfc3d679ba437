// Adds operators to a graph, and works out each value's extent and shape.

#ifndef FUSESTEP_INTERPRETER_BUILDER_H
#define FUSESTEP_INTERPRETER_BUILDER_H

#include "interpreter/Graph.h"

namespace fusestep::interpreter {

/// One node for a number, and one for each truth of a window. A window that
/// does not exist is a single zero.
using Term = std::vector<size_t>;

class Builder {
public:
  size_t number(double value, Extent extent = {});
  size_t input(std::string name, Extent extent, bool integer = false,
               Space space = {});
  /// The number of elements in one `unit`.
  size_t size(Extent unit);
  size_t reduce(optim::Operator op, const std::vector<Term> &args,
                Extent extent);
  /// Any other operator that needs no unfolding. Constants are folded.
  Term apply(optim::Operator op, const std::vector<Term> &args);

  /// Random numbers take the shape of whatever they meet.
  size_t fit(size_t index, std::optional<Space> space);

  [[nodiscard]] double getConstant(const Term &term) const {
    return graph.nodes[term.front()].number;
  }

  Graph graph;

private:
  size_t add(Node node);
  size_t zeroLike(size_t model);
  size_t combine(optim::Operator op, std::vector<size_t> args);
  /// Completes a node whose elements do not follow from its arguments' alone.
  [[nodiscard]] Node shapeMatrices(Node node) const;
};

} // namespace fusestep::interpreter

#endif // FUSESTEP_INTERPRETER_BUILDER_H
