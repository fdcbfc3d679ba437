// The layout of state, and who owns it.

#include "Support.h"

namespace fusestep::test {
namespace {

using Layout = std::vector<std::tuple<std::string, fusestep_dtype, Shape>>;

Layout getLayout(Optimizer &optimizer, size_t param) {
  Layout layout;
  for (const auto &[name, tensor, paged, perElement] :
       optimizer.stateLayout(param))
    layout.emplace_back(name, tensor.dtype, getShape(tensor));
  return layout;
}

TEST(StateLayout, ListsCodesAndScales) {
  Model model({}, {{3, 171}});
  model.optimizer.setStateFormat(0, "dynamic8", "exp_avg_sq");
  EXPECT_EQ(getLayout(model.optimizer, 0),
            (Layout{{"step", FUSESTEP_I64, {}},
                    {"exp_avg", FUSESTEP_F32, {3, 171}},
                    {"exp_avg_sq", FUSESTEP_U8, {3, 171}},
                    {"exp_avg_sq_absmax", FUSESTEP_F32, {3}}}));
}

TEST(StateLayout, TensorsBelow4096ElementsKeepF32) {
  Model model({});
  const size_t group = model.optimizer.addGroup();
  model.optimizer.setStateFormat(group, "dynamic8");
  model.add({4095}, group);
  model.add({4096}, group);
  EXPECT_EQ(readState(model.optimizer, 0, "exp_avg").dtype, FUSESTEP_F32);
  EXPECT_EQ(readState(model.optimizer, 1, "exp_avg").dtype, FUSESTEP_U8);
}

TEST(StateLayout, MayFollowTheWeight) {
  const auto getType = [](const char *format, fusestep_dtype dtype) {
    Model model({.format = format, .dtype = dtype}, {{1}});
    return readState(model.optimizer, 0, "exp_avg").dtype;
  };
  for (const fusestep_dtype dtype :
       {FUSESTEP_F32, FUSESTEP_BF16, FUSESTEP_F16}) {
    EXPECT_EQ(getType("weight", dtype), dtype);
    EXPECT_EQ(getType("auto", dtype),
              dtype == FUSESTEP_BF16 ? dtype : FUSESTEP_F32);
  }
}

TEST(StateLayout, PreciseStateKeepsF32) {
  const Rule rule = loadSpec(R"(optim.rule @r(%p: param, %g: grad) {
    %lr = optim.hyper "lr" = 1 in [0, inf)
    %a = optim.state "rough" : element
    %b = optim.state "exact" : element, precise
    optim.update %a = %g, %b = %g, %p = %p - %lr * (%a + %b)
  })");
  Model model(rule, {.format = "bf16"}, {{5}});
  model.optimizer.step();
  EXPECT_EQ(readState(model.optimizer, 0, "rough").dtype, FUSESTEP_BF16);
  EXPECT_EQ(readState(model.optimizer, 0, "exact").getValues(),
            model.grads[0].getValues());
  EXPECT_TRUE(fails([&] { model.optimizer.setStateFormat(0, "f16", "exact"); },
                    "the state 'exact' is precise, so it cannot be f16"));
}

TEST(StateLayout, OutlivesBinding) {
  // So many axes that the runtime cannot keep them inline.
  const Shape shape = {2, 1, 3, 1, 2, 2};
  Model model({}, {shape});
  model.optimizer.step();
  const fusestep_state &state = model.optimizer.stateLayout(0)[1];
  model.optimizer.unbind(0, state.name);
  EXPECT_EQ(getShape(state.tensor), shape);
}

using Ownership = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, Ownership, testing::ValuesIn(getSampleVariants()));

TEST_P(Ownership, CallersStateGetsTheSameBits) {
  Model caller(GetParam(), {{7, 75}});
  Model runtime(GetParam(), {{7, 75}});
  caller.ownState(0);
  caller.train(3);
  runtime.train(3);
  Bytes bytes = caller.weights[0].getBytes();
  for (const Buffer &state : caller.states)
    bytes += state.getBytes();
  EXPECT_TRUE(sameBits(bytes, runtime.getBytes()));
}

TEST_P(Ownership, PassesToTheCallerMidRun) {
  Model moved(GetParam(), {{525}});
  Model kept(GetParam(), {{525}});
  moved.train(2);
  const std::string name = moved.optimizer.stateLayout(0)[1].name;
  Buffer mine = readState(moved.optimizer, 0, name);
  moved.optimizer.bind(0, name.c_str(), mine.view());
  moved.train(2);
  kept.train(4);
  EXPECT_TRUE(sameBits(moved.getBytes(), kept.getBytes()));
  EXPECT_TRUE(
      sameBits(mine.getBytes(), readState(kept.optimizer, 0, name).getBytes()));
}

TEST_P(Ownership, BindingTheRuntimesOwnMemoryKeepsIt) {
  Model bound(GetParam(), {{525}});
  Model plain(GetParam(), {{525}});
  bound.train(2);
  for (const auto &[name, tensor, paged, perElement] :
       bound.optimizer.stateLayout(0))
    check(fusestep_bind(bound.optimizer.get(), 0, name, &tensor));
  bound.train(2);
  plain.train(4);
  EXPECT_TRUE(sameBits(bound.getBytes(), plain.getBytes()));
}

TEST_P(Ownership, UnbindingStartsAfresh) {
  Model used(GetParam(), {{525}});
  Model fresh(GetParam(), {{525}});
  used.ownState(0);
  used.optimizer.step();
  const Buffer left = used.states[1];
  for (const auto &[name, dtype, shape] : getLayout(used.optimizer, 0))
    used.optimizer.unbind(0, name.c_str());
  fresh.weights[0].assign(used.weights[0].getValues());
  used.train(1);
  fresh.train(1);
  EXPECT_TRUE(sameBits(used.getBytes(), fresh.getBytes()));
  EXPECT_TRUE(sameBits(used.states[1].getBytes(), left.getBytes()));
}

TEST(FormatChange, IsRefusedEvenWhereTheLayoutsAgree) {
  const Rule rule = loadSpec(R"(
    optim.format @doubled : f32
    quantize(%x, %unsigned) { optim.yield 2 * %x }
    dequantize(%code, %unsigned) { optim.yield %code / 2 }
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      %m = optim.state "last" : element
      optim.update %m = %g, %p = %p - %lr * %m
    })");
  Model model(rule, {.format = "doubled"}, {{1}});
  model.optimizer.step();
  model.optimizer.setStateFormat(0, "f32");
  EXPECT_TRUE(fails([&] { model.optimizer.step(); }, "the state 'last'"));
}

} // namespace
} // namespace fusestep::test
