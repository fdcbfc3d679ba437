// Trains a small network from C++ with a rule that is compiled as the program
// runs: a shipped one's name or a spec file, by default LAMB.

#include "Network.h"

#include "fusestep/compiler.hpp"

#include <cstdio>

int main(int argc, char **argv) try {
  fusestep::Optimizer optimizer(
      fusestep::loadRule(argc > 1 ? argv[1] : "lamb"));
  const size_t group = optimizer.addGroup();
  optimizer.setStateFormat(group, "dynamic8");
  optimizer.setHyper(group, "max_grad_norm", 1.0);

  demo::Network network;
  const std::vector<int64_t> shape = {demo::Network::hidden,
                                      demo::Network::width};
  for (demo::Parameter *each : {&network.first, &network.second}) {
    const size_t param =
        optimizer.addParam(group, {each->weight.data(), FUSESTEP_F32, shape});
    optimizer.bind(param, "grad", {each->grad.data(), FUSESTEP_F32, shape});
  }

  constexpr int steps = 400;
  const double first = network.backpropagateBatch();
  double loss = first;
  for (int step = 1; step <= steps; ++step) {
    // A new value of a hyperparameter compiles nothing.
    optimizer.setHyper(group, "lr", 0.05 * (steps - step + 1) / steps);
    optimizer.step();
    loss = network.backpropagateBatch();
    if (step % 100 == 0)
      std::printf("step %d  loss %.5f\n", step, loss);
  }
  return loss < first / 100 ? 0 : 1;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
