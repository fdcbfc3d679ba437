// Before each step the interpreter takes over the compiled run's weights and
// state, so errors do not pile up. Each value must then be as near the
// interpreter's as its storage and f32 arithmetic allow. No fixed tolerance
// says that for every rule: a sign may flip, or a difference cancel. So the
// interpreter measures it, by stepping again with noise in place of rounding.

#include "compiler/Check/Trial.h"

#include "compiler/Check/Storage.h"
#include "interpreter/Step.h"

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

/// Zero if they are the same infinity, or both NaN.
double getDistance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b)))
    return 0;
  return std::isnan(a - b) ? HUGE_VAL : std::fabs(a - b);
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
    /// How far each element may be from the interpreter's.
    std::vector<double> allowed;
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
            {index, &output, output.name == "param" ? &plain : format, {}});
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
          target.format == &plain
              ? decode(plain, false, shape,
                       weights[target.parameter].values.data())
              : readState(node.extent.has(Extent::tensors)
                              ? optimizer.stateLayout(target.parameter)
                              : optimizer.groupStateLayout(parameter.group),
                          *target.output, shape, *target.format);
    }
    return after;
  }

  /// Allows for all that could have been stored, had arithmetic given `other`.
  static void widen(Target &target, const Array &want, Array other,
                    Rounding rounding) {
    const std::vector<double> computed = other.values;
    // A format need not take the nearest code, so both sides of an edge count.
    const bool nudges =
        rounding.kind == Rounding::Noisy && !target.format->quantize.empty();
    const double nudge = nudges ? 0x1p-12 : 0;
    rounding.perturb(other, target.parameter, nudge, &other);
    const Array stored =
        store(*target.format, target.output->nonnegative, std::move(other));
    const double slack =
        target.format->bits == 64 ? 0x1p-40 : Rounding::single + 2 * nudge;
    target.allowed.resize(computed.size());
    for (size_t i = 0; i < computed.size(); ++i) {
      const double exact = want.values[i];
      const double loss = getDistance(stored.values[i], exact);
      // An overflow in storage excuses only the same overflow.
      const double reach = (std::isfinite(stored.values[i]) ? loss : 0) +
                           2 * getDistance(computed[i], exact) +
                           slack * std::fabs(exact) + 0x1p-126;
      target.allowed[i] = std::fmax(target.allowed[i], reach);
    }
  }

  /// The first element that is too far off.
  static std::optional<size_t> findStray(const Target &target, const Array &got,
                                         const Array &want) {
    for (size_t i = 0; i < got.values.size(); ++i) {
      const double value = got.values[i];
      const bool overflowed =
          target.format->real && target.format->bits < 32 &&
          std::isinf(value) &&
          value == target.format->real->round(want.values[i] * (1 + 0x1p-16));
      if (getDistance(value, want.values[i]) > target.allowed[i] && !overflowed)
        return i;
    }
    return std::nullopt;
  }

  void compare(Model &got, int number) {
    Model want = interpret(model);
    std::vector<Target> open = listTargets();
    const auto blame = [&](const Target &target, size_t i,
                           const std::string &what) {
      outcome.fault =
          "step " + std::to_string(number) + ", " +
          describe(weights[target.parameter].axes) + ": element " +
          std::to_string(i) + " of " +
          (target.format == &plain ? "the weight"
                                   : "'" + target.output->name + "'") +
          " is " + formatReal(locate(got, target).values[i], 9) + what;
    };
    for (Target &target : open) {
      const Array &exact = locate(want, target);
      widen(target, exact, exact, {});
      for (size_t i = 0; target.format == &plain && i < exact.values.size();
           ++i) {
        const double value = exact.values[i];
        const double actual = locate(got, target).values[i];
        // Narrow storage can lead a sound rule astray, which `drift` shows.
        if (!std::isfinite(value) && setup.format == "f32" &&
            setup.type == FUSESTEP_F32)
          return blame(target, i,
                       ", and not finite in f64 either; its gradient was " +
                           formatReal(model.parameters[target.parameter]
                                          .values["grad"]
                                          .values[i]));
        if (const double nearest = plain.real->round(value); actual != nearest)
          error.add(
              std::fmax(getDistance(actual, value) - std::fabs(nearest - value),
                        0),
              0);
        error.add(0, value - locate(model, target).values[i]);
      }
    }

    const auto isExplained = [&](const Target &target) {
      return !findStray(target, locate(got, target), locate(want, target));
    };
    for (uint64_t draw = 0; std::erase_if(open, isExplained), !open.empty();
         ++draw) {
      if (draw == maxDraws) {
        const Target &target = open.front();
        const size_t i =
            *findStray(target, locate(got, target), locate(want, target));
        return blame(target, i,
                     "; expected " +
                         formatReal(locate(want, target).values[i], 9) +
                         " within " + formatReal(target.allowed[i], 2));
      }
      const Rounding rounding = {Rounding::Noisy, draw};
      Model other = model;
      // Decoding rounds too.
      for (const Target &target : listTargets())
        if (Array &values = locate(other, target);
            !target.format->dequantize.empty())
          rounding.perturb(values, ~target.output->input, Rounding::single,
                           &values);
      other = interpret(std::move(other), rounding);
      for (Target &target : open)
        widen(target, locate(want, target), locate(other, target), rounding);
    }
  }

  const Subject &subject;
  const Case &setup;
  Host &host;
  const int steps;
  Optimizer optimizer;
  const Format plain;
  const Format single = getPlainFormat(FUSESTEP_F32);
  const Format wide = getPlainFormat(FUSESTEP_F64);
  std::mt19937 random;
  std::normal_distribution<double> normal;
  std::deque<Weight> weights;
  /// The compiled run, as of its last step.
  Model model;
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
