// A trial's weights, in random shapes and at random places in memory.

#ifndef FUSESTEP_TEST_RANDOM_RANDOMHOST_H
#define FUSESTEP_TEST_RANDOM_RANDOMHOST_H

#include "compiler/Check/Trial.h"
#include "test/random/Dice.h"

namespace fusestep::test {

class RandomHost : public checker::Host {
public:
  RandomHost(Dice &dice, bool onGpu, const std::string &spec);
  ~RandomHost() override;

  /// `spec` with the loss scale and the clipping that `step` asks for, written
  /// out for the interpreter.
  [[nodiscard]] std::string addTransforms(std::string spec) const;
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] std::vector<checker::Axes> listShapes() const override {
    return shapes;
  }
  [[nodiscard]] int countSteps() const override { return 4; }
  Tensor expose(std::vector<uint8_t> &bytes, fusestep_dtype type,
                const checker::Axes &axes) override;
  /// Throws if the step writes between or beside the elements, or a wrong copy.
  void step(Optimizer &optimizer) override;

  bool spoil(interpreter::Array &gradient, int step) override;
  [[nodiscard]] bool isStochastic() const override { return stochastic; }
  [[nodiscard]] interpreter::Format
  getMasterFormat(const interpreter::Format &plain) const override;
  /// Throws if the weight is not the master, rounded.
  interpreter::Array readMaster(Optimizer &optimizer, size_t param,
                                interpreter::Array weight) const override;

private:
  struct Mirror {
    std::vector<uint8_t> *bytes;
    fusestep_dtype type;
    std::vector<uint8_t> memory;
    /// Where each of the bytes lies.
    std::vector<size_t> places;
  };

  Tensor view(void *data, fusestep_dtype type, const checker::Axes &axes,
              const checker::Axes &strides = {}) const;
  /// What the copy of a weight must hold.
  [[nodiscard]] std::vector<uint8_t> makeCopy(size_t param) const;

  Dice &dice;
  bool onGpu;
  bool clips = dice.oneIn(6);
  bool unscales = dice.oneIn(10);
  /// With these, a weight and its gradient seldom have one layout.
  bool strided = dice.oneIn(3);
  bool stochastic = dice.oneIn(4);
  int64_t master =
      dice.oneIn(2) ? FUSESTEP_NO_MASTER
                    : dice.pick({FUSESTEP_MASTER_F32, FUSESTEP_MASTER_SPLIT});
  bool copies = dice.oneIn(6);
  fusestep_dtype copyType = dice.pick({FUSESTEP_BF16, FUSESTEP_F16});
  bool spoils = dice.oneIn(3);
  int threads = dice.pick({1, 1, 1, 3});
  float lossScale = 3;
  std::vector<checker::Axes> shapes;
  std::vector<Mirror> mirrors;
};

} // namespace fusestep::test

#endif // FUSESTEP_TEST_RANDOM_RANDOMHOST_H
