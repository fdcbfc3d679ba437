// State or weights that are not in a GPU's own memory: paging, offload and
// copies.

#include "Gpu.h"

namespace fusestep::test {
namespace {

/// Three tiles, so that a staging buffer is used again.
constexpr int64_t severalTiles = (int64_t{2} << 20) + 777;
constexpr int64_t leastPaged = 100'000;

int getAttribute(int attribute, void *address) {
  int value = 0;
  void *out = &value;
  EXPECT_OK(cuPointerGetAttributes(1, &attribute, &out, address));
  return value;
}

/// Whether each state that is as large as its weight is managed, or none is.
void expectManaged(Optimizer &optimizer, size_t param, bool managed) {
  for (const fusestep_state &state : optimizer.stateLayout(param))
    if (std::string_view(state.name) != "step") {
      EXPECT_EQ(
          getAttribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, state.tensor.data),
          managed)
          << state.name;
      EXPECT_EQ(state.paged, managed) << state.name;
    }
}

using Paging = GpuTest;

TEST_F(Paging, BeginsAtAHundredThousandElements) {
  for (const int64_t count : {leastPaged - 1, leastPaged}) {
    const Stream stream;
    Twins twins({}, {{count}}, 0, stream);
    twins.optimizer.setOption(0, "is_paged", 1);
    twins.train(1);
    EXPECT_EQ(countDuring("prefetches", [&] { twins.train(1); }) > 0,
              count == leastPaged);
    EXPECT_TRUE(twins.agree());
    expectManaged(twins.optimizer, 0, count == leastPaged);
  }
}

TEST_F(Paging, IsOffUnlessAskedFor) {
  Twins twins({}, {{leastPaged}});
  EXPECT_EQ(countDuring("prefetches", [&] { twins.train(1); }), 0);
  expectManaged(twins.optimizer, 0, false);
}

TEST_F(Paging, SurvivesARestore) {
  Twins twins({}, {{leastPaged}});
  const std::filesystem::path file = getScratch() / "state";
  twins.cpu.train(1);
  twins.cpu.optimizer.save(file);
  twins.weights[0].write(twins.cpu.weights[0].getBytes());
  twins.optimizer.setOption(0, "is_paged", 1);
  twins.optimizer.restore(file);
  EXPECT_GT(countDuring("prefetches", [&] { twins.train(1); }), 0);
  EXPECT_TRUE(twins.agree());
  expectManaged(twins.optimizer, 0, true);
}

TEST_F(Paging, RefusesCapture) {
  const Stream stream;
  Twins twins({}, {{leastPaged}}, 0, stream);
  twins.optimizer.setOption(0, "is_paged", 1);
  twins.train(1);
  expectCaptureRefused(twins.optimizer, stream);
  EXPECT_TRUE(twins.agree());
}

using Offload = GpuTest;

TEST_F(Offload, EqualsThePlainStepAndKeepsStateOnTheHost) {
  for (const Variant &variant :
       {Variant{}, Variant{.format = "dynamic8", .dtype = FUSESTEP_BF16}}) {
    const Stream stream(1);
    Twins twins(variant, {{5}, {severalTiles}, {0}, {300}}, 1, stream);
    twins.optimizer.setOption(0, "offload", 1);
    EXPECT_EQ(countDuring("launches", [&] { twins.train(2); }), 0);
    EXPECT_TRUE(twins.agree());
    for (const fusestep_state &state : twins.optimizer.stateLayout(1)) {
      EXPECT_EQ(state.tensor.device.kind, FUSESTEP_CPU) << state.name;
      EXPECT_NE(
          getAttribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, state.tensor.data),
          CU_MEMORYTYPE_DEVICE);
    }
  }
}

TEST_F(Offload, KeepsRandomBitsInStepAcrossTiles) {
  Twins twins({.rule = "sgd", .dtype = FUSESTEP_BF16}, {{5}, {severalTiles}});
  twins.setOption("stochastic", 1);
  twins.setOption("master_weights", FUSESTEP_MASTER_SPLIT);
  twins.optimizer.setOption(0, "offload", 1);
  twins.train(1);
  EXPECT_TRUE(twins.agree());
}

TEST_F(Offload, TakesReductionsAndFetchesOnlyWhatEachNeeds) {
  const Stream stream(1);
  Twins twins({.rule = "automagic4"}, {{5}, {70, 300}, {0}, {4, 3, 3}}, 1,
              stream);
  twins.setHyper("max_grad_norm", 1);
  twins.optimizer.setOption(0, "offload", 1);
  EXPECT_EQ(countDuring("launches", [&] { twins.train(3); }), 0);
  EXPECT_TRUE(twins.agree());
  // For each of three tensors, the gradient twice and the weight once.
  EXPECT_EQ(countDuring("downloads", [&] { twins.train(1); }), 9);
  EXPECT_TRUE(twins.agree());
}

TEST_F(Offload, GrowsItsBuffersForALargerTensor) {
  Twins twins({.rule = "lamb"}, {{5}, {9000}});
  twins.optimizer.setOption(0, "offload", 1);
  twins.optimizer.unbind(1, "grad");
  twins.cpu.optimizer.unbind(1, "grad");
  twins.train(1);
  twins.optimizer.bind(1, "grad", twins.grads[1].view(FUSESTEP_F32, {9000}));
  twins.cpu.optimizer.bind(1, "grad", twins.cpu.grads[1].view());
  twins.train(1);
  EXPECT_TRUE(twins.agree());
}

TEST_F(Offload, SeesWeightsThatWereOverwrittenBetweenSteps) {
  const Stream stream;
  Twins twins({}, {{300}}, 0, stream);
  twins.optimizer.setOption(0, "offload", 1);
  twins.train(1);
  twins.cpu.weights[0].assign(Floats(300, 2));
  twins.weights[0].write(twins.cpu.weights[0].getBytes(), stream);
  twins.train(1);
  EXPECT_TRUE(twins.agree());
}

TEST_F(Offload, RefusesStridedOrOverlappingWeights) {
  Twins twins({}, {{4}, {2}});
  twins.optimizer.setOption(0, "offload", 1);
  const Bytes before = twins.getBytes();
  const auto stepWith = [&](const GpuMemory &memory, int64_t stride) {
    twins.optimizer.bind(
        1, "param", Tensor(memory.data, FUSESTEP_F32, {2}, {stride}).onGpu(0));
    twins.optimizer.step();
  };
  const GpuMemory apart(twins.weights[0].peek());
  EXPECT_TRUE(
      fails([&] { stepWith(apart, 2); }, "contiguous", FUSESTEP_UNSUPPORTED));
  EXPECT_TRUE(fails([&] { stepWith(twins.weights[0], 1); }, "overlap",
                    FUSESTEP_UNSUPPORTED));
  EXPECT_TRUE(sameBits(twins.getBytes(), before));
}

TEST_F(Offload, RefusesCapture) {
  for (const char *rule : {"adamw", "lamb"}) {
    const Stream stream;
    Twins twins({.rule = rule}, {{300}}, 0, stream);
    twins.optimizer.setOption(0, "offload", 1);
    twins.train(1);
    expectCaptureRefused(twins.optimizer, stream);
    EXPECT_TRUE(twins.agree()) << rule;
  }
}

using CopyToGpu = GpuTest;

TEST_F(CopyToGpu, EqualsThePlainStepAndIsSeenByLaterWork) {
  const Stream stream;
  const std::vector<Shape> shapes{{5}, {severalTiles}, {300}};
  Model model({}, shapes), plain({}, shapes);
  std::deque<GpuMemory> copies;
  model.optimizer.setStream(0, stream);
  for (size_t param = 0; param < shapes.size(); ++param)
    model.optimizer.bind(
        param, "copy",
        copies.emplace_back(Buffer(FUSESTEP_F16, shapes[param]).getBytes())
            .view(FUSESTEP_F16, shapes[param]));
  for (int step = 0; step < 2; ++step) {
    model.optimizer.step();
    plain.optimizer.step();
  }
  for (size_t param = 0; param < shapes.size(); ++param)
    EXPECT_TRUE(
        sameBits(copies[param].read(stream),
                 encode(plain.weights[param].getValues(), FUSESTEP_F16)))
        << param;
  EXPECT_TRUE(sameBits(model.getBytes(), plain.getBytes()));
}

TEST_F(CopyToGpu, SharesANormWithWeightsThatHaveNoCopy) {
  const Stream stream;
  const std::vector<Shape> shapes{{5}, {300}, {7}};
  Model model({}, shapes), plain({}, shapes);
  const GpuMemory copy(Bytes(600, 'x'));
  model.optimizer.setStream(0, stream);
  model.optimizer.bind(1, "copy", copy.view(FUSESTEP_BF16, {300}));
  for (Model *each : {&model, &plain}) {
    each->optimizer.setHyper(0, "max_grad_norm", 1);
    each->train(2);
  }
  EXPECT_TRUE(sameBits(copy.read(stream),
                       encode(plain.weights[1].getValues(), FUSESTEP_BF16)));
  EXPECT_TRUE(sameBits(model.getBytes(), plain.getBytes()));
}

TEST_F(CopyToGpu, WaitsForEarlierWorkThatReadsTheOldWeights) {
  const Stream stream;
  const Bytes old(600, 'x');
  const GpuMemory copy(old), seen(Bytes(600, '\0'));
  Model model({}, {{300}});
  model.optimizer.setStream(0, stream);
  model.optimizer.bind(0, "copy", copy.view(FUSESTEP_BF16, {300}));
  const OnDevice scope(0);
  EXPECT_OK(cuMemcpyDtoDAsync_v2(seen.data, copy.data, copy.size, stream));
  model.train(1);
  EXPECT_TRUE(sameBits(seen.read(stream), old));
  EXPECT_TRUE(sameBits(copy.read(stream),
                       encode(model.weights[0].getValues(), FUSESTEP_BF16)));
}

TEST_F(CopyToGpu, RefusesCapture) {
  const Stream stream;
  const GpuMemory copy(Bytes(600, 'x'));
  Model model({}, {{300}});
  model.optimizer.setStream(0, stream);
  model.optimizer.bind(0, "copy", copy.view(FUSESTEP_BF16, {300}));
  const Bytes before = model.getBytes();
  expectCaptureRefused(model.optimizer, stream);
  EXPECT_TRUE(sameBits(model.getBytes(), before));
}

} // namespace
} // namespace fusestep::test
