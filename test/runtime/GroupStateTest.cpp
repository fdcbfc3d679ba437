// State and reductions that span a group's tensors, or several groups'.

#include "Support.h"

namespace fusestep::test {
namespace {

/// Each weight becomes the total as it was before the step.
constexpr const char *tally = R"(
  optim.rule @tally(%p: param, %g: grad) {
    %lr = optim.hyper "lr" = 1 in [0, inf)
    %limit = optim.hyper "limit" = 1 in [0, inf)
    optim.require %lr <= %limit, "too fast"
    %total = optim.state "total" : group
    %steps = optim.state "steps" : group
    optim.update %total = %total + sum(%g over group), %steps = %steps + 1,
                 %p = %total
  })";

/// Vectors whose weights start at zero, with given gradients.
struct Vectors {
  explicit Vectors(const Rule &rule) : optimizer(rule) {}

  size_t add(size_t group, const Floats &grad) {
    const size_t param =
        optimizer.addParam(group, Tensor(weights.emplace_back(grad.size())));
    optimizer.bind(param, "grad", Tensor(grads.emplace_back(grad)));
    return param;
  }

  double read(size_t group, const char *name) {
    return readGroupState(optimizer, group, name);
  }

  Optimizer optimizer;
  std::deque<Floats> weights, grads;
};

struct GroupState : testing::Test, Vectors {
  GroupState() : Vectors(loadSpec(tally)) {
    add(optimizer.addGroup(), {1, 2});
    add(optimizer.addGroup(), {100});
    add(0, {4});
  }
};

TEST_F(GroupState, IsOneF64ForEachNameOnceAWeightIsBound) {
  EXPECT_TRUE(optimizer.groupStateLayout(optimizer.addGroup()).empty());
  std::vector<std::string> names;
  for (const fusestep_state &state : optimizer.groupStateLayout(0)) {
    names.emplace_back(state.name);
    EXPECT_EQ(state.tensor.dtype, FUSESTEP_F64);
    EXPECT_EQ(state.tensor.rank, 0);
    EXPECT_EQ(state.tensor.data, nullptr);
  }
  EXPECT_EQ(names, (std::vector<std::string>{"total", "steps"}));
  EXPECT_EQ(optimizer.stateLayout(0).size(), 1);
  EXPECT_TRUE(fails([&] { optimizer.groupStateLayout(3); }, "no group 3"));
}

TEST_F(GroupState, ChangesOnceAStepAfterEveryTensorHasReadIt) {
  optimizer.step();
  optimizer.step();
  EXPECT_EQ(weights, (std::deque<Floats>{{7, 7}, {100}, {7}}));
  EXPECT_EQ(read(0, "total"), 14);
  EXPECT_EQ(read(1, "total"), 200);
  EXPECT_EQ(read(0, "steps"), 2);
}

TEST_F(GroupState, CountsOnlyTensorsWithAGradientAndElements) {
  optimizer.step();
  optimizer.unbind(0, "grad");
  optimizer.unbind(1, "grad");
  add(1, {});
  optimizer.step();
  EXPECT_EQ(read(0, "total"), 7 + 4);
  EXPECT_EQ(read(1, "steps"), 1);
}

TEST_F(GroupState, MayBeTheCallersAndMove) {
  double first = 10;
  double second = 20;
  optimizer.bindGroup(0, "total", {&first, FUSESTEP_F64, {}});
  optimizer.step();
  optimizer.bindGroup(0, "total", {&second, FUSESTEP_F64, {}});
  optimizer.step();
  EXPECT_EQ(first, 17);
  EXPECT_EQ(second, 27);
  EXPECT_EQ(weights[2], Floats{20});

  check(fusestep_bind_group(optimizer.get(), 0, "total", nullptr));
  optimizer.step();
  EXPECT_EQ(second, 27);
  EXPECT_EQ(read(0, "total"), 7);
}

TEST_F(GroupState, OutlastsNewGroupsAndParameters) {
  optimizer.step();
  for (int i = 0; i < 40; ++i)
    add(optimizer.addGroup(), {1});
  add(0, {8});
  optimizer.step();
  EXPECT_EQ(read(0, "total"), 7 + 15);
  EXPECT_EQ(weights.back(), Floats{7});
}

TEST_F(GroupState, ThatIsWrongRefusesTheWholeStep) {
  std::array<double, 2> memory = {};
  const auto refuses = [&](const char *name, const Tensor &view,
                           const char *message) {
    optimizer.bindGroup(1, name, view);
    EXPECT_TRUE(fails([&] { optimizer.step(); }, message));
    check(fusestep_bind_group(optimizer.get(), 1, name, nullptr));
    EXPECT_EQ(optimizer.groupStateLayout(0)[0].tensor.data, nullptr);
    EXPECT_EQ(readStepCount(optimizer, 0), 0);
  };
  refuses("total", {memory.data(), FUSESTEP_F32, {}}, "'total' is f32");
  refuses("total", {memory.data(), FUSESTEP_F64, {2}}, "'total' is f64 [2]");
  refuses("sum", {memory.data(), FUSESTEP_F64, {}},
          "no state is called 'sum'; expected total, steps");
  optimizer.step();
  EXPECT_EQ(read(0, "total"), 7);
  EXPECT_EQ(read(1, "total"), 100);
}

TEST_F(GroupState, IsLeftAloneWhenAnotherGroupBreaksARequirement) {
  optimizer.step();
  optimizer.setHyper(1, "lr", 2);
  EXPECT_TRUE(fails([&] { optimizer.step(); }, "group 1: too fast"));
  EXPECT_EQ(read(0, "total"), 7);
  EXPECT_EQ(weights[2], Floats{0});
  optimizer.setHyper(1, "lr", 1);
  optimizer.step();
  EXPECT_EQ(read(0, "total"), 14);
}

TEST_F(GroupState, IsRestoredIntoTheCallersMemoryOrToZero) {
  const std::string fresh = getScratch() / "fresh";
  const std::string stepped = getScratch() / "stepped";
  optimizer.save(fresh);
  optimizer.step();
  optimizer.save(stepped);
  double total = -1;
  optimizer.bindGroup(0, "total", {&total, FUSESTEP_F64, {}});
  optimizer.restore(stepped);
  EXPECT_EQ(total, 7);
  optimizer.restore(fresh);
  EXPECT_EQ(total, 0);
  EXPECT_EQ(read(1, "total"), 0);
}

TEST_F(GroupState, ThatIsWrongRefusesTheWholeRestore) {
  const std::string path = getScratch() / "state";
  optimizer.step();
  optimizer.save(path);
  optimizer.step();
  float narrow = 0;
  optimizer.bindGroup(1, "total", {&narrow, FUSESTEP_F32, {}});
  EXPECT_TRUE(fails([&] { optimizer.restore(path); }, "group 1: the state"));
  EXPECT_EQ(read(0, "total"), 14);
  EXPECT_EQ(readStepCount(optimizer, 0), 2);
}

TEST(Pools, ReachEveryTensorInTheSameStep) {
  Vectors model(loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      optim.update %p = 10000 * sum(%g over global) + 100 * max(%g over group)
                        + min(%g over global) + mean(%g over group)
    })"));
  model.add(model.optimizer.addGroup(), {1, 2, 3});
  model.add(model.optimizer.addGroup(), {-4, -6});
  model.add(0, {10});
  model.add(0, {});
  model.optimizer.step();
  const float first = 60'000 + 1000 - 6 + 4;
  const float second = 60'000 - 400 - 6 - 5;
  EXPECT_EQ(
      model.weights,
      (std::deque<Floats>{Floats(3, first), Floats(2, second), {first}, {}}));
}

TEST(Pools, MayFeedEachOther) {
  Vectors model(loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %off = optim.let %g - mean(%g over group)
      optim.update %p = %off + sum(%off * %off over group)
    })"));
  model.add(model.optimizer.addGroup(), {1, 2, 3});
  model.add(0, {10});
  model.optimizer.step();
  EXPECT_EQ(model.weights, (std::deque<Floats>{{47, 48, 49}, {56}}));
}

TEST(Pools, AQuantileIsTheFirstValueWhoseRunningWeightIsEnough) {
  Vectors model(loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %q = optim.hyper "q" = 0 in [0, 2]
      optim.update %p = quantile(mean(%g over tensor), size(tensor), %q over group)
    })"));
  model.add(model.optimizer.addGroup(), {30});
  model.add(0, Floats(2, 10));
  model.add(0, Floats(5, 20));
  const auto find = [&](double fraction) {
    model.optimizer.setHyper(0, "q", fraction);
    model.optimizer.step();
    return model.weights[0][0];
  };
  for (const auto &[fraction, value] : std::vector<std::pair<double, float>>{
           {0, 10}, {0.25, 10}, {0.26, 20}, {0.875, 20}, {0.88, 30}, {2, 30}})
    EXPECT_EQ(find(fraction), value) << fraction;
  model.grads[1][0] = NAN;
  EXPECT_EQ(find(0.75), 30);
  EXPECT_TRUE(std::isnan(find(0.76)));
}

/// A vector with the gradient {1, 2}, and a 1 by 1 matrix with the gradient 8.
struct Mixed : Vectors {
  explicit Mixed(const std::string &body, size_t matrixGroup = 0)
      : Vectors(loadSpec(R"(
          optim.func @add(%x, %y) { optim.yield %x + %y }
          optim.func @center(%x) { optim.yield %x - sum(%x over group) }
          optim.rule @r(%p: param, %g: grad) {
            %on = optim.option "on" = true
            %spare = optim.option "spare" = 0
            %axes = optim.trait "axes"
            %matrix = optim.let %axes > 1
            )" + body + '}')) {
    add(optimizer.addGroup(), {1, 2});
    optimizer.setOption(optimizer.addGroup(), "spare", 1);
    const auto view = [](Floats &values) {
      return Tensor(values.data(), FUSESTEP_F32, {1, 1});
    };
    optimizer.addParam(matrixGroup, view(weights.emplace_back(1)));
    optimizer.bind(1, "grad", view(grads.emplace_back(1, 8)));
  }

  std::deque<Floats> step() {
    optimizer.step();
    return weights;
  }
};

using Weights = std::deque<Floats>;

constexpr const char *sumForMatrices =
    "optim.update %p = select(%on and %matrix, sum(%g over global), %g)";

TEST(Pools, CoverTensorsWhoseTraitsLeaveThemUnused) {
  for (const size_t group : {0, 1})
    EXPECT_EQ(Mixed(sumForMatrices, group).step(), (Weights{{1, 2}, {11}}));
  EXPECT_EQ(Mixed(R"(optim.update %p =
      select(%matrix, sum(%g over group), max(%g over group)))")
                .step(),
            (Weights{{8, 8}, {11}}));
  EXPECT_EQ(Mixed(R"(optim.update %p =
      repeat(%axes - 1, @add(%g, sum(%g over group))))")
                .step(),
            (Weights{{1, 2}, {19}}));
}

TEST(Pools, CoverTensorsThatLackTheStateWhichTheyFeed) {
  Mixed model(R"(
    %s = optim.state "s" : tensor if %matrix
    optim.update %p = %s + min(%g over group), %s = sum(%g over group))");
  model.step();
  EXPECT_EQ(model.step(), (Weights{{1, 1}, {12}}));
}

TEST(Pools, CoverATensorThatWasSteppedByItself) {
  Mixed model(sumForMatrices);
  model.optimizer.stepParam(0);
  model.optimizer.unbind(0, "grad");
  EXPECT_TRUE(fails([&] { model.optimizer.stepParam(1); },
                    "cannot be stepped by itself", FUSESTEP_UNSUPPORTED));
  EXPECT_EQ(model.step(), (Weights{{1, 2}, {11}}));
}

TEST(Pools, LineUpWhereOnlySomeTensorsFeedOneFromAnother) {
  EXPECT_EQ(Mixed(R"(
      %top = optim.let max(%g over group)
      optim.update %p = %top + sum(select(%matrix, %g * %top, %g) over group))")
                .step(),
            (Weights{{75, 75}, {75}}));
}

TEST(Pools, LeaveOutAGroupWhoseOptionsTurnThemOff) {
  Mixed model(sumForMatrices, 1);
  model.optimizer.setOption(0, "on", 0);
  EXPECT_EQ(model.step(), (Weights{{1, 2}, {8}}));
}

TEST(Pools, ThatAreTurnedOffLeaveClippingAlone) {
  Mixed model(
      "optim.update %p = select(%on, %g, repeat(%spare + 1, @center(%g)))", 1);
  for (const size_t group : {0, 1})
    model.optimizer.setHyper(group, "max_grad_norm", 100);
  EXPECT_EQ(model.step(), (Weights{{1, 2}, {8}}));
}

TEST(Pools, AreFoundInAFunctionThatFeedsADroppedState) {
  Mixed model(R"(
    %s = optim.state "s" : element if %matrix
    optim.update %p = %s, %s = @center(%g))");
  model.step();
  EXPECT_EQ(model.step(), (Weights{{0, 0}, {-3}}));
}

TEST(DroppedState, MayHaveAnUpdateThatOnlyItsOwnersCouldCompute) {
  Mixed model(R"(
    %s = optim.state "s" : element if %matrix
    %none = optim.let %spare > 0
    %t = optim.state "t" : element if %none
    optim.update %s = repeat(%axes - 2, @add(%g, %g)),
                 %t = repeat(%spare - 1, @add(random(%spare - 1), %g)),
                 %p = %s + %t + max(%g over group))");
  model.step();
  EXPECT_EQ(model.step(), (Weights{{8, 8}, {16}}));
}

TEST(Pools, ThatDifferBetweenGroupsAreRefused) {
  // One group has only the sum of clipping, and the other only the rule's.
  Mixed model(sumForMatrices, 1);
  model.optimizer.setOption(0, "on", 0);
  model.optimizer.setHyper(0, "max_grad_norm", 1);
  EXPECT_TRUE(fails([&] { model.step(); }, "must all need the same reductions",
                    FUSESTEP_UNSUPPORTED));
  EXPECT_EQ(model.weights, (Weights{{0, 0}, {0}}));
}

/// Each weight becomes the gradient that the rule sees.
struct Gradients : testing::Test, Vectors {
  Gradients()
      : Vectors(loadSpec(
            "optim.rule @r(%p: param, %g: grad) { optim.update %p = %g }")) {
    // Together the first two groups have the norm 2^22, to which clipping adds
    // a 1e-6 that f32 cannot see.
    add(optimizer.addGroup(), {0x1p21F, -0x1p21F});
    add(optimizer.addGroup(), {0x1p21F});
    add(optimizer.addGroup(), {64});
    add(0, {0x1p21F});
  }

  void clip() {
    optimizer.setHyper(0, "max_grad_norm", 2);
    optimizer.setHyper(1, "max_grad_norm", 8);
  }

  /// Saves the state before any step, and after a clipped one.
  void saveBoth() {
    optimizer.save(plain);
    clip();
    optimizer.step();
    optimizer.save(clipped);
  }

  const std::string plain = getScratch() / "plain";
  const std::string clipped = getScratch() / "clipped";
  Floats scale = {4};
  Floats overflow = {0};
  const Tensor scaleView{scale};
  const Tensor overflowView{overflow};
};

TEST_F(Gradients, OfTheGroupsWithALimitShareOneNorm) {
  clip();
  optimizer.step();
  EXPECT_EQ(weights, (std::deque<Floats>{{1, -1}, {4}, {64}, {1}}));
  EXPECT_EQ(read(0, "grad_norm"), 0x1p22);
  EXPECT_EQ(read(1, "grad_norm"), 0x1p22);
  EXPECT_TRUE(optimizer.groupStateLayout(2).empty());
}

TEST_F(Gradients, AreNoLongerClippedOnceTheLimitIsUnset) {
  clip();
  optimizer.step();
  optimizer.setHyper(0, "max_grad_norm", NAN);
  optimizer.step();
  EXPECT_EQ(weights[0], grads[0]);
  EXPECT_EQ(weights[1], Floats{8});
  EXPECT_TRUE(fails([&] { optimizer.setHyper(0, "max_grad_norm", -1); },
                    "max_grad_norm must be in [0, inf]"));
}

TEST_F(Gradients, AreClippedAsTheSavedStateSays) {
  saveBoth();
  optimizer.restore(plain);
  optimizer.step();
  EXPECT_EQ(weights, grads);
  optimizer.restore(clipped);
  optimizer.step();
  EXPECT_EQ(weights[1], Floats{4});
}

TEST_F(Gradients, HaveTheirNormRestoredWhereNothingWasClipped) {
  saveBoth();
  grads[0][0] = 0;
  optimizer.step();
  optimizer.restore(plain);
  optimizer.restore(clipped);
  EXPECT_EQ(read(0, "grad_norm"), 0x1p22);
  EXPECT_EQ(read(1, "grad_norm"), 0x1p22);
}

TEST_F(Gradients, AreDividedByTheLossScaleOfEachStep) {
  optimizer.setLossScale(&scaleView, nullptr);
  add(optimizer.addGroup(), {32});
  optimizer.step();
  EXPECT_EQ(weights[2], Floats{16});
  EXPECT_EQ(weights[4], Floats{8});
  scale[0] = 8;
  optimizer.stepParam(2);
  EXPECT_EQ(weights[2], Floats{8});
  optimizer.setLossScale(nullptr, nullptr);
  optimizer.step();
  EXPECT_EQ(weights, grads);
}

TEST_F(Gradients, AreUnscaledBeforeTheirNormIsTaken) {
  clip();
  optimizer.setLossScale(&scaleView, &overflowView);
  optimizer.step();
  EXPECT_EQ(read(0, "grad_norm"), 0x1p20);
  EXPECT_EQ(weights, (std::deque<Floats>{{1, -1}, {4}, {16}, {1}}));
}

TEST_F(Gradients, KeepTheirLossScaleWhenAnotherIsRefused) {
  optimizer.setLossScale(&scaleView, nullptr);
  const Tensor pair(grads[0]);
  const Tensor narrow(scale.data(), FUSESTEP_F16, {});
  overflow[0] = 1;
  EXPECT_TRUE(fails([&] { optimizer.setLossScale(&pair, &overflowView); },
                    "the loss scale must be one f32, found f32 [2]"));
  EXPECT_TRUE(fails([&] { optimizer.setLossScale(nullptr, &narrow); },
                    "the overflow flag must be one f32, found f16"));
  optimizer.step();
  EXPECT_EQ(weights[2], Floats{16});
}

} // namespace
} // namespace fusestep::test
