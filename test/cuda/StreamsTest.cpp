// Where and when a step's work runs: devices, streams and graphs.

#include "Gpu.h"

namespace fusestep::test {
namespace {

using Streams = GpuTest;

TEST_F(Streams, LaunchesDoNotGrowWithTheNumberOfTensors) {
  const auto countLaunches = [](size_t tensors) {
    Twins twins({}, std::vector<Shape>(tensors, {40}));
    const long long launches = countDuring("launches", [&] { twins.train(2); });
    EXPECT_TRUE(twins.agree());
    return launches;
  };
  const long long few = countLaunches(2);
  EXPECT_GT(few, 0);
  EXPECT_EQ(countLaunches(300), few);
}

TEST_F(Streams, NorDoThoseOfReductionsWhichNeverWait) {
  const auto countLaunches = [](size_t tensors) {
    Twins twins({.rule = "automagic4"}, std::vector<Shape>(tensors, {2, 260}));
    twins.setHyper("max_grad_norm", 1);
    const long long waits = standin_counter("host_waits");
    const long long launches =
        countDuring("launches", [&] { twins.optimizer.step(); });
    EXPECT_EQ(standin_counter("host_waits"), waits);
    return launches;
  };
  const long long few = countLaunches(1);
  EXPECT_GT(few, 0);
  EXPECT_EQ(countLaunches(20), few);
}

TEST_F(Streams, AnOverflowOnTheGpuSkipsAllOfAStep) {
  const std::vector<Shape> shapes = {{5, 300}, {7}};
  Twins skipping({.rule = "automagic4"}, shapes),
      plain({.rule = "automagic4"}, shapes);
  const GpuMemory overflow(encode({0}, FUSESTEP_F32));
  const Tensor flag = overflow.view(FUSESTEP_F32, {});
  skipping.optimizer.setLossScale(nullptr, &flag);
  for (int step = 0; step < 3; ++step) {
    plain.train(1);
    overflow.write(encode({0}, FUSESTEP_F32));
    skipping.train(1);
    overflow.write(encode({1}, FUSESTEP_F32));
    EXPECT_EQ(countDuring("host_waits", [&] { skipping.optimizer.step(); }), 0);
  }
  EXPECT_TRUE(sameBits(skipping.getBytes(), plain.getBytes()));
  EXPECT_EQ(readStepCount(skipping.optimizer, 0), 3);
}

TEST_F(Streams, ManyStepsWithANewRateEachAreQueuedWithoutAWait) {
  Twins twins({.format = "dynamic8"}, {{300}, {5}});
  const Bytes before = twins.weights[0].peek();
  for (int step = 0; step < 200; ++step) {
    twins.setLearningRate(1.0 / (step + 8));
    twins.advanceCpu();
    ASSERT_EQ(countDuring("host_waits", [&] { twins.optimizer.step(); }), 0)
        << step;
  }
  EXPECT_TRUE(sameBits(twins.weights[0].peek(), before));
  EXPECT_TRUE(twins.agree());
}

TEST_F(Streams, ALongerListOfTensorsNeedsNoWait) {
  constexpr size_t count = 600;
  Twins twins({}, std::vector<Shape>(count, {3}));
  for (size_t param = 1; param < count; ++param) {
    twins.optimizer.unbind(param, "grad");
    twins.cpu.optimizer.unbind(param, "grad");
  }
  twins.train(1);
  for (size_t param = 1; param < count; ++param) {
    twins.optimizer.bind(param, "grad",
                         twins.grads[param].view(FUSESTEP_F32, {3}));
    twins.cpu.optimizer.bind(param, "grad", twins.cpu.grads[param].view());
  }
  twins.advanceCpu();
  EXPECT_EQ(countDuring("host_waits", [&] { twins.optimizer.step(); }), 0);
  EXPECT_TRUE(twins.agree());
}

TEST_F(Streams, LaterStepsLoadAndAllocateNothing) {
  Twins twins({}, {{300}});
  const auto train = [&] {
    for (int step = 0; step < 20; ++step) {
      twins.setLearningRate(1.0 / (step + 8));
      twins.train(1);
      EXPECT_TRUE(twins.agree());
    }
  };
  train();
  EXPECT_EQ(countDuring("module_loads", train), 0);
  EXPECT_EQ(countDuring("allocations", train), 0);
}

TEST_F(Streams, TheTensorsDeviceIsUsedAndTheCurrentOneIsKept) {
  const OnDevice scope(0);
  {
    Twins twins({}, {{300}}, /*device=*/1);
    twins.train(2);
    EXPECT_EQ(getCurrentContext(), getContext(0));
    EXPECT_TRUE(twins.agree());
  }
  EXPECT_EQ(getCurrentContext(), getContext(0));
}

TEST_F(Streams, OneGroupMaySpanTheCpuAndTwoGpus) {
  const Stream stream(1);
  Model cpu({}, {{300}, {300}, {300}}), mixed({}, {{300}, {300}, {300}});
  std::deque<GpuMemory> weights, grads;
  for (const int gpu : {0, 1}) {
    mixed.optimizer.bind(gpu, "param",
                         weights.emplace_back(cpu.weights[gpu].getBytes(), gpu)
                             .view(FUSESTEP_F32, {300}));
    mixed.optimizer.bind(gpu, "grad",
                         grads.emplace_back(cpu.grads[gpu].getBytes(), gpu)
                             .view(FUSESTEP_F32, {300}));
  }
  mixed.optimizer.setStream(1, stream);
  cpu.optimizer.step();
  mixed.optimizer.step();
  EXPECT_TRUE(sameBits(weights[0].read(), cpu.weights[0].getBytes()));
  EXPECT_TRUE(sameBits(weights[1].read(stream), cpu.weights[1].getBytes()));
  EXPECT_TRUE(sameBits(mixed.weights[2].getBytes(), cpu.weights[2].getBytes()));
}

TEST_F(Streams, ASideStreamGetsAllOfTheWork) {
  const Stream stream;
  Twins twins({}, {{300}}, 0, stream);
  const Bytes before = twins.weights[0].peek();
  twins.train(3);
  EXPECT_TRUE(sameBits(twins.weights[0].read(nullptr), before));
  EXPECT_TRUE(twins.agree());
  EXPECT_EQ(standin_counter("queued"), 0);
}

using Capture = GpuTest;

TEST_F(Capture, IsRefusedUntilTheStateExists) {
  const Stream stream;
  Twins twins({}, {{300}}, 0, stream);
  expectCaptureRefused(twins.optimizer, stream);
  twins.train(1);
  EXPECT_TRUE(twins.agree());
}

TEST_F(Capture, ReplaysCountStepsAndReadTheBoundRate) {
  const Stream stream;
  const GpuMemory rate(encode({0.125}, FUSESTEP_F32));
  Twins twins({.format = "dynamic8"}, {{700}, {3}}, 0, stream);
  twins.optimizer.bindHyper(0, "lr", rate.view(FUSESTEP_F32, {}));
  twins.train(1);
  Graph graph(stream, [&] { twins.optimizer.step(); });
  for (const float value : {0.5F, 0.25F, 0.0625F}) {
    twins.cpu.optimizer.setHyper(0, "lr", value);
    rate.write(encode({value}, FUSESTEP_F32), stream);
    twins.advanceCpu();
    graph.replay();
  }
  EXPECT_TRUE(twins.agree());
  EXPECT_EQ(readStepCount(twins.optimizer, 0), 4);
}

TEST_F(Capture, ReplaysReductionsAfterTheirScratchIsOutgrown) {
  const Stream stream;
  const std::vector<Shape> shapes = {{5, 300}, {40, 300}};
  Twins replayed({.rule = "automagic4"}, shapes, 0, stream),
      plain({.rule = "automagic4"}, shapes);
  const auto useSecond = [&](bool used) {
    for (Twins *twins : {&replayed, &plain}) {
      if (used)
        twins->optimizer.bind(1, "grad",
                              twins->grads[1].view(FUSESTEP_F32, shapes[1]));
      else
        twins->optimizer.unbind(1, "grad");
    }
  };
  useSecond(false);
  replayed.train(1);
  plain.train(1);
  Graph graph(stream, [&] { replayed.optimizer.step(); });
  useSecond(true);
  replayed.train(1);
  plain.train(1);
  useSecond(false);
  for (int step = 0; step < 2; ++step) {
    replayed.advanceCpu();
    graph.replay();
    plain.train(1);
  }
  EXPECT_TRUE(sameBits(replayed.getBytes(), plain.getBytes()));
}

/// What a step allocates. Its graph is never replayed, so the tensors need
/// nothing but addresses.
long long countScratch(int64_t tensors, const Shape &shape) {
  const Rule rule = loadSpec(R"(optim.rule @r(%p: param, %g: grad) {
    optim.update %p = %p - sum(%g over row) * sum(%g over column)
  })");
  const Stream stream;
  const int64_t bytes = countElements(shape) * sizeof(float);
  const Reservation space((tensors + 1) * bytes);
  standin_adopt(space.base, (tensors + 1) * bytes, 0);
  const auto view = [&](int64_t index) {
    return Tensor(space.base + index * bytes, FUSESTEP_F32, shape).onGpu(0);
  };
  const GpuMemory counts(Bytes(tensors * sizeof(int64_t), '\0'));
  Optimizer optimizer(rule);
  optimizer.addGroup();
  optimizer.setStream(0, stream);
  for (int64_t param = 0; param < tensors; ++param) {
    optimizer.addParam(0, view(param));
    optimizer.bind(param, "grad", view(tensors));
    optimizer.bind(
        param, "step",
        Tensor(counts.data + param * sizeof(int64_t), FUSESTEP_I64, {})
            .onGpu(0));
  }
  const long long allocated = countDuring("allocated_bytes", [&] {
    const Graph graph(stream, [&] { optimizer.step(); });
  });
  standin_disown_all();
  return allocated;
}

TEST_F(Capture, ShowsThatScratchDoesNotGrowWithTheModel) {
  for (const Shape &shape : {Shape{16384, 16384}, {1024, 1024, 3, 3}}) {
    const long long allocated = countScratch(128, shape);
    EXPECT_GT(allocated, 0);
    EXPECT_LT(allocated, 160 << 20);
  }
}

TEST_F(Capture, IsRefusedIfAParameterIsOnTheHost) {
  const Stream stream;
  Twins twins({}, {{700}}, 0, stream);
  std::vector<float> weight(3, 1);
  std::vector<float> grad(3, 1);
  const size_t param = twins.optimizer.addParam(0, Tensor(weight));
  twins.optimizer.bind(param, "grad", Tensor(grad));
  twins.train(1);
  const std::vector<float> before = weight;
  expectCaptureRefused(twins.optimizer, stream);
  EXPECT_EQ(weight, before);
}

TEST_F(Capture, TheBoundRateIsSavedAndStaysBound) {
  const GpuMemory rate(encode({0.5}, FUSESTEP_F32));
  Twins twins({}, {{700}});
  twins.optimizer.bindHyper(0, "lr", rate.view(FUSESTEP_F32, {}));
  twins.cpu.optimizer.setHyper(0, "lr", 0.5);
  twins.train(1);
  const std::string path = getScratch() / "state";
  twins.optimizer.save(path);
  twins.optimizer.restore(path);
  twins.cpu.optimizer.setHyper(0, "lr", 0);
  twins.cpu.optimizer.restore(path);
  twins.train(1);
  EXPECT_TRUE(twins.agree());

  rate.write(encode({0.25}, FUSESTEP_F32));
  twins.cpu.optimizer.setHyper(0, "lr", 0.25);
  twins.train(1);
  EXPECT_TRUE(twins.agree());
}

TEST_F(Capture, OutlivesOtherStepsOfItsOptimizer) {
  const Stream stream;
  Twins twins({}, {{700}}, 0, stream);
  twins.train(1);
  Graph graph(stream, [&] { twins.optimizer.step(); });
  for (int round = 0; round < 2; ++round) {
    twins.setLearningRate(0.5);
    twins.train(10);
    EXPECT_TRUE(twins.agree());
    // The graph keeps the rate that it was captured with.
    twins.cpu.optimizer.setHyper(0, "lr", 0.125);
    twins.advanceCpu();
    graph.replay();
  }
  EXPECT_TRUE(twins.agree());
}

TEST_F(Streams, ABoundRateMayBeF64AndIsUndoneBySettingOne) {
  const double value = 0.1;
  const GpuMemory rate(
      Bytes(reinterpret_cast<const char *>(&value), sizeof value));
  Twins twins({}, {{300}});
  twins.optimizer.bindHyper(0, "lr", rate.view(FUSESTEP_F64, {}));
  twins.cpu.optimizer.setHyper(0, "lr", value);
  twins.train(1);
  twins.setLearningRate(0.3);
  twins.train(1);
  EXPECT_TRUE(twins.agree());
}

} // namespace
} // namespace fusestep::test
