#include "interpreter/Step.h"

#include "dialect/IR/Operators.h"
#include "interpreter/Functions.h"

#include <algorithm>
#include <cmath>

namespace fusestep::interpreter {
namespace {

using optim::Operator;

Array magnitudes(Array x) {
  for (double &value : x.values)
    value = std::fabs(value);
  return x;
}

/// Combines the values of `x` into the units of `shape`.
Array reduce(Operator op, const Array &x, Shape shape) {
  if (op == Operator::MaxOver || op == Operator::MinOver) {
    const double sign = op == Operator::MaxOver ? 1 : -1;
    Array result(shape, -sign * HUGE_VAL);
    forEach(x.shape, [&](auto... place) {
      if (sign * x.at(place...) > sign * result.at(place...))
        result.at(place...) = x.at(place...);
    });
    return result;
  }
  Array result(shape);
  forEach(x.shape,
          [&](auto... place) { result.at(place...) += x.at(place...); });
  if (op == Operator::MeanOver)
    for (double &value : result.values)
      value /= static_cast<double>(x.shape.size()) /
               static_cast<double>(shape.size());
  return result;
}

double findQuantile(std::vector<std::pair<double, double>> weighted,
                    double fraction) {
  std::ranges::sort(weighted, [](const auto &a, const auto &b) {
    return a.first < b.first || (!std::isnan(a.first) && std::isnan(b.first));
  });
  double whole = 0;
  for (const auto &[value, weight] : weighted)
    whole += weight;
  double running = 0;
  for (const auto &[value, weight] : weighted) {
    running += weight;
    if (running >= fraction * whole)
      return value;
  }
  return weighted.back().first;
}

/// Computes only what is needed, so a choice that is not taken costs nothing.
class Evaluation {
public:
  Evaluation(const Model &model, Rounding rounding)
      : model(model), rounding(rounding) {
    for (const Parameter &parameter : model.parameters) {
      const Graph &graph = *parameter.graph;
      std::vector<Slot> &slots =
          known.emplace_back(takesPart(parameter) ? graph.nodes.size() : 0);
      if (slots.empty())
        continue;
      for (const Node &node : graph.nodes)
        for (const size_t arg : node.args)
          ++slots[arg].users;
      // Outputs and what other tensors read are kept to the end.
      for (const Output &output : graph.outputs)
        ++slots[output.node].users;
      for (const size_t pool : graph.pools)
        for (const size_t arg : graph.nodes[pool].args)
          ++slots[arg].users;
    }
  }

  static bool takesPart(const Parameter &parameter) {
    return parameter.active && parameter.shape.size() > 0;
  }

  /// Null for a misfit. A loop can be too long for recursion.
  const Array *find(size_t parameter, size_t node) {
    std::vector<Site> pending = {{parameter, node}};
    while (!get({parameter, node})) {
      const Site site = pending.back();
      if (getNode(site).misfit)
        return nullptr;
      const std::vector<Site> needs = listNeeds(site);
      const auto missing =
          std::ranges::find_if(needs, [&](Site need) { return !get(need); });
      if (missing != needs.end()) {
        pending.push_back(*missing);
        continue;
      }
      get(site) = compute(site, needs);
      for (const size_t arg : getNode(site).args)
        if (Slot &slot = known[site.parameter][arg]; --slot.users == 0)
          slot.value.reset();
      pending.pop_back();
    }
    return &*get({parameter, node});
  }

private:
  struct Slot {
    std::optional<Array> value;
    /// How many may yet ask for it.
    size_t users = 0;
  };

  struct Site {
    size_t parameter;
    size_t node;

    [[nodiscard]] uint64_t number() const { return parameter << 32 | node; }
  };

  std::optional<Array> &get(Site site) {
    return known[site.parameter][site.node].value;
  }

  [[nodiscard]] const Node &getNode(Site site) const {
    return model.parameters[site.parameter].graph->nodes[site.node];
  }

  [[nodiscard]] Shape getShape(Site site) const {
    return getNode(site).getShape(model.parameters[site.parameter].shape);
  }

  /// With one value for each unit of its extent.
  Array getUnits(Site site) { return broadcast(*get(site), getShape(site)); }

  Array getMatrices(Site site) {
    return broadcast(*get(site), getNode(site).space.value_or(Space()).resolve(
                                     model.parameters[site.parameter].shape));
  }

  /// For a pool, the arguments of each tensor's in turn.
  std::vector<Site> listNeeds(Site site) {
    const Node &node = getNode(site);
    const Parameter &own = model.parameters[site.parameter];
    std::vector<Site> needs;
    if (const auto pool = std::ranges::find(own.graph->pools, site.node);
        pool != own.graph->pools.end()) {
      for (size_t index = 0; index < model.parameters.size(); ++index) {
        const Parameter &other = model.parameters[index];
        if (takesPart(other) &&
            (other.group == own.group || !node.extent.has(Extent::groups)))
          for (const size_t arg :
               getNode({index,
                        other.graph->pools.at(pool - own.graph->pools.begin())})
                   .args)
            needs.push_back({index, arg});
      }
      return needs;
    }
    for (const size_t arg : node.args)
      needs.push_back({site.parameter, arg});
    if (node.op == Operator::Select)
      if (const std::optional<Array> &condition = get(needs[0]);
          condition && condition->values.size() == 1)
        return {needs[condition->values[0] != 0 ? 1 : 2]};
    return needs;
  }

  Array compute(Site site, std::span<const Site> args) {
    const Node &node = getNode(site);
    const Parameter &parameter = model.parameters[site.parameter];
    switch (node.op) {
    case Operator::Number:
      return Array({}, node.number);
    case Operator::Input:
      return read(parameter, node.name);
    case Operator::Size:
      return Array({}, countElements(parameter.shape,
                                     {static_cast<uint8_t>(node.number)}));
    case Operator::Random:
      return drawRandom(getShape(site), model.seed, site.parameter,
                        static_cast<int64_t>(read(parameter, "step").values[0]),
                        static_cast<int32_t>(get(args[0])->values[0]));
    case Operator::Transpose:
      return transpose(*get(args[0]));
    case Operator::Matmul:
      return computeProduct(site, getMatrices(args[0]), getMatrices(args[1]));
    case Operator::Leading:
      return computeLeading(site, getMatrices(args[0]), getMatrices(args[1]));
    case Operator::Quantile:
      return computeQuantile(args);
    case Operator::Select:
      return args.size() == 1 ? *get(args[0]) : computeEach(site, args);
    default:
      return optim::isReduction(node.op) ? computeReduction(site, args)
                                         : computeEach(site, args);
    }
  }

  [[nodiscard]] Array read(const Parameter &parameter,
                           const std::string &name) const {
    for (const Values *values :
         {&parameter.values, &model.groups[parameter.group]})
      if (const auto found = values->find(name); found != values->end())
        return found->second;
    return Array();
  }

  static double countElements(Shape weight, Extent unit) {
    return static_cast<double>(
        (unit.has(Extent::matrices) ? 1 : weight.matrices) *
        (unit.has(Extent::rows) ? 1 : weight.rows) *
        (unit.has(Extent::columns) ? 1 : weight.columns));
  }

  /// Sums and products that fit f32 are exact, but a quotient may be rewritten.
  void round(Array &x, uint64_t site, bool evenIfExact = false) const {
    if (rounding.kind == Rounding::Single)
      for (double &value : x.values)
        value = static_cast<float>(value);
    rounding.perturb(x, site, Rounding::single, evenIfExact ? &x : nullptr);
  }

  Array computeEach(Site site, std::span<const Site> args) {
    const Node &node = getNode(site);
    const Function function = getFunction(node.op);
    const bool rounds = node.extent.isFine() && rounding.kind != Rounding::None;
    const bool uniform = std::ranges::all_of(
        args, [&](Site arg) { return get(arg)->values.size() == 1; });
    Array result(uniform ? Shape() : getShape(site));

    std::vector<Array> copies;
    copies.reserve(args.size());
    std::vector<std::pair<const double *, size_t>> sources;
    for (const Site arg : args) {
      const Array *source = &*get(arg);
      const bool single = source->values.size() == 1;
      if (single && rounds && !getNode(arg).integer) {
        round(copies.emplace_back(*source), ~arg.number());
        source = &copies.back();
      } else if (!single && source->shape != result.shape) {
        source = &copies.emplace_back(broadcast(*source, result.shape));
      }
      sources.emplace_back(source->values.data(), single ? 0 : 1);
    }
    std::vector<double> x(args.size());
    for (double &value : result.values) {
      for (size_t i = 0; i < x.size(); ++i) {
        x[i] = *sources[i].first;
        sources[i].first += sources[i].second;
      }
      value = function.apply(x);
    }
    if (node.op == Operator::BFloat)
      rounding.perturb(result, site.number(), bf16.epsilon() / 4, &result);
    else if (rounds && !node.integer && function.result != Result::Exact)
      round(result, site.number(), function.result == Result::Rounded);
    return result;
  }

  /// The rounding of a sum goes with its terms, however small it is itself.
  Array computeReduction(Site site, std::span<const Site> args) {
    const Operator op = getNode(site).op;
    Array x = getUnits(args[0]);
    for (const Site arg : args.subspan(1)) {
      const Array more = getUnits(arg);
      x.values.insert(x.values.end(), more.values.begin(), more.values.end());
      x.shape = {1, 1, std::ssize(x.values)};
    }
    Array result = reduce(op, x, getShape(site));
    if (rounding.kind != Rounding::Noisy || op == Operator::MaxOver ||
        op == Operator::MinOver) {
      round(result, site.number());
      return result;
    }
    // Equal terms all round one way. One f32 gathers about 1,024 at most.
    const int64_t terms =
        std::clamp<int64_t>(x.shape.size() / result.shape.size(), 32, 1024);
    const Array scale = reduce(op, magnitudes(x), result.shape);
    rounding.perturb(result, site.number(),
                     Rounding::single * static_cast<double>(terms) / 32,
                     &scale);
    return result;
  }

  Array computeQuantile(std::span<const Site> args) {
    const auto at = [&](size_t index) { return get(args[index])->values[0]; };
    std::vector<std::pair<double, double>> weighted;
    for (size_t index = 0; index < args.size(); index += 3)
      weighted.emplace_back(at(index), at(index + 1));
    return Array({}, findQuantile(std::move(weighted), at(2)));
  }

  [[nodiscard]] Array computeProduct(Site site, const Array &left,
                                     const Array &right) const {
    Array result = multiply(left, right);
    if (rounding.kind == Rounding::Noisy) {
      const Array scale = multiply(magnitudes(left), magnitudes(right));
      rounding.perturb(result, site.number(), Rounding::single, &scale);
    }
    return result;
  }

  [[nodiscard]] Array computeLeading(Site site, Array x, Array old) const {
    const Array scale = reduce(Operator::MaxOver, magnitudes(x), {});
    rounding.perturb(x, site.number(), Rounding::single, &scale);
    Array result = findLeading(x, std::move(old));
    const Array one({}, 1);
    rounding.perturb(result, ~site.number(), Rounding::single, &one);
    return result;
  }

  const Model &model;
  Rounding rounding;
  std::vector<std::vector<Slot>> known;
};

} // namespace

void Rounding::perturb(Array &x, uint64_t site, double size,
                       const Array *scale) const {
  if (kind != Noisy)
    return;
  const std::vector<double> &scales = (scale ? *scale : x).values;
  const double unit = draw % 2 == 0 ? size : -size;
  uint64_t bits = splitMix(splitMix(draw / 2 + 1) ^ site);
  for (size_t i = 0; i < x.values.size(); ++i) {
    // Knuth's linear congruential generator, of which the high bits are good.
    bits = bits * 6364136223846793005 + 1442695040888963407;
    const double half =
        static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-64;
    const double noise = unit * (half + std::copysign(0.5, half)) *
                         scales[scales.size() == 1 ? 0 : i];
    const bool exact = !scale && static_cast<float>(x.values[i]) == x.values[i];
    x.values[i] += std::isfinite(noise) && !exact ? noise : 0;
  }
}

std::optional<Model> step(Model model, Rounding rounding) {
  for (Parameter &parameter : model.parameters)
    parameter.values["step"].values[0] += parameter.active ? 1 : 0;

  // Every output is computed from the old values.
  std::vector<std::tuple<Values *, std::string, Array>> changes;
  Evaluation evaluation(model, rounding);
  for (size_t index = 0; index < model.parameters.size(); ++index) {
    Parameter &parameter = model.parameters[index];
    if (!Evaluation::takesPart(parameter))
      continue;
    for (const Output &output : parameter.graph->outputs) {
      const Node &target = parameter.graph->nodes[output.input];
      const std::optional<Space> &space =
          parameter.graph->nodes[output.node].space;
      const Array *value = evaluation.find(index, output.node);
      if (!value || (space && target.space && space != target.space))
        return std::nullopt;
      changes.emplace_back(
          target.extent.has(Extent::tensors) ? &parameter.values
                                             : &model.groups[parameter.group],
          output.name, broadcast(*value, target.getShape(parameter.shape)));
    }
  }
  for (auto &[values, name, value] : changes)
    values->insert_or_assign(name, std::move(value));
  return model;
}

} // namespace fusestep::interpreter
