// Groups, hyperparameters and step counts, on numbers that work out by hand.

#include "Support.h"

namespace fusestep::test {
namespace {

/// SGD on two weights of 1 with gradients of 1, each in a group of its own.
struct Groups : testing::Test {
  Groups() {
    for (Buffer &weight : weights) {
      const size_t group = optimizer.addGroup();
      optimizer.setHyper(group, "lr", 0.5);
      optimizer.bind(optimizer.addParam(group, weight.view()), "grad",
                     grad.view());
    }
  }

  Floats step() {
    optimizer.step();
    return {weights[0].getValues()[0], weights[1].getValues()[0]};
  }

  Optimizer optimizer{loadRule("sgd")};
  std::array<Buffer, 2> weights = {Buffer::holding({1}), Buffer::holding({1})};
  Buffer grad = Buffer::holding({1});
};

TEST_F(Groups, HaveTheirOwnHyperparameters) {
  optimizer.setHyper(1, "weight_decay", 0.5);
  EXPECT_EQ(step(), (Floats{0.5, 0.25}));
}

TEST_F(Groups, HaveTheirOwnOptions) {
  optimizer.setOption(1, "maximize", 1);
  EXPECT_EQ(step(), (Floats{0.5, 1.5}));
}

TEST_F(Groups, HaveTheirOwnFormats) {
  optimizer.setStateFormat(1, "f16");
  step();
  EXPECT_EQ(readState(optimizer, 0, "momentum_buffer").dtype, FUSESTEP_F32);
  EXPECT_EQ(readState(optimizer, 1, "momentum_buffer").dtype, FUSESTEP_F16);
}

TEST_F(Groups, ChangesTakeEffectAtOnce) {
  step();
  optimizer.setHyper(0, "lr", 2);
  optimizer.setOption(1, "maximize", 1);
  EXPECT_EQ(step(), (Floats{-1.5, 1}));
}

TEST_F(Groups, CanBeAddedBetweenSteps) {
  step();
  Buffer late = Buffer::holding({1});
  ASSERT_EQ(optimizer.addGroup(), 2U);
  optimizer.setHyper(2, "lr", 4);
  ASSERT_EQ(optimizer.addParam(2, late.view()), 2U);
  optimizer.bind(2, "grad", grad.view());
  EXPECT_EQ(step(), (Floats{0, 0}));
  EXPECT_EQ(late.getValues(), Floats{-3});
}

TEST_F(Groups, RebindingUsesTheNewBuffers) {
  step();
  Buffer moved = Buffer::holding({8}, FUSESTEP_BF16);
  Buffer other = Buffer::holding({4}, FUSESTEP_F16);
  optimizer.bind(0, "param", moved.view());
  optimizer.bind(1, "grad", other.view());
  EXPECT_EQ(step(), (Floats{0.5, -1.5}));
  EXPECT_EQ(moved.getValues(), Floats{7.5});
}

TEST_F(Groups, PreparingMovesNothing) {
  optimizer.prepare();
  EXPECT_EQ(readStepCount(optimizer, 0), 0);
  EXPECT_EQ(step(), (Floats{0.5, 0.5}));
}

TEST(StepCounts, AreEachParametersOwn) {
  Model skipping({}, {{5}, {5}});
  Model steady({}, {{5}, {5}});
  skipping.optimizer.step();
  skipping.optimizer.unbind(1, "grad");
  skipping.optimizer.step();
  skipping.optimizer.bind(1, "grad", skipping.grads[1].view());
  skipping.optimizer.step();
  EXPECT_EQ(readStepCount(skipping.optimizer, 0), 3);
  EXPECT_EQ(readStepCount(skipping.optimizer, 1), 2);

  steady.optimizer.step();
  steady.optimizer.step();
  EXPECT_EQ(skipping.weights[1].getValues(), steady.weights[1].getValues());
  steady.optimizer.step();
  EXPECT_EQ(skipping.weights[0].getValues(), steady.weights[0].getValues());
}

TEST(Hyperparameters, NaNUnsetsAnOptionalOne) {
  Model unset({.rule = "ademamix"}, {{5}});
  Model plain({.rule = "ademamix"}, {{5}});
  unset.optimizer.setHyper(0, "t_alpha", 100);
  unset.optimizer.setHyper(0, "t_alpha", NAN);
  unset.train(2);
  plain.train(2);
  EXPECT_TRUE(sameBits(unset.getBytes(), plain.getBytes()));
}

TEST(Sizes, EmptyAndScalarTensorsAreStepped) {
  for (const Variant &variant : getSampleVariants()) {
    Model model(variant, {{1}, {0}, {}, {3, 0}, {1}, {0}});
    const std::deque<Buffer> before = model.weights;
    model.optimizer.step();
    for (size_t param = 0; param < before.size(); ++param) {
      EXPECT_EQ(readStepCount(model.optimizer, param), 1);
      EXPECT_EQ(model.weights[param].memory == before[param].memory,
                before[param].memory.empty());
    }
  }
}

} // namespace
} // namespace fusestep::test
