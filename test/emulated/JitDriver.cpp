// Steps each variant that the arguments name, as RULE DTYPE FORMAT, and prints
// a line for each with a hash of its weights and state.

#include "fusestep/compiler.hpp"

#include <array>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <string_view>

namespace {

constexpr std::array<size_t, 6> elementBytes = {4, 2, 2, 1, 8, 8};

/// Numbers of both signs from 2^-14 to 2. They are made as bits, so that they
/// cannot depend on the CPU.
void randomize(std::span<uint16_t> words, fusestep_dtype dtype,
               std::mt19937 &random) {
  for (size_t i = 0; i < words.size(); ++i) {
    const uint32_t below = random() % 15;
    if (dtype == FUSESTEP_F16)
      words[i] = (random() & 0x83FF) | ((15 - below) << 10);
    else if (dtype == FUSESTEP_BF16 || i % 2 == 1)
      words[i] = (random() & 0x807F) | ((127 - below) << 7);
    else
      words[i] = random();
  }
}

/// The bytes of the weight and its state after a few steps.
std::string train(const fusestep::Rule &rule, fusestep_dtype dtype,
                  const char *format, int64_t count) {
  std::mt19937 random(count);
  std::vector<uint16_t> weight(count * elementBytes.at(dtype) / 2);
  std::vector<uint16_t> grad(weight.size());
  randomize(weight, dtype, random);

  fusestep::Optimizer optimizer(rule);
  optimizer.addGroup();
  optimizer.setStateFormat(0, format);
  optimizer.setOption(0, "min_8bit_size", 0);
  optimizer.setHyper(0, "lr", 0.1);
  optimizer.setHyper(0, "weight_decay", 0.1);
  optimizer.addParam(0, {weight.data(), dtype, {count}});
  optimizer.bind(0, "grad", {grad.data(), dtype, {count}});
  for (int step = 0; step < 3; ++step) {
    randomize(grad, dtype, random);
    optimizer.step();
  }

  std::string bytes(reinterpret_cast<const char *>(weight.data()),
                    2 * weight.size());
  for (const auto &[name, tensor, paged, perElement] : optimizer.stateLayout(0))
    bytes.append(static_cast<const char *>(tensor.data),
                 (tensor.rank == 0 ? 1 : tensor.shape[0]) *
                     elementBytes.at(tensor.dtype));
  return bytes;
}

} // namespace

int main(int argc, char **argv) try {
  const std::map<std::string_view, fusestep_dtype> dtypes = {
      {"f32", FUSESTEP_F32}, {"bf16", FUSESTEP_BF16}, {"f16", FUSESTEP_F16}};
  for (int i = 1; i + 2 < argc; i += 3) {
    const fusestep::Rule rule = fusestep::loadRule(argv[i]);
    std::string bytes;
    for (const int64_t count : {1, 7, 33, 255, 256, 257, 1061})
      bytes += train(rule, dtypes.at(argv[i + 1]), argv[i + 2], count);
    std::cout << std::hash<std::string>()(bytes) << '\n';
  }
  return 0;
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
