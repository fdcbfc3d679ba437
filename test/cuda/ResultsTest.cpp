// A step on a GPU gives the same bits as on the CPU.

#include "Gpu.h"

namespace fusestep::test {
namespace {

std::vector<Variant> getEveryRuleAndFormat() {
  std::vector<Variant> variants;
  for (const char *rule : {"adam", "adamw", "ademamix", "sgd"})
    for (const char *format : {"f32", "bf16", "f16", "dynamic8"})
      // Three and four are coprime, so every format meets every type.
      variants.push_back({rule, format,
                          std::array{FUSESTEP_F32, FUSESTEP_BF16,
                                     FUSESTEP_F16}[variants.size() % 3]});
  return variants;
}

struct Sizes : GpuTest, testing::WithParamInterface<Variant> {};
INSTANTIATE_TEST_SUITE_P(, Sizes, testing::ValuesIn(getEveryRuleAndFormat()));

TEST_P(Sizes, RoundVectorsBlocksAndChunksMatchTheCpu) {
  Twins twins(GetParam(), {{1},
                           {0},
                           {},
                           {3},
                           {7},
                           {8},
                           {9},
                           {255},
                           {256},
                           {257},
                           {0, 2},
                           {5, 205},
                           {8191},
                           {8192},
                           {8193},
                           {0}});
  twins.train(3);
  EXPECT_TRUE(twins.agree());
}

struct Layouts : GpuTest, testing::WithParamInterface<Variant> {};
INSTANTIATE_TEST_SUITE_P(, Layouts, testing::ValuesIn(getSampleVariants()));

TEST_P(Layouts, MisalignedOrStridedMatchTheCpuAndSpareTheirNeighbours) {
  constexpr int64_t rows = 83, columns = 101;
  constexpr Layout plain{0, columns, 1}, misaligned{1, columns, 1},
      transposed{0, 1, rows}, sliced{3, 3 * columns, 2},
      reversed{rows * columns, -columns, -1};
  const std::vector<std::pair<Layout, Layout>> layouts{
      {misaligned, plain}, {plain, misaligned},      {plain, plain},
      {plain, transposed}, {transposed, transposed}, {sliced, reversed},
      {reversed, plain}};

  Model cpu(GetParam(), std::vector<Shape>(layouts.size(), {rows, columns}));
  std::deque<GpuMemory> weights, grads;
  Optimizer optimizer = Model(GetParam()).optimizer;
  for (size_t param = 0; param < layouts.size(); ++param) {
    const auto &[weight, grad] = layouts[param];
    weights.emplace_back(weight.scatter(cpu.weights[param]));
    grads.emplace_back(grad.scatter(cpu.grads[param]));
    optimizer.addParam(0, weight.view(weights.back(), cpu.weights[param]));
    optimizer.bind(param, "grad", grad.view(grads.back(), cpu.grads[param]));
  }
  for (int step = 0; step < 2; ++step) {
    cpu.optimizer.step();
    optimizer.step();
  }
  for (size_t param = 0; param < layouts.size(); ++param) {
    SCOPED_TRACE(param);
    const auto &[weight, grad] = layouts[param];
    EXPECT_TRUE(
        sameBits(weights[param].read(), weight.scatter(cpu.weights[param])));
    EXPECT_TRUE(sameBits(grads[param].read(), grad.scatter(cpu.grads[param])));
    EXPECT_TRUE(sameBits(readAllState(optimizer, param),
                         readAllState(cpu.optimizer, param)));
  }
}

struct Extremes : GpuTest, testing::WithParamInterface<Variant> {};
INSTANTIATE_TEST_SUITE_P(, Extremes, testing::ValuesIn(getSampleVariants()));

TEST_P(Extremes, ZeroBlocksTiesAndTinyGradientsMatchTheCpu) {
  Floats grad(1024);
  // The first block stays zero. In the second, both signs tie for the scale.
  grad[300] = 1;
  grad[400] = -1;
  for (int at = 0; at < 256; ++at) {
    grad[512 + at] = std::ldexp(at % 2 ? 1.0F : -1.0F, 14 - at / 4);
    grad[768 + at] = -0.0F;
  }
  Twins twins(GetParam(), {{1024}});
  twins.cpu.grads[0].assign(grad);
  twins.grads[0].write(twins.cpu.grads[0].getBytes());
  for (int step = 0; step < 2; ++step) {
    twins.cpu.optimizer.step();
    twins.optimizer.step();
  }
  EXPECT_TRUE(twins.agree());
}

using Results = GpuTest;

TEST_F(Results, OverlappingWeightsTakeTurnsInTheOrderOfTheParameters) {
  // Halving and then adding gives another result in any other order.
  const Rule rule = loadSpec(
      "optim.rule @r(%p: param, %g: grad) { optim.update %p = %p / 2 + %g }");
  Floats expected(10'000);
  const GpuMemory weights(encode(expected, FUSESTEP_F32));
  std::deque<GpuMemory> grads;
  Optimizer optimizer(rule);
  optimizer.addGroup();
  using Window = std::array<int64_t, 3>;
  for (const auto &[first, count, stride] : {Window{0, 9000, 1},
                                             {8999, 5000, -1},
                                             {7, 3, 1},
                                             {1, 4000, 2},
                                             {0, 9000, 1},
                                             {8996, 1004, 1}}) {
    const Floats grad = makeNoise(count, grads.size());
    const size_t param = optimizer.addParam(
        0, Tensor(weights.data + 4 * first, FUSESTEP_F32, {count}, {stride})
               .onGpu(0));
    optimizer.bind(param, "grad",
                   grads.emplace_back(encode(grad, FUSESTEP_F32))
                       .view(FUSESTEP_F32, {count}));
    for (int64_t at = 0; at < count; ++at) {
      float &weight = expected[first + at * stride];
      weight = weight / 2 + grad[at];
    }
  }
  optimizer.step();
  EXPECT_TRUE(sameBits(weights.read(), encode(expected, FUSESTEP_F32)));
}

TEST_F(Results, RandomBitsAndMasterWeightsMatchTheCpu) {
  for (const auto &[variant, master] :
       {std::pair(Variant{"adamw", "dynamic8", FUSESTEP_BF16},
                  FUSESTEP_NO_MASTER),
        {{"sgd", "f16", FUSESTEP_F16}, FUSESTEP_MASTER_SPLIT},
        {{"sgd", "bf16", FUSESTEP_BF16}, FUSESTEP_MASTER_F32}}) {
    Twins twins(variant, {{3}, {8192 + 1029}});
    twins.setOption("stochastic", 1);
    twins.setOption("seed", -5);
    twins.setOption("master_weights", master);
    twins.train(2);
    EXPECT_TRUE(twins.agree()) << master;
  }
}

TEST_F(Results, WindowsOfBytesAndBitsMatchTheCpu) {
  const Rule rule = loadSpec(R"(optim.rule @r(%p: param, %g: grad) {
    %lr = optim.hyper "lr" = 1 in [0, inf)
    %n = optim.option "length" = 1
    %w = optim.state "w" : element, window %n
    %w1 = optim.let push(%w, %g > 0)
    optim.update %w = %w1, %p = %p + 64 * flips(%w1) + ones(%w1)
  })");
  for (const int length : {3, 35}) {
    Twins twins(rule, {}, {{1}, {9}, {1024 + 13}});
    twins.setOption("length", length);
    twins.train(length + 2);
    EXPECT_TRUE(twins.agree()) << length;
  }
}

TEST_F(Results, AParameterWithoutAGradientKeepsItsOwnCount) {
  Twins twins({}, {{5}, {300}});
  twins.train(1);
  twins.optimizer.unbind(0, "grad");
  twins.cpu.optimizer.unbind(0, "grad");
  twins.train(1);
  twins.optimizer.bind(0, "grad", twins.grads[0].view(FUSESTEP_F32, {5}));
  twins.cpu.optimizer.bind(0, "grad", twins.cpu.grads[0].view());
  twins.train(1);
  EXPECT_TRUE(twins.agree());
  EXPECT_EQ(readStepCount(twins.optimizer, 0), 2);
}

TEST_F(Results, ACopyOnTheGpuIsTheNewWeightRounded) {
  for (const fusestep_dtype dtype : {FUSESTEP_BF16, FUSESTEP_F16}) {
    Twins twins({}, {{525}});
    const GpuMemory copy(Buffer(dtype, {525}).getBytes());
    twins.optimizer.bind(0, "copy", copy.view(dtype, {525}));
    twins.train(2);
    EXPECT_TRUE(twins.agree());
    EXPECT_TRUE(
        sameBits(copy.read(), encode(twins.cpu.weights[0].getValues(), dtype)));
  }
}

TEST_F(Results, SavedStateWaitsForQueuedStepsAndEqualsTheCpus) {
  const Variant variant{.format = "dynamic8"};
  const Stream stream;
  Twins twins(variant, {{700}, {3}}, 0, stream);
  const std::filesystem::path gpuFile = getScratch() / "gpu",
                              cpuFile = getScratch() / "cpu";
  twins.train(2);
  twins.optimizer.save(gpuFile);
  twins.cpu.optimizer.save(cpuFile);
  EXPECT_TRUE(sameBits(readFile(gpuFile), readFile(cpuFile)));

  // Into an optimizer with no state, and one with steps still queued.
  for (const int steps : {0, 3}) {
    Twins resumed(variant, {{700}, {3}}, 0, stream);
    resumed.train(steps);
    resumed.optimizer.restore(gpuFile);
    resumed.cpu.optimizer.restore(cpuFile);
    resumed.train(2);
    EXPECT_TRUE(resumed.agree()) << steps;
    EXPECT_EQ(readStepCount(resumed.optimizer, 0), 4);
  }
}

} // namespace
} // namespace fusestep::test
