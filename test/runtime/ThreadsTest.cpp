// Results must not depend on threads, or on what the host does to them.

#include "Support.h"

#include <cfenv>
#include <thread>

namespace fusestep::test {
namespace {

/// Tensors that threads split, and others that they take several at a time.
std::vector<Shape> getShapes() {
  return {{3}, {300'001}, {0}, {257}, {20'000}, {20'000}, {1 << 17}, {1}};
}

Bytes trainWith(const Variant &variant, int32_t threads,
                fusestep_parallel parallel = nullptr, void *context = nullptr) {
  Model model(variant, getShapes());
  model.optimizer.setThreads(threads, parallel, context);
  model.optimizer.step();
  model.optimizer.step();
  return model.getBytes();
}

struct Host {
  static void run(void *context, void (*task)(void *), void *argument,
                  int32_t threads) {
    Host &host = *static_cast<Host *>(context);
    host.requests.push_back(threads);
    std::vector<std::jthread> crew(host.threads);
    for (std::jthread &thread : crew)
      thread = std::jthread(task, argument);
  }

  /// How many it lends, whatever it is asked for.
  int32_t threads;
  std::vector<int32_t> requests;
};

using Threads = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, Threads, testing::ValuesIn(getSampleVariants()));

TEST_P(Threads, ChangeNoBit) {
  const Bytes expected = trainWith(GetParam(), 1);
  for (const int32_t threads : {0, 2, 7})
    EXPECT_TRUE(sameBits(trainWith(GetParam(), threads), expected)) << threads;
}

TEST(LentThreads, RunOneRegionAStepHoweverManyCome) {
  const Variant variant = {.rule = "ademamix", .format = "dynamic8"};
  const Bytes expected = trainWith(variant, 1);
  for (const int32_t threads : {1, 3, 9}) {
    Host host{.threads = threads, .requests = {}};
    EXPECT_TRUE(sameBits(trainWith(variant, 3, Host::run, &host), expected));
    EXPECT_EQ(host.requests, (std::vector{3, 3}));
  }
}

using PhasedThreads = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, PhasedThreads,
                         testing::ValuesIn(getPhasedVariants()));

/// Threads wait for each other between phases, and must not wait for one that
/// never comes.
TEST_P(PhasedThreads, ChangeNoBitHoweverManyCome) {
  const auto train = [](int32_t threads, Host *host = nullptr) {
    Model model(GetParam(),
                {{3}, {2100, 72}, {0, 3}, {70'001}, {7500, 3, 3}, {5, 67}});
    model.optimizer.setThreads(threads, host ? Host::run : nullptr, host);
    for (int step = 0; step < 5; ++step)
      model.optimizer.step();
    return model.getBytes();
  };
  const Bytes expected = train(1);
  for (const int32_t threads : {2, 7})
    EXPECT_TRUE(sameBits(train(threads), expected)) << threads;
  for (const int32_t threads : {1, 2, 9}) {
    Host host{.threads = threads, .requests = {}};
    EXPECT_TRUE(sameBits(train(4, &host), expected)) << threads;
    EXPECT_FALSE(host.requests.empty());
  }
}

TEST(HostThreads, ShareARule) {
  const Rule rule = loadRule("adamw");
  std::array<Bytes, 4> results;
  const auto train = [&](Bytes &result) {
    Model model(rule, {}, {{140'000}});
    model.train(2);
    result = model.getBytes();
  };
  {
    std::array<std::jthread, 3> threads;
    for (size_t i = 0; i < threads.size(); ++i)
      threads[i] = std::jthread(train, std::ref(results[i]));
  }
  train(results.back());
  for (const Bytes &result : results)
    EXPECT_TRUE(sameBits(result, results.back()));
}

TEST(Fork, BothProcessesGoOnStepping) {
  Model twin({}, {{300'001}});
  twin.train(2);
  const Bytes expected = twin.getBytes();
  auto model =
      std::make_unique<Model>(Variant{}, std::vector<Shape>{{300'001}});
  model->optimizer.setThreads(3);
  model->train(1);
  const auto finish = [&] {
    model->train(1);
    const bool same = model->getBytes() == expected;
    model.reset();
    return same;
  };
  EXPECT_TRUE(holdsInChild(finish));
  EXPECT_TRUE(holdsInChild([&] {
    // There are no threads here to join.
    model.reset();
    return true;
  }));
  EXPECT_TRUE(finish());
}

/// Flushes subnormals to zero and rounds upward, as a host may.
class OddFloatModes {
public:
  OddFloatModes() {
    std::fegetenv(&saved);
    std::fenv_t odd = saved;
#ifdef __x86_64__
    odd.__mxcsr |= 0x8040;
#else
    odd.__fpcr |= 1 << 24;
#endif
    std::fesetenv(&odd);
    std::fesetround(FE_UPWARD);
  }
  OddFloatModes(const OddFloatModes &) = delete;
  OddFloatModes &operator=(const OddFloatModes &) = delete;
  ~OddFloatModes() { std::fesetenv(&saved); }

  static bool areInForce() {
    const volatile float tiny = 0x1p-126F;
    const volatile float half = tiny / 2;
    return half == 0 && 1 + tiny > 1;
  }

private:
  std::fenv_t saved{};
};

TEST(FloatModes, OfTheHostChangeNoBitAndAreKept) {
  // The squares of these gradients are subnormal.
  Floats grad = makeNoise(300'001, 9);
  for (float &value : grad)
    value *= 1e-19F;
  const auto prepare = [&](Model &model) {
    model.grads[0].assign(grad);
    model.optimizer.prepare();
  };
  Model plain({}, {{300'001}});
  prepare(plain);
  plain.optimizer.step();
  ASSERT_EQ(std::fpclassify(
                readState(plain.optimizer, 0, "exp_avg_sq").getValues()[0]),
            FP_SUBNORMAL);

  // A new thread inherits the modes of the one that starts it.
  Host host{.threads = 2, .requests = {}};
  for (const auto &[threads, parallel] :
       std::to_array<std::pair<int32_t, fusestep_parallel>>(
           {{1, nullptr}, {3, nullptr}, {2, Host::run}})) {
    Model model({}, {{300'001}});
    prepare(model);
    model.optimizer.setThreads(threads, parallel, &host);
    {
      const OddFloatModes modes;
      model.optimizer.step();
      EXPECT_TRUE(OddFloatModes::areInForce());
    }
    EXPECT_TRUE(sameBits(model.getBytes(), plain.getBytes())) << threads;
  }
}

TEST(FloatModes, OfTheHostDoNotReachTheCompiler) {
  // Whatever they changed would stay in the cache, for other processes too.
  const auto compile = [] {
    const std::array<const char *, 3> settings = {"state-format=dynamic8",
                                                  "emit=llvm", nullptr};
    const auto append = [](void *text, const char *data, size_t size) {
      static_cast<Bytes *>(text)->append(data, size);
    };
    Bytes code;
    check(fusestep_compile("adamw", settings.data(), append, &code));
    return code;
  };
  const Bytes expected = compile();
  const OddFloatModes modes;
  EXPECT_TRUE(sameBits(compile(), expected));
}

} // namespace
} // namespace fusestep::test
