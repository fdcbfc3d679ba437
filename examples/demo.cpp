// Trains a small network with AdEMAMix and 8-bit state, and then times the same
// optimizer on buffers the size of GPT-2. With --muon, trains it with Muon.

#include "Network.h"

#include "fusestep/compiler.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <numeric>
#include <string_view>

namespace {

using Shape = std::vector<int64_t>;

int64_t countElements(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// Hands a weight and its gradient to the optimizer. They stay the caller's.
size_t addParam(fusestep::Optimizer &optimizer, size_t group,
                demo::Parameter &parameter, const Shape &shape) {
  const size_t param =
      optimizer.addParam(group, {parameter.weight.data(), FUSESTEP_F32, shape});
  optimizer.bind(param, "grad", {parameter.grad.data(), FUSESTEP_F32, shape});
  return param;
}

constexpr int steps = 1000;

/// Calls `schedule` before each step. Throws unless the loss falls to a
/// thousandth.
void train(fusestep::Optimizer &optimizer, size_t group,
           const std::function<void(int)> &schedule) {
  demo::Network network;
  const Shape shape = {demo::Network::hidden, demo::Network::width};
  addParam(optimizer, group, network.first, shape);
  addParam(optimizer, group, network.second, shape);

  double firstLoss = 0;
  double loss = 0;
  for (int step = 1; step <= steps; ++step) {
    loss = network.backpropagateBatch();
    schedule(step);
    optimizer.step();
    if (step == 1)
      firstLoss = loss;
    if (step == 1 || step % 100 == 0)
      std::printf("  step %4d  loss %.5f\n", step, loss);
  }
  if (!(loss < firstLoss / 1000))
    throw std::runtime_error("the loss did not fall far enough");
}

void trainWithAdemamix(const fusestep::Rule &rule) {
  fusestep::Optimizer optimizer(rule);
  const size_t group = optimizer.addGroup();
  optimizer.setStateFormat(group, "dynamic8");
  optimizer.setHyper(group, "lr", 3e-3);
  // The slow average's default memory, 10,000 steps, is for far longer runs.
  optimizer.setHyper(group, "betas", {0.9, 0.999, 0.99});
  optimizer.setHyper(group, "t_alpha", steps);
  optimizer.setHyper(group, "t_beta3", steps);

  std::puts("Training a two-layer network with AdEMAMix and 8-bit state");
  // This rule's schedules are in its spec.
  train(optimizer, group, [](int) {});
}

void trainWithMuon() {
  fusestep::Optimizer optimizer(fusestep::loadRule("muon"));
  const size_t group = optimizer.addGroup();

  std::puts("Training a two-layer network with Muon");
  // A step of Muon does not shrink with the gradient, so the rate has to.
  train(optimizer, group, [&](int step) {
    optimizer.setHyper(group, "lr", 1e-2 * (steps + 1 - step) / steps);
  });
}

std::vector<Shape> getGpt2Shapes() {
  constexpr int64_t d = 768;
  // Two embeddings and the last layer norm.
  std::vector<Shape> shapes = {{50257, d}, {1024, d}, {d}, {d}};
  for (int layer = 0; layer < 12; ++layer) {
    // Attention, and then the MLP: each has a layer norm and two linear maps.
    shapes.insert(shapes.end(), {{d}, {d}, {d, 3 * d}, {3 * d}, {d, d}, {d}});
    shapes.insert(shapes.end(),
                  {{d}, {d}, {d, 4 * d}, {4 * d}, {4 * d, d}, {d}});
  }
  return shapes;
}

int64_t countStateBytes(fusestep::Optimizer &optimizer, size_t param) {
  int64_t bytes = 0;
  for (const auto &[name, tensor, paged, perElement] :
       optimizer.stateLayout(param)) {
    // The rest are codes of one byte, and f32 scales or moments.
    const int64_t size = tensor.dtype == FUSESTEP_I64  ? 8
                         : tensor.dtype == FUSESTEP_U8 ? 1
                                                       : 4;
    bytes += size * countElements({tensor.shape, tensor.shape + tensor.rank});
  }
  return bytes;
}

double timeMedianStep(fusestep::Optimizer &optimizer) {
  using Clock = std::chrono::steady_clock;
  // The first step compiles, and allocates the state.
  optimizer.step();
  std::vector<double> seconds(11);
  for (double &elapsed : seconds) {
    const Clock::time_point start = Clock::now();
    optimizer.step();
    elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

void timeGpt2(const fusestep::Rule &rule) {
  std::vector<demo::Parameter> parameters;
  for (const Shape &shape : getGpt2Shapes())
    parameters.emplace_back(countElements(shape), 0.02F);

  fusestep::Optimizer optimizer(rule);
  const size_t group = optimizer.addGroup();
  optimizer.setStateFormat(group, "dynamic8");
  double elements = 0;
  double stateBytes = 0;
  for (demo::Parameter &parameter : parameters) {
    demo::randomize(parameter.grad, 1e-3F);
    const size_t param =
        addParam(optimizer, group, parameter, {std::ssize(parameter.weight)});
    elements += static_cast<double>(parameter.weight.size());
    stateBytes += static_cast<double>(countStateBytes(optimizer, param));
  }

  std::printf("\nStepping GPT-2 small: %zu tensors, %.0fM elements\n",
              parameters.size(), elements / 1e6);
  const double seconds = timeMedianStep(optimizer);
  std::printf("  %.1f ms per step\n", seconds * 1e3);
  std::printf("  %.2f billion elements a second\n", elements / seconds / 1e9);
  std::printf("  %.2f bytes of state per element, where f32 takes 12\n",
              stateBytes / elements);
}

} // namespace

int main(int argc, char **argv) try {
  const std::string_view flag = argc == 2 ? argv[1] : "";
  if (argc > 1 && flag != "--no-timing" && flag != "--muon") {
    std::fputs("usage: fusestep-demo [--no-timing | --muon]\n", stderr);
    return 2;
  }
  if (flag == "--muon") {
    trainWithMuon();
    return 0;
  }
  const fusestep::Rule rule = fusestep::loadRule("ademamix");
  trainWithAdemamix(rule);
  if (flag != "--no-timing")
    timeGpt2(rule);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "fusestep-demo: %s\n", error.what());
  return 1;
}
