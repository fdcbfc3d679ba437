// A trial's weights, in random shapes and at random places in memory.

#ifndef FUSESTEP_TEST_RANDOM_RANDOMHOST_H
#define FUSESTEP_TEST_RANDOM_RANDOMHOST_H

#include "compiler/Check/Trial.h"
#include "test/random/Dice.h"

namespace fusestep::test {

class RandomHost : public checker::Host {
public:
  /// Matrix products want `small` shapes, which the interpreter can afford.
  RandomHost(Dice &dice, bool onGpu, bool small);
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
  /// Throws if the step writes between or beside the elements.
  void step(Optimizer &optimizer) override;

private:
  struct Mirror {
    std::vector<uint8_t> *bytes;
    std::vector<uint8_t> memory;
    /// Where each of the bytes lies.
    std::vector<size_t> places;
  };

  Tensor view(void *data, fusestep_dtype type, const checker::Axes &axes,
              const checker::Axes &strides = {}) const;

  Dice &dice;
  bool onGpu;
  bool clips = dice.oneIn(6);
  bool unscales = dice.oneIn(10);
  /// With these, a weight and its gradient seldom have one layout.
  bool strided = dice.oneIn(3);
  int threads = dice.pick({1, 1, 1, 3});
  float lossScale = 3;
  std::vector<checker::Axes> shapes;
  std::vector<Mirror> mirrors;
};

} // namespace fusestep::test

#endif // FUSESTEP_TEST_RANDOM_RANDOMHOST_H
