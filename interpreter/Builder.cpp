#include "interpreter/Builder.h"

#include "dialect/IR/Operators.h"
#include "interpreter/Functions.h"

#include <cmath>

namespace fusestep::interpreter {
namespace {

using optim::Operator;

std::vector<size_t> getNodes(const std::vector<Term> &terms) {
  std::vector<size_t> nodes;
  nodes.reserve(terms.size());
  for (const Term &term : terms)
    nodes.push_back(term.front());
  return nodes;
}

} // namespace

size_t Builder::add(Node node) {
  graph.nodes.push_back(std::move(node));
  return graph.nodes.size() - 1;
}

size_t Builder::number(double value, Extent extent) {
  return add(
      {.op = Operator::Number,
       .extent = extent,
       .integer = std::trunc(value) == value && std::fabs(value) < 0x1p31,
       .number = value});
}

size_t Builder::input(std::string name, Extent extent, bool integer,
                      Space space) {
  Node node = {.op = Operator::Input,
               .extent = extent,
               .integer = integer,
               .name = std::move(name)};
  if (extent.isFine())
    node.space = space;
  return add(std::move(node));
}

size_t Builder::size(Extent unit) {
  return add({.op = Operator::Size,
              .extent = Extent::ofTensor(),
              .number = static_cast<double>(unit.axes)});
}

size_t Builder::fit(size_t index, std::optional<Space> space) {
  Node node = graph.nodes[index];
  if (space.value_or(Space()) == Space() || node.space || !node.extent.isFine())
    return index;
  node.space = space;
  for (size_t &arg : node.args)
    arg = fit(arg, space);
  return add(std::move(node));
}

Term Builder::apply(Operator op, const std::vector<Term> &args) {
  const Term &window = args.front();
  Term result;
  if (op == Operator::Push) {
    if (!graph.nodes[window.front()].space)
      return window;
    result = {
        combine(Operator::Or, {args[1].front(), zeroLike(window.front())})};
    result.insert(result.end(), window.begin(), window.end() - 1);
  } else if (op == Operator::Ones || op == Operator::Flips) {
    result = {zeroLike(window.front())};
    for (size_t age = op == Operator::Flips ? 1 : 0; age < window.size();
         ++age) {
      size_t truth = window[age];
      if (op == Operator::Flips)
        truth = combine(Operator::Not,
                        {combine(Operator::Equal, {truth, window[age - 1]})});
      result = {combine(Operator::Add, {result.front(), truth})};
    }
  } else if (op == Operator::Select) {
    for (size_t age = 0; age < args[1].size(); ++age)
      result.push_back(combine(op, {args[0][0], args[1][age], args[2][age]}));
  } else {
    result = {combine(op, getNodes(args))};
  }
  return result;
}

size_t Builder::zeroLike(size_t model) {
  const size_t zero = number(0, Extent::ofElement());
  graph.nodes[zero].space = graph.nodes[model].space;
  return zero;
}

size_t Builder::reduce(Operator op, const std::vector<Term> &args,
                       Extent extent) {
  Node node = {.op = op, .args = getNodes(args), .extent = extent};
  if (extent.isFine())
    node.space = Space();
  if (!extent.has(Extent::tensors))
    graph.pools.push_back(graph.nodes.size());
  return add(std::move(node));
}

size_t Builder::combine(Operator op, std::vector<size_t> args) {
  if (op == Operator::Transpose && !graph.nodes[args[0]].space) {
    Node same = graph.nodes[args[0]];
    same.turned = !same.turned;
    return same.extent.isFine() ? add(std::move(same)) : args[0];
  }
  if (op == Operator::Matmul || op == Operator::Leading)
    for (size_t &arg : args)
      if (!graph.nodes[arg].space && graph.nodes[arg].turned)
        arg = add(shapeMatrices({.op = Operator::Transpose, .args = {arg}}));
  Node node = {.op = op, .args = std::move(args)};
  const Function function = getFunction(op);
  if (!function.apply)
    return add(shapeMatrices(std::move(node)));

  std::span<const size_t> used = node.args;
  for (const size_t arg : used)
    node.extent.axes |= graph.nodes[arg].extent.axes;
  if (const Node &first = graph.nodes[used[0]];
      op == Operator::Select && first.op == Operator::Number) {
    // The other choice may not even have the same shape.
    node.args[1] = node.args[2] = used[first.number != 0 ? 1 : 2];
    used = used.last(1);
  }
  std::vector<double> constants;
  node.integer = function.result == Result::Arithmetic;
  for (const size_t index : used) {
    const Node &arg = graph.nodes[index];
    if (arg.op == Operator::Number)
      constants.push_back(arg.number);
    node.integer &= arg.integer;
    node.turned |= arg.turned;
    node.misfit |= node.space && arg.space && node.space != arg.space;
    node.space = node.space ? node.space : arg.space;
  }
  node.integer |= function.result == Result::Integer;
  if (constants.size() < used.size()) {
    for (size_t &arg : node.args)
      arg = fit(arg, node.space);
    return add(std::move(node));
  }
  Node &folded = graph.nodes[number(used.size() < node.args.size()
                                        ? constants.front()
                                        : function.apply(constants))];
  folded.extent = node.extent;
  folded.space = node.space;
  folded.turned = node.turned;
  return graph.nodes.size() - 1;
}

Node Builder::shapeMatrices(Node node) const {
  const Node &left = graph.nodes[node.args.front()];
  const Node &right = graph.nodes[node.args.back()];
  const Space first = left.space.value_or(Space());
  const Space second = right.space.value_or(Space());
  node.extent = Extent::ofElement();
  if (node.op == Operator::Random) {
    node.integer = true;
  } else if (node.op == Operator::Matmul) {
    node.space = {first.rows, second.columns};
    node.misfit = first.columns != second.rows;
  } else if (node.op == Operator::Leading) {
    node.space = second;
    node.misfit = first.rows != second.rows;
  } else {
    node.space = {first.columns, first.rows};
  }
  return node;
}

} // namespace fusestep::interpreter
