// What must hold for any plan of several phases, whatever its arithmetic.

#include "Support.h"

namespace fusestep::test {
namespace {

using Phases = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, Phases, testing::ValuesIn(getPhasedVariants()));

std::vector<Shape> getShapes() {
  return {{5, 67}, {0, 4}, {9}, {7, 3, 3}, {}, {3, 0}, {2, 40}};
}

/// Enough for a window to fill and its group's rate to move.
constexpr int warmUp = 5;

/// As inside backward: the last parameter first, each releasing its gradient.
void stepOneByOne(Model &model) {
  model.drawGradients();
  for (size_t param = model.grads.size(); param-- > 0;) {
    model.optimizer.bind(param, "grad", model.grads[param].view());
    model.optimizer.stepParam(param);
    model.optimizer.unbind(param, "grad");
  }
  model.optimizer.step();
}

TEST_P(Phases, ResumeWithTheSameBits) {
  const std::string path = getScratch() / "state";
  Model model(GetParam(), getShapes());
  model.train(warmUp);
  model.optimizer.save(path);

  Model resumed(GetParam(), getShapes());
  resumed.optimizer.restore(path);
  resumed.draws = model.draws;
  for (size_t i = 0; i < model.weights.size(); ++i)
    std::ranges::copy(model.weights[i].memory,
                      resumed.weights[i].memory.begin());
  EXPECT_TRUE(sameBits(resumed.getBytes(), model.getBytes()));
  model.train(2);
  resumed.train(2);
  EXPECT_TRUE(sameBits(resumed.getBytes(), model.getBytes()));
}

TEST_P(Phases, ChangeNothingWhileTheOverflowFlagIsSet) {
  Floats overflow = {0};
  const Tensor flag(overflow);
  Model model(GetParam(), getShapes());
  Model twin(GetParam(), getShapes());
  model.optimizer.setLossScale(nullptr, &flag);
  for (int step = 0; step < warmUp; ++step) {
    overflow[0] = step % 2 == 0 ? 1 : NAN;
    model.optimizer.step();
    EXPECT_TRUE(sameBits(model.getBytes(), twin.getBytes())) << step;
    overflow[0] = 0;
    model.train(1);
    twin.train(1);
  }
  EXPECT_TRUE(sameBits(model.getBytes(), twin.getBytes()));
}

TEST_P(Phases, ChangeNothingWhenTheLastParameterIsRefused) {
  Model model(GetParam(), getShapes());
  Model twin(GetParam(), getShapes());
  const size_t last = model.grads.size() - 1;
  for (int step = 0; step < warmUp; ++step) {
    model.optimizer.bind(last, "grad", model.grads[0].view());
    EXPECT_TRUE(fails([&] { model.optimizer.step(); }, "the gradient has"));
    model.optimizer.bind(last, "grad", model.grads[last].view());
    model.train(1);
    twin.train(1);
  }
  EXPECT_TRUE(sameBits(model.getBytes(), twin.getBytes()));
}

TEST_P(Phases, OfEmptyTensorsOnlyCountTheStep) {
  Model model(GetParam(), {{0}, {0, 4}, {3, 0}, {0, 2, 2}});
  model.train(2);
  for (size_t param = 0; param < model.weights.size(); ++param) {
    EXPECT_EQ(readStepCount(model.optimizer, param), 2);
    EXPECT_EQ(readAllState(model.optimizer, param).find_first_not_of('\0', 1),
              Bytes::npos);
  }
}

TEST(StepParam, GivesTheBitsOfAWholeStep) {
  for (const Variant &variant : getPhasedVariants()) {
    if (variant.clipped)
      continue;
    Model model(variant, getShapes());
    Model twin(variant, getShapes());
    for (int step = 0; step < warmUp; ++step)
      stepOneByOne(model);
    twin.train(warmUp);
    EXPECT_TRUE(sameBits(model.getBytes(), twin.getBytes())) << variant.rule;
  }
}

struct Ahead : testing::Test {
  Ahead() {
    model.train(warmUp);
    twin.train(warmUp);
  }

  /// Ends the step, in which parameter 0 has gone ahead.
  testing::AssertionResult endsLikeItsTwin() {
    optimizer.unbind(0, "grad");
    optimizer.step();
    twin.optimizer.step();
    return sameBits(model.getBytes(), twin.getBytes());
  }

  Model model{getPhasedVariants().front(), {{5, 67}, {9}}};
  Model twin{getPhasedVariants().front(), {{5, 67}, {9}}};
  Optimizer &optimizer = model.optimizer;
};

TEST_F(Ahead, TheGroupWaitsForTheStep) {
  const double rate = readGroupState(optimizer, 0, "rate");
  optimizer.stepParam(0);
  EXPECT_EQ(readGroupState(optimizer, 0, "rate"), rate);
  EXPECT_TRUE(endsLikeItsTwin());
  EXPECT_NE(readGroupState(optimizer, 0, "rate"), rate);
}

TEST_F(Ahead, AParameterIsNotSteppedTwiceOrSaved) {
  optimizer.stepParam(0);
  const char *twice = "parameter 0 of group 0: it has been stepped by itself";
  EXPECT_TRUE(fails([&] { optimizer.stepParam(0); }, twice));
  EXPECT_TRUE(fails([&] { optimizer.step(); }, twice));
  EXPECT_TRUE(fails([&] { optimizer.save(getScratch() / "state"); },
                    "step the optimizer before saving"));
  EXPECT_TRUE(endsLikeItsTwin());
}

TEST_F(Ahead, AParameterMustExistAndHaveAGradient) {
  optimizer.stepParam(0);
  EXPECT_TRUE(fails([&] { optimizer.stepParam(2); }, "no parameter 2"));
  optimizer.unbind(1, "grad");
  EXPECT_TRUE(fails([&] { optimizer.stepParam(1); }, "no gradient is bound"));
  optimizer.bind(1, "grad", model.grads[1].view());
  EXPECT_TRUE(endsLikeItsTwin());
}

TEST_F(Ahead, AParameterCannotGoWhileItsGroupClips) {
  optimizer.setHyper(0, "max_grad_norm", 1);
  EXPECT_TRUE(fails([&] { optimizer.stepParam(0); },
                    "depends on other tensors' gradients",
                    FUSESTEP_UNSUPPORTED));
  optimizer.setHyper(0, "max_grad_norm", NAN);
  optimizer.stepParam(0);
  EXPECT_TRUE(endsLikeItsTwin());
}

TEST_F(Ahead, AParameterThatOverflowedHasNotGone) {
  Floats overflow = {1};
  const Tensor flag(overflow);
  optimizer.setLossScale(nullptr, &flag);
  optimizer.stepParam(0);
  overflow[0] = 0;
  optimizer.stepParam(0);
  EXPECT_TRUE(endsLikeItsTwin());
}

TEST_F(Ahead, ARestoreForgetsWhatHasGone) {
  const std::string path = getScratch() / "state";
  optimizer.save(path);
  optimizer.stepParam(0);
  optimizer.restore(path);
  std::ranges::copy(twin.weights[0].memory, model.weights[0].memory.begin());
  optimizer.stepParam(0);
  EXPECT_TRUE(endsLikeItsTwin());
}

TEST(OverlappingWeights, TakeTurnsThroughAllOfTheirPhases) {
  // LAMB reads the weight's norm in one sweep and writes the weight in the
  // next.
  const auto train = [](bool together) {
    Model model({.rule = "lamb"}, {{200'000}, {150'000}, {5}});
    model.optimizer.setThreads(together ? 3 : 1);
    char *shared = model.weights[0].memory.data();
    model.optimizer.bind(1, "param", {shared + 4000, FUSESTEP_F32, {150'000}});
    model.optimizer.bind(2, "param", {shared, FUSESTEP_F32, {5}});
    if (together)
      model.optimizer.step();
    else
      for (const size_t param : {0, 1, 2})
        model.optimizer.stepParam(param);
    return model.getBytes();
  };
  EXPECT_TRUE(sameBits(train(true), train(false)));
}

} // namespace
} // namespace fusestep::test
