// Reductions across tensors.

#include "Gpu.h"

#include <numeric>

namespace fusestep::test {
namespace {

/// Each tensor has one element. Its gradient is the value, and its weight the
/// weight in the quantile.
constexpr const char *everyPool = R"(optim.rule @r(%p: param, %g: grad) {
  %q = optim.hyper "lr" = 1 in [0, 2]
  %sum = optim.state "sum" : group
  %max = optim.state "max" : group
  %min = optim.state "min" : group
  %quantile = optim.state "quantile" : group
  %x = optim.let sum(%g over tensor)
  optim.update %sum = sum(%x over group), %max = max(%x over group), %min = min(%x over group),
               %quantile = quantile(%x, sum(%p over tensor), %q over group), %p = %p
})";

struct Pools : GpuTest {
  void hold(const Floats &values, const Floats &weights) {
    twins.emplace(loadSpec(everyPool), Variant{},
                  std::vector<Shape>(values.size(), {1}));
    for (size_t param = 0; param < values.size(); ++param) {
      twins->setGradient(param, {values[param]});
      twins->weights[param].write(encode({weights[param]}, FUSESTEP_F32));
    }
  }

  double read(const char *name) {
    EXPECT_OK(standin_synchronize());
    return readNumber(twins->optimizer.groupStateLayout(0), name);
  }

  double findQuantile(double fraction) {
    twins->setLearningRate(fraction);
    twins->optimizer.step();
    return read("quantile");
  }

  std::optional<Twins> twins;
};

TEST_F(Pools, TakeMoreTensorsThanABlockHasThreads) {
  Floats values = makeNoise(140, 1), weights = makeNoise(140, 2);
  std::vector<std::pair<float, float>> sorted;
  double whole = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    // Sums are then exact, and some values tie.
    values[i] = std::round(values[i] * 200);
    whole += weights[i] = std::round(std::abs(weights[i]) * 16);
    sorted.emplace_back(values[i], weights[i]);
  }
  std::ranges::sort(sorted);
  auto found = sorted.begin();
  for (double running = found->second; running < 0.3 * whole;)
    running += (++found)->second;

  hold(values, weights);
  EXPECT_EQ(findQuantile(0.3), found->first);
  EXPECT_EQ(read("sum"), std::reduce(values.begin(), values.end()));
  EXPECT_EQ(read("max"), sorted.back().first);
  EXPECT_EQ(read("min"), sorted.front().first);
}

TEST_F(Pools, AQuantileIsTheFirstValueThatReachesIt) {
  hold({5, -INFINITY, 0, -2, 1e30F}, {2, 1, 0, 1, 4});
  EXPECT_EQ(findQuantile(0), -INFINITY);
  EXPECT_EQ(findQuantile(0.25), -2);
  EXPECT_EQ(findQuantile(0.26), 5);
  EXPECT_EQ(findQuantile(0.5), 5);
  EXPECT_EQ(findQuantile(1), 1e30F);
  EXPECT_EQ(findQuantile(2), 1e30F);
}

TEST_F(Pools, NanSortsLastAndIsPassedOver) {
  hold({-NAN, INFINITY, 3}, {2, 1, 1});
  EXPECT_EQ(findQuantile(0.5), INFINITY);
  EXPECT_TRUE(std::isnan(findQuantile(0.75)));
  EXPECT_EQ(read("max"), INFINITY);
  EXPECT_EQ(read("min"), 3);
}

TEST_F(Pools, OneNormClipsAllGroups) {
  const GpuMemory grads(encode({3, 4, 12}, FUSESTEP_F32)),
      weights(encode({0, 0, 0}, FUSESTEP_F32));
  Optimizer optimizer(loadSpec(
      "optim.rule @r(%p: param, %g: grad) { optim.update %p = round(%g) }"));
  for (const auto &[first, count, limit] : {std::tuple(0, 2, 100), {8, 1, 3}}) {
    const size_t group = optimizer.addGroup();
    optimizer.setHyper(group, "max_grad_norm", limit);
    const size_t param = optimizer.addParam(
        group, Tensor(weights.data + first, FUSESTEP_F32, {count}).onGpu(0));
    optimizer.bind(param, "grad",
                   Tensor(grads.data + first, FUSESTEP_F32, {count}).onGpu(0));
  }
  optimizer.step();
  // The last is 12 * 3 / 13.
  EXPECT_TRUE(sameBits(weights.read(), encode({3, 4, 3}, FUSESTEP_F32)));
  for (const size_t group : {0, 1})
    EXPECT_EQ(readNumber(optimizer.groupStateLayout(group), "grad_norm"), 13);
}

} // namespace
} // namespace fusestep::test
