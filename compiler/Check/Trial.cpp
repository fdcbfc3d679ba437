// Before each step the interpreter takes over the compiled run's weights and
// state, so errors do not pile up. Each value must then be as near the
// interpreter's as its storage and f32 arithmetic allow.

#include "compiler/Check/Trial.h"

#include "compiler/Check/Allowance.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <deque>
#include <random>

namespace fusestep::checker {
namespace {

using namespace interpreter;

/// Larger tensors take only the first two steps and the last.
constexpr int64_t smallSize = 1000;
constexpr uint64_t maxDraws = 32;
/// A rule that rounding moves further than this is unfit for f32.
constexpr double maxError = 0.1;

std::vector<Axes> listShapes(const Subject &subject, const Case &setup) {
  // Round the lengths of vectors, blocks and chunks; then matrices of each
  // aspect, with short and long rows; then stacks of them.
  std::vector<Axes> shapes = {{},       {0},       {1},        {15},
                              {17},     {255},     {257},      {8209},
                              {1, 33},  {33, 1},   {7, 7},     {11, 37},
                              {37, 11}, {1031, 9}, {3, 5, 34}, {4, 5, 3, 3}};
  for (const std::string &option : subject.interpreted.limits)
    if (const int64_t limit = setup.options.at(option);
        limit >= 11 && limit <= 256)
      shapes.insert(shapes.end(),
                    {{limit + 1, limit + 30}, {limit + 30, limit + 1}});
  return shapes;
}

std::string describe(const Axes &axes) {
  std::string text;
  for (const int64_t length : axes)
    text += (text.empty() ? "" : ", ") + std::to_string(length);
  return "shape [" + text + "]";
}

/// The ratio of two Euclidean lengths, where the values are finite.
class Ratio {
public:
  void add(double error, double distance) {
    if (std::isfinite(distance)) {
      above += error * error;
      below += distance * distance;
    }
  }
  [[nodiscard]] double get() const {
    return above == 0 ? 0 : std::sqrt(above / below);
  }

private:
  double above = 0;
  double below = 0;
};

class Trial {
public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a check must repeat.
  Trial(const Subject &subject, const Case &setup, Host &host)
      : subject(subject), setup(setup), host(host), steps(host.countSteps()),
        optimizer(setup.create(subject, 2)), plain(getPlainFormat(setup.type)) {
    Values hypers;
    for (const auto &[name, members] : setup.hypers)
      for (size_t index = 0; index < members.size(); ++index)
        hypers[nameMember(name, index)] = Array({}, members[index]);
    model.groups = {hypers, hypers};
    for (const Axes &axes : host.listShapes())
      add(axes);
    if (!weights.empty())
      return;
    for (const Axes &axes : listShapes(subject, setup)) {
      try {
        probe(axes);
        add(axes);
      } catch (const Error &error) {
        outcome.refusals.emplace_back(error.what());
        if (error.status() != FUSESTEP_INVALID)
          throw;
      }
    }
    if (std::ranges::all_of(model.parameters, [](const Parameter &p) {
          return p.shape.size() == 0;
        }))
      throw Error(FUSESTEP_INVALID, outcome.refusals.front().c_str());
  }

  Outcome run() {
    const Model start = model;
    Model free = model;
    for (int number = 1; number <= steps && outcome.fault.empty(); ++number) {
      setGradients(number, free);
      host.step(optimizer);
      Model after = read();
      compare(after, number);
      model = std::move(after);
      free = interpret(std::move(free));
    }
    Ratio drift;
    for (size_t index = 0; index < weights.size(); ++index) {
      const auto get = [&](const Model &from) -> const std::vector<double> & {
        return from.parameters[index].values.at("param").values;
      };
      const auto &[got, want, first] =
          std::tie(get(model), get(free), get(start));
      for (size_t i = 0; i < got.size(); ++i)
        drift.add(getDistance(got[i], want[i]), want[i] - first[i]);
    }
    outcome.drift = drift.get();
    outcome.error = error.get();
    outcome.illConditioned = outcome.fault.empty() && outcome.error > maxError;
    if (outcome.illConditioned)
      outcome.fault = "rounding to f32 changes the steps by more than a tenth";
    return outcome;
  }

private:
  struct Weight {
    Axes axes;
    Graph graph;
    Array trend;
    std::vector<uint8_t> values;
    std::vector<uint8_t> gradient;
  };

  /// One output of one parameter's graph.
  struct Target {
    size_t parameter;
    const Output *output;
    const Format *format;
  };

  Array draw(Shape shape, double deviation) {
    Array result(shape);
    for (double &value : result.values)
      value = plain.real->round(deviation * normal(random));
    return result;
  }

  /// A lone step shows whether the rule takes this shape.
  void probe(const Axes &axes) const {
    std::vector<uint8_t> values = encode(plain, Array(Shape::of(axes), 1));
    std::vector<uint8_t> gradient = values;
    Optimizer lone = setup.create(subject, 1);
    lone.bind(lone.addParam(0, {values.data(), setup.type, axes},
                            describe(axes).c_str()),
              "grad", {gradient.data(), setup.type, axes});
    lone.step();
  }

  void add(const Axes &axes) {
    const Shape shape = Shape::of(axes);
    const Array values = draw(shape, 0.05);
    const size_t group = weights.size() % 3 == 2 ? 1 : 0;
    Weight &weight = weights.emplace_back(
        Weight{axes,
               subject.interpreted.unfold(setup.options, axes, *plain.real),
               draw(shape, 0.05),
               encode(plain, values),
               {}});
    optimizer.addParam(group, host.expose(weight.values, setup.type, axes),
                       describe(axes).c_str());
    model.parameters.push_back(
        {&weight.graph, shape, group, true, {{"param", values}}});
  }

  /// They rise and fall, lean one way, and have a few zeros.
  void setGradients(int number, Model &free) {
    constexpr std::array scales = {1.0, 0.1, 0.3, 2.0, 0.05};
    for (size_t index = 0; index < weights.size(); ++index) {
      Weight &weight = weights[index];
      Parameter &parameter = model.parameters[index];
      parameter.active =
          number <= 2 || number == steps || parameter.shape.size() <= smallSize;
      free.parameters[index].active = parameter.active;
      if (!parameter.active) {
        optimizer.unbind(index, "grad");
        continue;
      }
      Array gradient = draw(parameter.shape, 0.1);
      for (size_t i = 0; i < gradient.values.size(); ++i) {
        const double value = (gradient.values[i] + weight.trend.values[i]) *
                             scales[(number - 1) % scales.size()];
        gradient.values[i] = i % 41 == 13 ? 0 : plain.real->round(value);
      }
      spoiled |= host.spoil(gradient, number);
      weight.gradient = encode(plain, gradient);
      optimizer.bind(index, "grad",
                     host.expose(weight.gradient, setup.type, weight.axes));
      parameter.values["grad"] = free.parameters[index].values["grad"] =
          gradient;
    }
  }

  static Model interpret(Model before, Rounding rounding = {}) {
    std::optional<Model> after = step(std::move(before), rounding);
    if (!after)
      throw std::runtime_error("the compiler accepts shapes that do not fit");
    return std::move(*after);
  }

  /// All that the coming or the last step writes.
  [[nodiscard]] std::vector<Target> listTargets() const {
    std::vector<Target> targets;
    for (size_t index = 0; index < weights.size(); ++index) {
      const Parameter &parameter = model.parameters[index];
      if (!parameter.active || parameter.shape.size() == 0)
        continue;
      for (const Output &output : parameter.graph->outputs) {
        const Format *format =
            parameter.graph->nodes[output.input].extent.isFine() ? &single
                                                                 : &wide;
        if (output.takesFormat)
          format = &subject.interpreted.formats.at(setup.format);
        targets.push_back(
            {index, &output, output.name == "param" ? &master : format});
      }
    }
    return targets;
  }

  [[nodiscard]] const Node &getNode(const Target &target) const {
    return weights[target.parameter].graph.nodes[target.output->input];
  }

  Array &locate(Model &in, const Target &target) const {
    Parameter &parameter = in.parameters[target.parameter];
    const bool own = getNode(target).extent.has(Extent::tensors);
    return (own ? parameter.values
                : in.groups[parameter.group])[target.output->name];
  }

  /// The compiled run's weights and state.
  Model read() {
    Model after = model;
    for (Parameter &parameter : after.parameters)
      parameter.values["step"].values[0] += parameter.active ? 1 : 0;
    for (const Target &target : listTargets()) {
      const Parameter &parameter = after.parameters[target.parameter];
      const Node &node = getNode(target);
      const Shape shape = node.getShape(parameter.shape);
      locate(after, target) =
          target.format == &master
              ? host.readMaster(optimizer, target.parameter,
                                decode(plain, false, shape,
                                       weights[target.parameter].values.data()))
              : readState(node.extent.has(Extent::tensors)
                              ? optimizer.stateLayout(target.parameter)
                              : optimizer.groupStateLayout(parameter.group),
                          *target.output, shape, *target.format);
    }
    return after;
  }

  void blame(const Target &target, size_t element, double value, int number,
             const std::string &what) {
    outcome.fault =
        "step " + std::to_string(number) + ", " +
        describe(weights[target.parameter].axes) + ": element " +
        std::to_string(element) + " of " +
        (target.format == &master ? "the weight"
                                  : "'" + target.output->name + "'") +
        " is " + formatReal(value, 9) + what;
  }

  /// Adds a weight's step to `error`. Returns false if the rule is at fault.
  bool measure(const Target &weight, const Array &got, const Array &want,
               int number) {
    Values &before = model.parameters[weight.parameter].values;
    // Narrow storage can lead a sound rule astray, which `drift` shows.
    const bool staysFinite =
        setup.format == "f32" && setup.type == FUSESTEP_F32 && !spoiled;
    const std::vector<double> &old = before["param"].values;
    for (size_t i = 0; i < old.size(); ++i) {
      const double value = want.values[i];
      const double actual = got.values[i];
      if (staysFinite && !std::isfinite(value)) {
        blame(weight, i, actual, number,
              ", and not finite in f64 either; its gradient was " +
                  formatReal(before["grad"].values[i]));
        return false;
      }
      if (const double nearest = master.real->round(value);
          actual != nearest && !host.isStochastic())
        error.add(
            std::fmax(getDistance(actual, value) - std::fabs(nearest - value),
                      0),
            0);
      error.add(0, value - old[i]);
    }
    return true;
  }

  [[nodiscard]] Model interpretWithNoise(Rounding rounding) const {
    Model before = model;
    // Decoding rounds too.
    for (const Target &target : listTargets())
      if (Array &values = locate(before, target);
          !target.format->dequantize.empty())
        rounding.perturb(values, ~target.output->input, Rounding::single,
                         &values);
    return interpret(std::move(before), rounding);
  }

  void compare(Model &got, int number) {
    Model want = interpret(model);
    std::vector<std::pair<Target, Allowance>> open;
    for (const Target &target : listTargets()) {
      const Array &exact = locate(want, target);
      if (target.format == &master &&
          !measure(target, locate(got, target), exact, number))
        return;
      open.emplace_back(target,
                        Allowance(*target.format, target.output->nonnegative,
                                  host.isStochastic(), exact));
    }

    const auto isExplained = [&](const std::pair<Target, Allowance> &each) {
      return !each.second.findStray(locate(got, each.first));
    };
    std::erase_if(open, isExplained);
    for (uint64_t draw = 0; draw < maxDraws && !open.empty(); ++draw) {
      const Rounding rounding = {Rounding::Noisy, draw};
      Model other = interpretWithNoise(rounding);
      for (auto &[target, allowance] : open)
        allowance.widen(locate(other, target), rounding, target.parameter);
      std::erase_if(open, isExplained);
    }
    for (const auto &[target, allowance] : open)
      if (const auto stray = allowance.findStray(locate(got, target)))
        return blame(target, *stray, locate(got, target).values[*stray], number,
                     "; expected " +
                         formatReal(locate(want, target).values[*stray], 9) +
                         " within " + formatReal(allowance.get(*stray), 2));
  }

  const Subject &subject;
  const Case &setup;
  Host &host;
  const int steps;
  Optimizer optimizer;
  const Format plain;
  const Format master = host.getMasterFormat(plain);
  const Format single = getPlainFormat(FUSESTEP_F32);
  const Format wide = getPlainFormat(FUSESTEP_F64);
  std::mt19937 random;
  std::normal_distribution<double> normal;
  std::deque<Weight> weights;
  /// The compiled run, as of its last step.
  Model model;
  /// Some gradient has not been finite.
  bool spoiled = false;
  Ratio error;
  Outcome outcome;
};

} // namespace

Optimizer Case::create(const Subject &subject, size_t groups) const {
  Optimizer optimizer(subject.compiled);
  for (size_t group = 0; group < groups; ++group) {
    optimizer.addGroup();
    optimizer.setOption(group, "min_8bit_size", 0);
    optimizer.setStateFormat(group, format.c_str());
    for (const auto &[name, values] : hypers)
      optimizer.setHyper(group, name.c_str(), values);
    for (const auto &[name, value] : options)
      optimizer.setOption(group, name.c_str(), value);
  }
  return optimizer;
}

Outcome runTrial(const Subject &subject, const Case &setup, Host &&host) {
  return Trial(subject, setup, host).run();
}

std::string formatReal(double value, int digits) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value,
                                     std::chars_format::general, digits)
                           .ptr};
}

} // namespace fusestep::checker
