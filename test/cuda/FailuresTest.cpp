// What is refused, what happens when CUDA fails, and what is left behind.

#include "Gpu.h"

namespace fusestep::test {
namespace {

using Failures = GpuTest;

/// Binding and stepping may each be the one to refuse.
void expectRefused(Twins &twins, const char *buffer, const Tensor &tensor,
                   const std::string &text) {
  const Bytes before = twins.weights[0].read();
  EXPECT_TRUE(fails(
      [&] {
        twins.optimizer.bind(1, buffer, tensor);
        twins.optimizer.step();
      },
      text));
  EXPECT_TRUE(sameBits(twins.weights[0].read(), before));
}

TEST_F(Failures, AnAddressMustBeOnTheGpuThatItsTensorNames) {
  Floats host(5);
  const GpuMemory other(Bytes(20, '\0'), 1);
  for (void *address : std::array<void *, 2>{host.data(), other.data})
    for (const char *buffer : {"param", "grad"}) {
      Twins twins({}, {{5}, {5}});
      expectRefused(twins, buffer, Tensor(address, FUSESTEP_F32, {5}).onGpu(0),
                    "parameter 1");
    }
}

TEST_F(Failures, AParametersBuffersMustShareADevice) {
  Floats host(5);
  const GpuMemory other(Bytes(20, '\0'), 1);
  for (const Tensor &tensor : {Tensor(host), other.view(FUSESTEP_F32, {5})})
    for (const char *buffer : {"grad", "exp_avg"}) {
      Twins twins({}, {{5}, {5}});
      expectRefused(twins, buffer, tensor, "parameter 1");
    }
}

TEST_F(Failures, RunningOutOfMemoryAnywhereChangesNothing) {
  for (const auto &[rule, offload] :
       {std::pair("adamw", false), {"adamw", true}, {"lamb", true}})
    for (int successes = 0;; ++successes) {
      SCOPED_TRACE(testing::Message() << rule << ", offload " << offload
                                      << ", after " << successes);
      Twins twins({.rule = rule}, {{300}, {5}});
      twins.optimizer.setOption(0, "offload", offload);
      const Bytes before = twins.getBytes();
      twins.advanceCpu();
      standin_fail_allocation(successes);
      const fusestep_status status = fusestep_step(twins.optimizer.get());
      standin_fail_allocation(-1);
      if (status == FUSESTEP_OK) {
        EXPECT_GT(successes, 0);
        break;
      }
      ASSERT_EQ(status, FUSESTEP_OUT_OF_MEMORY) << fusestep_last_error();
      EXPECT_EQ(getCurrentContext(), nullptr);
      EXPECT_TRUE(sameBits(twins.getBytes(), before));
      twins.optimizer.step();
      EXPECT_TRUE(twins.agree());
    }
}

TEST_F(Failures, DestroyingAnOptimizerFinishesItsWorkAndFreesEverything) {
  const auto getLive = [] {
    return std::array{standin_counter("live_allocations"),
                      standin_counter("live_streams"),
                      standin_counter("live_events")};
  };
  for (const char *option : {"min_8bit_size", "is_paged", "offload"}) {
    const Stream stream(1);
    Twins twins({}, {{100'000}, {5}}, 1, stream);
    const auto before = getLive();
    twins.optimizer.setOption(0, option, 1);
    twins.train(2);
    twins.optimizer = Model({}).optimizer;
    EXPECT_EQ(getLive(), before) << option;
    EXPECT_TRUE(sameBits(twins.weights[0].read(stream),
                         twins.cpu.weights[0].getBytes()))
        << option;
  }
}

/// Prints why a step fails, and exits with its status.
[[noreturn]] void stepWithout(const char *variable) {
  setenv(variable, (getScratch() / "absent.so").c_str(), /*replace=*/1);
  // A cached kernel might hide that NVRTC is missing.
  setenv("FUSESTEP_CACHE_DIR", getScratch().c_str(), /*replace=*/1);
  try {
    Twins({}, {{5}}).train(1);
  } catch (const Error &error) {
    std::fputs(error.what(), stderr);
    _exit(error.status());
  }
  _exit(0);
}

TEST_F(Failures, AMissingLibraryIsNamed) {
  // Libraries are loaded once, so each case needs a new process.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(stepWithout("FUSESTEP_CUDA_DRIVER"),
              testing::ExitedWithCode(FUSESTEP_SYSTEM), "driver.*absent.so");
  EXPECT_EXIT(stepWithout("FUSESTEP_NVRTC"),
              testing::ExitedWithCode(FUSESTEP_SYSTEM), "NVRTC.*absent.so");
}

} // namespace
} // namespace fusestep::test
