// The runtime's side of abi.h, against a provider that compiles nothing.

#include "Support.h"

#include "fusestep/abi.h"

namespace fusestep::test {
namespace {

struct Provider : testing::Test {
  fusestep_provider describe() {
    return {
        .abi_version = FUSESTEP_ABI_VERSION,
        .signature = R"({"name": "mock", "options": [], "states": [],
            "traits": [],
            "formats": [{"name": "f32", "quantized": false}],
            "hypers": [{"name": "lr", "defaults": ["1"], "low": "0",
                        "high": "1", "low_open": false, "high_open": false}]})",
        .self = this,
        .specialize =
            [](void *self, const char *const *, fusestep_program *program) {
              Provider &test = *static_cast<Provider *>(self);
              ++test.requests;
              *program = {.plan = test.plan,
                          .kernels = &test.kernel,
                          .kernel_count = 1,
                          .image = nullptr};
              return test.plan
                         ? FUSESTEP_OK
                         : fusestep_fail(FUSESTEP_BAD_SPEC, "no such variant");
            },
        .destroy =
            [](void *self) { ++static_cast<Provider *>(self)->destructions; }};
  }

  static Rule create(const fusestep_provider &provider) {
    fusestep_rule *rule = nullptr;
    check(fusestep_rule_create(&provider, &rule));
    return Rule(rule);
  }

  testing::AssertionResult planFails(const char *json, const char *text,
                                     fusestep_status status) {
    plan = json;
    Model model(create(describe()), {}, {{1}});
    return fails([&] { model.optimizer.step(); }, text, status);
  }

  const char *plan =
      R"({"format": 1, "block": 0, "positions": false, "buffers": [],
      "phases": [{"kind": "scalar", "kernel": "mock", "requirements": [],
                  "loads": [], "stores": [], "totals": []}]})";
  fusestep_kernel kernel = [](void *const *, int64_t) { return 0; };
  int requests = 0;
  int destructions = 0;
};

TEST_F(Provider, IsAskedOnceForAllShapesAndHyperparameters) {
  Model model(create(describe()), {}, {{1}, {2, 3}, {5000}});
  for (const double lr : {0.25, 0.5, 1.0}) {
    model.optimizer.setHyper(0, "lr", lr);
    model.optimizer.step();
  }
  EXPECT_EQ(requests, 1);
}

TEST_F(Provider, LivesAsLongAsItsLastOptimizer) {
  auto optimizer = std::make_unique<Optimizer>(create(describe()));
  EXPECT_EQ(destructions, 0);
  optimizer.reset();
  EXPECT_EQ(destructions, 1);
}

TEST_F(Provider, OfAnotherVersionIsRefusedAndDestroyed) {
  fusestep_provider provider = describe();
  provider.abi_version = 99;
  EXPECT_TRUE(fails([&] { create(provider); },
                    "the kernels are for ABI version 99",
                    FUSESTEP_UNSUPPORTED));
  EXPECT_EQ(destructions, 1);
}

TEST_F(Provider, IsDestroyedIfThereIsNowhereToPutTheRule) {
  const fusestep_provider provider = describe();
  EXPECT_EQ(fusestep_rule_create(&provider, nullptr), FUSESTEP_INVALID);
  EXPECT_EQ(destructions, 1);
}

TEST_F(Provider, PlansThatCannotRunAreRefused) {
  EXPECT_TRUE(planFails(nullptr, "parameter 0 of group 0: no such variant",
                        FUSESTEP_BAD_SPEC));
  EXPECT_TRUE(planFails(R"({"format": 99})", "the plan has format 99",
                        FUSESTEP_UNSUPPORTED));
  EXPECT_TRUE(planFails(
      R"({"format": 1, "block": 0, "positions": false, "buffers": [{"name": "x", "role": "oracle", "type": "f32"}]})",
      "cannot run a plan with the role 'oracle'", FUSESTEP_UNSUPPORTED));
  EXPECT_TRUE(planFails(
      R"({"format": 1, "block": 0, "positions": false, "buffers": [{"name": "x", "role": "state", "type": "f8"}]})",
      "unknown type 'f8'", FUSESTEP_INVALID));
  EXPECT_TRUE(planFails(
      R"({"format": 1, "block": 0, "positions": false, "buffers": [], "phases": [{}, {}]})",
      "the plan has 2 phases and 1 kernels", FUSESTEP_INVALID));
  EXPECT_TRUE(planFails(
      R"({"format": 1, "block": 0, "positions": false, "buffers": [], "phases": [
      {"kind": "group", "kernel": "mock", "requirements": [],
       "loads": [], "stores": [], "totals": []}]})",
      "does not begin with a scalar phase", FUSESTEP_INVALID));
}

} // namespace
} // namespace fusestep::test
