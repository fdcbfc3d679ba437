// Each refusal names its cause and changes nothing.

#include "Support.h"

namespace fusestep::test {
namespace {

/// An optimizer that is abused, and a twin that it must still match afterwards.
/// Tests put back whatever they bind.
struct Refusals : testing::Test {
  void SetUp() override {
    model.train(1);
    twin.train(1);
  }

  void TearDown() override {
    model.train(1);
    twin.train(1);
    EXPECT_TRUE(sameBits(model.getBytes(), twin.getBytes()));
  }

  /// Spoils the last parameter, so that an eager step would move the first.
  void expectStepFails(const char *buffer, const Tensor &tensor,
                       const std::string &text,
                       fusestep_status status = FUSESTEP_INVALID) {
    optimizer.bind(1, buffer, tensor);
    // The second step must not trust anything that the first left behind.
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_TRUE(fails([&] { optimizer.step(); },
                        "parameter 1 of group 0: " + text, status));
    optimizer.unbind(1, buffer);
    optimizer.bind(1, "param", model.weights[1].view());
    optimizer.bind(1, "grad", model.grads[1].view());
    size_t index = 0;
    for (const fusestep_state &state : twin.optimizer.stateLayout(1))
      optimizer.bind(1, state.name, model.states[index++].view());
  }

  Refusals() { model.ownState(1); }

  Model model{{.rule = "ademamix"}, {{4}, {2, 3}}};
  Model twin{{.rule = "ademamix"}, {{4}, {2, 3}}};
  Optimizer &optimizer = model.optimizer;
  std::array<int64_t, 8> spare{};
};

TEST_F(Refusals, NullArguments) {
  fusestep_optimizer *self = optimizer.get();
  const Rule rule = loadRule("sgd");
  fusestep_rule *loaded = nullptr;
  fusestep_optimizer *made = nullptr;
  const fusestep_state *states = nullptr;
  size_t number = 99;
  const double value = 1;
  const auto ignore = [](void *, const char *, size_t) {};
  const auto expectRefused = [&](fusestep_status status) {
    EXPECT_EQ(status, FUSESTEP_INVALID);
    EXPECT_STREQ(fusestep_last_error(), "a required argument is NULL");
    // Replaces the message, so that the next call must set its own.
    EXPECT_EQ(fusestep_set_threads(self, -1, nullptr, nullptr),
              FUSESTEP_INVALID);
  };
  expectRefused(fusestep_rule_load(nullptr, &loaded));
  expectRefused(fusestep_rule_load("sgd", nullptr));
  expectRefused(fusestep_compile(nullptr, nullptr, ignore, nullptr));
  expectRefused(fusestep_compile("sgd", nullptr, nullptr, nullptr));
  expectRefused(fusestep_list_rules(nullptr, nullptr));
  expectRefused(fusestep_optimizer_create(nullptr, &made));
  expectRefused(fusestep_optimizer_create(rule.get(), nullptr));
  expectRefused(fusestep_add_group(nullptr, &number));
  expectRefused(fusestep_set_hyper(nullptr, 0, "lr", &value, 1));
  expectRefused(fusestep_set_hyper(self, 0, nullptr, &value, 1));
  expectRefused(fusestep_set_hyper(self, 0, "lr", nullptr, 1));
  expectRefused(fusestep_set_option(nullptr, 0, "min_8bit_size", 1));
  expectRefused(fusestep_set_option(self, 0, nullptr, 1));
  expectRefused(fusestep_set_state_format(nullptr, 0, nullptr, "f32"));
  expectRefused(fusestep_set_state_format(self, 0, "exp_avg", nullptr));
  expectRefused(fusestep_add_param(nullptr, 0, nullptr, nullptr, &number));
  expectRefused(fusestep_bind(nullptr, 0, "grad", nullptr));
  expectRefused(fusestep_bind(self, 0, nullptr, nullptr));
  expectRefused(fusestep_state_layout(nullptr, 0, &states, &number));
  expectRefused(fusestep_state_layout(self, 0, nullptr, &number));
  expectRefused(fusestep_state_layout(self, 0, &states, nullptr));
  expectRefused(fusestep_prepare(nullptr));
  expectRefused(fusestep_step(nullptr));
  expectRefused(fusestep_set_threads(nullptr, 1, nullptr, nullptr));
  expectRefused(fusestep_save(nullptr, "state"));
  expectRefused(fusestep_save(self, nullptr));
  expectRefused(fusestep_restore(nullptr, "state"));
  expectRefused(fusestep_restore(self, nullptr));
  fusestep_rule_release(nullptr);
  fusestep_optimizer_destroy(nullptr);
  EXPECT_TRUE(!loaded && !made && !states && number == 99);
}

TEST_F(Refusals, Indices) {
  const std::string group = "there is no group 1; the optimizer has 1";
  EXPECT_TRUE(fails([&] { optimizer.setHyper(1, "lr", 1); }, group));
  EXPECT_TRUE(
      fails([&] { optimizer.setOption(1, "min_8bit_size", 1); }, group));
  EXPECT_TRUE(fails([&] { optimizer.setStateFormat(1, "f32"); }, group));
  EXPECT_TRUE(
      fails([&] { optimizer.addParam(1, model.weights[0].view()); }, group));
  const std::string param = "there is no parameter 2; the optimizer has 2";
  EXPECT_TRUE(fails([&] { optimizer.unbind(2, "grad"); }, param));
  EXPECT_TRUE(fails([&] { optimizer.stateLayout(2); }, param));
}

TEST_F(Refusals, Hyperparameters) {
  const auto setFails = [&](const char *name, const std::vector<double> &values,
                            const char *text) {
    return fails([&] { optimizer.setHyper(0, name, values); }, text);
  };
  EXPECT_TRUE(
      setFails("rate", {1},
               "ademamix has no hyperparameter 'rate'; it has lr, betas, "));
  EXPECT_TRUE(setFails("betas", {0.5, 0.5}, "betas takes 3 value(s), found 2"));
  EXPECT_TRUE(
      setFails("betas", {0.5, 0.5, 1}, "betas[2] must be in [0, 1), found 1"));
  EXPECT_TRUE(setFails("lr", {-0.1}, "lr must be in [0, inf), found -0.1"));
  EXPECT_TRUE(setFails("lr", {INFINITY}, "lr must be in [0, inf), found inf"));
  EXPECT_TRUE(setFails("lr", {NAN}, "lr must be in [0, inf), found nan"));
  EXPECT_TRUE(setFails("t_alpha", {0}, "t_alpha must be in (0, inf), found 0"));
}

TEST_F(Refusals, OptionsFormatsAndThreads) {
  EXPECT_TRUE(fails([&] { optimizer.setOption(0, "amsgrad", 1); },
                    "ademamix has no option 'amsgrad'; it has none"));
  EXPECT_TRUE(fails([&] { optimizer.setOption(0, "min_8bit_size", -1); },
                    "min_8bit_size must not be negative, found -1"));
  EXPECT_TRUE(fails([] { Model({}).optimizer.setOption(0, "amsgrad", 2); },
                    "amsgrad must be false or true, found 2"));
  EXPECT_TRUE(fails([&] { optimizer.setStateFormat(0, "int4"); },
                    "ademamix has no state_format 'int4'; it has "));
  EXPECT_TRUE(fails(
      [&] { optimizer.setStateFormat(0, "bf16", "m"); },
      "ademamix has no state 'm'; it has exp_avg, exp_avg_slow, exp_avg_sq"));
  for (const int32_t threads : {-1, 4097})
    EXPECT_TRUE(fails([&] { optimizer.setThreads(threads); },
                      "threads must be from 0 to 4096, found " +
                          std::to_string(threads)));
}

TEST_F(Refusals, Descriptors) {
  const auto expectRefused = [&](const fusestep_tensor &tensor,
                                 const std::string &text) {
    EXPECT_TRUE(fails(
        [&] {
          check(fusestep_add_param(optimizer.get(), 0, "w", &tensor, nullptr));
        },
        "parameter 'w': " + text));
    for (const std::string buffer : {"param", "grad", "copy", "exp_avg"}) {
      std::string message = "parameter 0 of group 0, buffer '" + buffer;
      message += "': " + text;
      EXPECT_TRUE(fails(
          [&] {
            check(fusestep_bind(optimizer.get(), 0, buffer.c_str(), &tensor));
          },
          message));
    }
  };
  void *data = spare.data();
  const int64_t four = 4;
  const int64_t negative = -1;
  const std::array<int64_t, 2> vast = {int64_t{1} << 32, int64_t{1} << 32};
  const int64_t far = INT64_MIN;
  // NOLINTBEGIN(*-designated-initializers): a table reads better in columns.
  expectRefused({data, std::bit_cast<fusestep_dtype>(6), 1, &four, nullptr, {}},
                "unknown type number 6");
  expectRefused({data, FUSESTEP_F32, -1, &four, nullptr, {}},
                "expected a shape of 0 to 64 axes");
  expectRefused({data, FUSESTEP_F32, 65, &four, nullptr, {}},
                "expected a shape of 0 to 64 axes");
  expectRefused({data, FUSESTEP_F32, 1, nullptr, nullptr, {}},
                "expected a shape of 0 to 64 axes");
  expectRefused({data, FUSESTEP_F32, 1, &negative, nullptr, {}},
                "the shape [-1] is impossible");
  expectRefused({data, FUSESTEP_F32, 2, vast.data(), nullptr, {}},
                "the shape [4294967296, 4294967296] is impossible");
  expectRefused({data, FUSESTEP_F32, 1, &four, &far, {}},
                "the stride -9223372036854775808 is impossible");
  expectRefused({nullptr, FUSESTEP_F32, 1, &four, nullptr, {}},
                "the data pointer is null");
  expectRefused(
      {static_cast<char *>(data) + 2, FUSESTEP_I64, 1, &four, nullptr, {}},
      "the data pointer is not aligned for i64");
  // NOLINTEND(*-designated-initializers)
  EXPECT_TRUE(
      fails([&] { optimizer.stateLayout(2); }, "there is no parameter 2"));
  EXPECT_TRUE(fails([&] { return Tensor(data, FUSESTEP_F32, {2, 3}, {1}); },
                    "expected one stride for each axis"));
}

TEST_F(Refusals, Types) {
  expectStepFails("param", {spare.data(), FUSESTEP_F64, {2, 3}},
                  "the weight has type f64; expected f32, bf16 or f16",
                  FUSESTEP_UNSUPPORTED);
  expectStepFails("grad", {spare.data(), FUSESTEP_I64, {2, 3}},
                  "the gradient has type i64", FUSESTEP_UNSUPPORTED);
  expectStepFails("copy", {spare.data(), FUSESTEP_U8, {2, 3}},
                  "the copy has type ui8", FUSESTEP_UNSUPPORTED);
  expectStepFails("exp_avg", {spare.data(), FUSESTEP_F16, {2, 3}},
                  "the state 'exp_avg' is f16 [2, 3]; expected f32 [2, 3]");
  expectStepFails("step", {spare.data(), FUSESTEP_F32, {}},
                  "the state 'step' is f32 []; expected i64 []");
}

TEST_F(Refusals, Shapes) {
  expectStepFails("grad", {spare.data(), FUSESTEP_F32, {3, 2}},
                  "the gradient has shape [3, 2], and the weight [2, 3]");
  expectStepFails("copy", {spare.data(), FUSESTEP_F16, {6}},
                  "the copy has shape [6], and the weight [2, 3]");
  expectStepFails("exp_avg", {spare.data(), FUSESTEP_F32, {5}},
                  "the state 'exp_avg' is f32 [5]; expected f32 [2, 3]");
}

TEST_F(Refusals, WrittenElementsThatShareMemory) {
  const Tensor folded(spare.data(), FUSESTEP_F32, {2, 3}, {2, 1});
  const std::string cause =
      " may share memory: its shape is [2, 3] and its strides are [2, 1]";
  expectStepFails("param", folded, "elements of the weight" + cause);
  expectStepFails("copy", folded, "elements of the copy" + cause);
  expectStepFails("exp_avg", folded, "elements of the state 'exp_avg'" + cause);
}

TEST_F(Refusals, UnknownState) {
  expectStepFails("gradient", {spare.data(), FUSESTEP_F32, {2, 3}},
                  "no state is called 'gradient'; expected step, exp_avg, "
                  "exp_avg_slow, exp_avg_sq");
}

TEST_F(Refusals, StepCounts) {
  for (int64_t count : {int64_t{-1}, INT64_MAX})
    expectStepFails("step", {&count, FUSESTEP_I64, {}},
                    "the step count " + std::to_string(count) +
                        " is impossible");
}

TEST_F(Refusals, MissingWeight) {
  optimizer.unbind(1, "param");
  EXPECT_TRUE(fails([&] { optimizer.step(); },
                    "parameter 1 of group 0: no weight is bound"));
  optimizer.bind(1, "param", model.weights[1].view());
}

TEST_F(Refusals, StateInAnotherFormat) {
  optimizer.setStateFormat(0, "dynamic8");
  EXPECT_TRUE(fails([&] { optimizer.step(); },
                    "the state 'exp_avg' is f32 [4]; expected ui8 [4]"));
  optimizer.setStateFormat(0, "f32");
}

TEST_F(Refusals, RequirementOfALaterGroup) {
  model.add({1}, optimizer.addGroup());
  twin.add({1}, twin.optimizer.addGroup());
  optimizer.setHyper(1, "betas", {0.9, 0.999, 0.5});
  optimizer.setHyper(1, "t_beta3", 10);
  const std::string text =
      "group 1: the t_beta3 schedule needs 0 < betas[0] <= betas[2]";
  EXPECT_TRUE(fails([&] { optimizer.prepare(); }, text));
  EXPECT_TRUE(fails([&] { optimizer.step(); }, text));
  optimizer.setHyper(1, "betas", {0.9, 0.999, 0.9999});
  optimizer.setHyper(1, "t_beta3", NAN);
}

TEST_F(Refusals, StateTooLargeToAllocate) {
  const Tensor vast(spare.data(), FUSESTEP_F32, {int64_t{1} << 52});
  optimizer.bind(optimizer.addParam(0, vast, "vast"), "grad", vast);
  EXPECT_TRUE(fails(
      [&] { optimizer.step(); },
      "parameter 'vast': cannot allocate 18014398509481984 bytes of state",
      FUSESTEP_OUT_OF_MEMORY));
  optimizer.unbind(2, "grad");
}

TEST(RefusedBinding, KeepsTheStatusOfItsCause) {
  EXPECT_TRUE(holdsInChild([] {
    setenv("FUSESTEP_CUDA_DRIVER", (getScratch() / "absent.so").c_str(),
           /*replace=*/1);
    Model model({}, {{1}});
    const Tensor away = model.grads[0].view().onGpu(0);
    return fails([&] { model.optimizer.bind(0, "grad", away); }, "absent.so",
                 FUSESTEP_SYSTEM) &&
           fails([&] { model.optimizer.bindGroup(0, "rate", away); },
                 "absent.so", FUSESTEP_SYSTEM);
  }));
}

TEST(RefusedStep, LeavesNoStateBehind) {
  Model model({.rule = "sgd"}, {{1}});
  model.optimizer.setOption(0, "nesterov", 1);
  model.optimizer.setHyper(0, "momentum", 0);
  ASSERT_TRUE(fails([&] { model.optimizer.step(); },
                    "nesterov needs a positive momentum"));
  model.optimizer.setHyper(0, "momentum", 0.5);
  model.optimizer.setStateFormat(0, "bf16");
  EXPECT_NO_THROW(model.optimizer.step());
}

TEST(RefusedRule, SaysWhereTheFaultIs) {
  EXPECT_TRUE(fails([] { loadRule("adamz"); }, "adamz", FUSESTEP_BAD_SPEC));
  EXPECT_TRUE(fails([] { loadSpec("\noptim.rule @r("); },
                    "spec.mlir:2:", FUSESTEP_BAD_SPEC));
}

} // namespace
} // namespace fusestep::test
