// The demo's model: a two-layer network, in plain C++, that learns the gaps
// between neighbouring inputs.

#ifndef FUSESTEP_EXAMPLES_NETWORK_H
#define FUSESTEP_EXAMPLES_NETWORK_H

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace demo {

/// Fills `values` from [-bound, bound), with the same numbers in every run.
inline void randomize(std::span<float> values, float bound) {
  static uint64_t seed = 1;
  for (float &value : values) {
    seed = (seed * 6364136223846793005U) + 1442695040888963407U;
    value = bound * ((static_cast<float>(seed >> 40) * 0x1p-23F) - 1);
  }
}

struct Parameter {
  Parameter(size_t elements, float bound) : weight(elements), grad(elements) {
    randomize(weight, bound);
  }

  std::vector<float> weight;
  std::vector<float> grad;
};

class Network {
public:
  /// Draws a batch, leaves its gradients in the parameters, and returns its
  /// mean squared error.
  double backpropagateBatch() {
    std::ranges::fill(first.grad, 0.0F);
    std::ranges::fill(second.grad, 0.0F);
    double loss = 0;
    for (size_t sample = 0; sample < batch; ++sample) {
      std::array<float, width> input{};
      randomize(input, 1);
      loss += backpropagate(input);
    }
    return loss;
  }

  // Tensors of fewer than 4096 elements would keep f32 state.
  static constexpr size_t width = 32;
  static constexpr size_t hidden = 256;
  static_assert(width * hidden >= 4096);

  /// Both have a row for each hidden unit.
  Parameter first{hidden * width, 0.2F};
  Parameter second{hidden * width, 0.05F};

private:
  static constexpr size_t batch = 32;

  /// Adds one sample's share of the gradients, and returns that of the loss.
  float backpropagate(const std::array<float, width> &input) {
    std::array<float, hidden> activation{};
    std::array<float, width> error{};
    for (size_t unit = 0; unit < hidden; ++unit) {
      float sum = 0;
      for (size_t i = 0; i < width; ++i)
        sum += first.weight[(unit * width) + i] * input[i];
      activation[unit] = std::max(sum, 0.0F);
      for (size_t i = 0; i < width; ++i)
        error[i] += second.weight[(unit * width) + i] * activation[unit];
    }

    constexpr float share = 1.0F / (batch * width);
    float loss = 0;
    for (size_t i = 0; i < width; ++i) {
      error[i] -= std::abs(input[i] - input[(i + 1) % width]);
      loss += share * error[i] * error[i];
    }

    for (size_t unit = 0; unit < hidden; ++unit) {
      if (activation[unit] == 0)
        continue;
      float blame = 0;
      for (size_t i = 0; i < width; ++i) {
        second.grad[(unit * width) + i] +=
            2 * share * error[i] * activation[unit];
        blame += 2 * share * error[i] * second.weight[(unit * width) + i];
      }
      for (size_t i = 0; i < width; ++i)
        first.grad[(unit * width) + i] += blame * input[i];
    }
    return loss;
  }
};

} // namespace demo

#endif // FUSESTEP_EXAMPLES_NETWORK_H
