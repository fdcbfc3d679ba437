// Reductions within a tensor: over rows, columns, matrices and the whole.

#include "Gpu.h"

namespace fusestep::test {
namespace {

using Totals = GpuTest;

/// Sums of these are exact in any order.
Floats makeWholeNumbers(int64_t count, uint64_t seed) {
  Floats values = makeNoise(count, seed);
  for (float &value : values)
    value = std::round(value * 31);
  return values;
}

constexpr const char *everyTotal = R"(optim.rule @r(%p: param, %g: grad) {
  %lr = optim.hyper "lr" = 1 in [0, inf)
  %rows = optim.state "rows" : row
  %columns = optim.state "columns" : column
  %matrices = optim.state "matrices" : matrix
  %whole = optim.state "whole" : tensor
  %row = optim.let sum(%g over row)
  %column = optim.let sum(%g over column)
  optim.update %rows = %row - sum(%column over matrix), %columns = %column,
               %matrices = sum(%g over matrix), %whole = sum(%g over tensor),
               %p = 64 * max(%g over row) + min(%g over column) + sum(%column over tensor)
})";

/// What that rule gives, by plain loops.
struct Expected {
  Expected(const Shape &shape, const Floats &grad) {
    const int64_t width = shape.empty() ? 1 : shape.back(),
                  height = shape.size() < 2 ? 1 : shape.rbegin()[1],
                  count = std::ssize(grad);
    const auto getColumn = [&](int64_t at) {
      return at / (width * height) * width + at % width;
    };
    rows.resize(count / width);
    columns.resize(count / height);
    matrices.resize(count / width / height);
    Floats most(rows.size(), -INFINITY), least(columns.size(), INFINITY);
    for (int64_t at = 0; at < count; ++at) {
      const int64_t row = at / width, column = getColumn(at);
      rows[row] += grad[at];
      columns[column] += grad[at];
      matrices[row / height] += grad[at];
      whole += grad[at];
      most[row] = std::max(most[row], grad[at]);
      least[column] = std::min(least[column], grad[at]);
    }
    for (size_t row = 0; row < rows.size(); ++row)
      rows[row] -= matrices[row / height];
    for (int64_t at = 0; at < count; ++at)
      weight.push_back(64 * most[at / width] + least[getColumn(at)] + whole);
  }

  Floats rows, columns, matrices, weight;
  float whole = 0;
};

void expectTotals(const std::vector<Shape> &shapes) {
  Twins twins(loadSpec(everyTotal), {}, shapes);
  std::vector<Floats> grads;
  for (const Shape &shape : shapes) {
    grads.push_back(makeWholeNumbers(countElements(shape), grads.size()));
    twins.setGradient(grads.size() - 1, grads.back());
  }
  twins.optimizer.step();
  for (size_t param = 0; param < shapes.size(); ++param) {
    SCOPED_TRACE(testing::PrintToString(shapes[param]));
    const Bytes weight = twins.weights[param].read();
    EXPECT_EQ(readStepCount(twins.optimizer, param), 1);
    if (grads[param].empty())
      continue;
    const Expected expected(shapes[param], grads[param]);
    EXPECT_TRUE(sameBits(weight, encode(expected.weight, FUSESTEP_F32)));
    for (const auto &[name, values] : {std::pair("rows", expected.rows),
                                       {"columns", expected.columns},
                                       {"matrices", expected.matrices}})
      EXPECT_TRUE(readState(twins.optimizer, param, name).getValues() == values)
          << name;
    EXPECT_EQ(readNumber(twins.optimizer.stateLayout(param), "whole"),
              expected.whole);
  }
}

TEST_F(Totals, AreRightForSmallAndEmptyMatrices) {
  expectTotals({{},
                {0, 3},
                {1},
                {9},
                {3, 0},
                {7, 5},
                {0, 2, 2},
                {2, 3, 9, 17},
                {20, 17, 3, 3},
                {50, 23, 1, 1},
                {130, 2, 8},
                {0}});
}

TEST_F(Totals, AreRightForLongAndNarrowMatrices) {
  expectTotals({{8, 768}, {768, 8}, {5003}, {3, 100, 24}, {4200, 3}});
}

TEST_F(Totals, AreRightForMatricesOfSeveralTiles) {
  expectTotals({{2, 131, 264}, {129, 257}});
}

TEST_F(Totals, PassOverNanInAMaximum) {
  Twins twins(loadSpec(R"(optim.rule @r(%p: param, %g: grad) {
    %lr = optim.hyper "lr" = 1 in [0, inf)
    optim.update %p = max(%g over row) + min(%g over column) + max(%g over tensor)
  })"),
              {}, {{2, 2}});
  twins.setGradient(0, {NAN, -1, -8, -64});
  twins.optimizer.step();
  EXPECT_TRUE(sameBits(twins.weights[0].read(),
                       encode({-10, -66, -17, -73}, FUSESTEP_F32)));
}

TEST_F(Totals, ShareASweepWithBlocksAndBits) {
  // A maximum does not depend on its order, so the CPU gives the same bits.
  const Rule rule = loadSpec(R"(optim.rule @r(%p: param, %g: grad) {
    %lr = optim.hyper "lr" = 1 in [0, inf)
    %n = optim.option "length" = 3
    %m = optim.state "m" : element
    %w = optim.state "w" : element, window %n
    %rows = optim.state "rows" : row
    %columns = optim.state "columns" : column
    %m1 = optim.let 0.5 * %m + %g * %rows + ones(%w)
    optim.update %m = %m1, %w = push(%w, %g > 0), %p = %p - %lr * %m1 * %columns,
                 %rows = max(%m1 over row), %columns = min(%m1 - %p over column)
  })");
  Twins twins(rule, {.format = "dynamic8"}, {{13, 101}, {6, 264}, {30, 3, 3}});
  twins.train(3);
  EXPECT_TRUE(twins.agree());
}

TEST_F(Totals, LastAcrossAPoolWhileOtherBatchesRun) {
  const Rule rule = loadSpec(R"(optim.rule @r(%p: param, %g: grad) {
    %lr = optim.hyper "lr" = 1 in [0, inf)
    %row = optim.let max(%g over row)
    optim.update %p = %row / max(max(%row * min(%g over column) over tensor) over group)
  })");
  // A misaligned gradient puts its tensor in a batch of its own.
  Twins twins(rule, {}, {{5, 9}, {6, 7}});
  constexpr Layout misaligned{1, 7, 1};
  const GpuMemory grad(misaligned.scatter(twins.cpu.grads[1]));
  twins.optimizer.bind(1, "grad", misaligned.view(grad, twins.cpu.grads[1]));
  twins.cpu.optimizer.step();
  twins.optimizer.step();
  EXPECT_TRUE(twins.agree());
}

TEST_F(Totals, OfOverlappingWeightsTakeTurns) {
  const Rule rule = loadSpec(R"(optim.rule @r(%p: param, %g: grad) {
    optim.update %p = %g + sum(%p over tensor)
  })");
  const GpuMemory weights(encode({1, 2, 4}, FUSESTEP_F32)),
      grad(encode({8, 16}, FUSESTEP_F32));
  Optimizer optimizer(rule);
  optimizer.addGroup();
  for (const int64_t first : {0, 1})
    optimizer.bind(
        optimizer.addParam(
            0, Tensor(weights.data + 4 * first, FUSESTEP_F32, {2}).onGpu(0)),
        "grad", grad.view(FUSESTEP_F32, {2}));
  optimizer.step();
  EXPECT_TRUE(sameBits(weights.read(), encode({11, 31, 39}, FUSESTEP_F32)));
}

TEST_F(Totals, KeepTheirOrderWhereTheUpdateFollowsMemory) {
  constexpr Layout transposed{0, 1, 35};
  for (const bool offload : {false, true}) {
    Twins turned({.rule = "lomo"}, {{35, 264}}),
        plain({.rule = "lomo"}, {{35, 264}});
    const Buffer &weight = turned.cpu.weights[0], &grad = turned.cpu.grads[0];
    const GpuMemory weights(transposed.scatter(weight)),
        grads(transposed.scatter(grad));
    turned.optimizer.bind(0, "param", transposed.view(weights, weight));
    turned.optimizer.bind(0, "grad", transposed.view(grads, grad));
    for (Twins *twins : {&turned, &plain}) {
      twins->setHyper("max_grad_norm", 1);
      twins->optimizer.setOption(0, "offload", offload);
      twins->optimizer.step();
    }
    Buffer expected = weight;
    std::ranges::copy(plain.weights[0].read(), expected.memory.begin());
    EXPECT_TRUE(sameBits(weights.read(), transposed.scatter(expected)));
    EXPECT_EQ(readNumber(turned.optimizer.groupStateLayout(0), "grad_norm"),
              readNumber(plain.optimizer.groupStateLayout(0), "grad_norm"));
  }
}

TEST_F(Totals, RepeatInAnyLayoutAndInsideBackward) {
  constexpr int64_t rows = 35, columns = 264;
  constexpr Layout plain{0, columns, 1}, misaligned{1, columns, 1},
      transposed{0, 1, rows};
  const Variant variant{.rule = "automagic4"};
  const std::vector<Shape> shapes = {{rows, columns}, {300}, {4, 3, 3}};
  const auto train = [&](const Layout &layout, bool inBackward) {
    Twins twins(variant, shapes);
    twins.setOption("polarity_history", 2);
    const Buffer &matrix = twins.cpu.grads[0];
    const GpuMemory grad(layout.scatter(matrix));
    for (int step = 0; step < 4; ++step) {
      twins.advanceCpu();
      grad.write(layout.scatter(matrix));
      for (size_t param = shapes.size(); param-- > 0;) {
        twins.optimizer.bind(
            param, "grad",
            param == 0 ? layout.view(grad, matrix)
                       : twins.grads[param].view(FUSESTEP_F32, shapes[param]));
        if (inBackward) {
          twins.optimizer.stepParam(param);
          twins.optimizer.unbind(param, "grad");
        }
      }
      twins.optimizer.step();
    }
    return twins.getBytes();
  };
  const Bytes expected = train(plain, false);
  EXPECT_TRUE(sameBits(train(misaligned, false), expected));
  EXPECT_TRUE(sameBits(train(transposed, true), expected));
}

} // namespace
} // namespace fusestep::test
