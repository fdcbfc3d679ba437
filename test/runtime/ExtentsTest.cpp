// State and reductions within a tensor, on whole numbers, so that every order
// of a sum gives the same result.

#include "Support.h"

#include <numeric>

namespace fusestep::test {
namespace {

/// From -8 to 7, in no pattern that repeats along a row or a column.
Floats makeWholeNumbers(int64_t count, uint64_t seed) {
  Floats values = makeNoise(count, seed);
  for (float &value : values)
    value = std::floor(value * 8);
  return values;
}

Shape findStateShape(Model &model, size_t param, const char *name) {
  return readState(model.optimizer, param, name).shape;
}

constexpr const char *totals = R"(
  optim.rule @totals(%p: param, %g: grad) {
    %lr = optim.hyper "lr" = 1 in [0, inf)
    %r = optim.state "r" : row
    %c = optim.state "c" : column
    %m = optim.state "m" : matrix
    %t = optim.state "t" : tensor
    %r1 = optim.let sum(%g over row)
    %c1 = optim.let sum(%g over column)
    %m1 = optim.let sum(%c1 over matrix)
    optim.update %r = %r1, %c = %c1, %m = %m1, %t = sum(%g over tensor),
                 %p = %g + 2 * %r1 + 3 * %c1 + 5 * %m1
  })";

TEST(Extents, StateKeepsTheAxesThatItSpansWithLengthOne) {
  Model model(loadSpec(totals), {}, {{2, 3, 4, 5}, {5}, {}});
  const std::array<std::array<Shape, 3>, 3> expected = {
      {{{{2, 3, 4, 1}, {2, 3, 1, 5}, {2, 3, 1, 1}}}, {{{1}, {5}, {1}}}, {}}};
  for (size_t param = 0; param < expected.size(); ++param) {
    EXPECT_EQ((std::array{findStateShape(model, param, "r"),
                          findStateShape(model, param, "c"),
                          findStateShape(model, param, "m")}),
              expected[param]);
    EXPECT_EQ(findStateShape(model, param, "t"), Shape{});
  }
}

TEST(Extents, StateForRowsMustBeContiguous) {
  Model model(loadSpec(totals), {}, {{3, 4}});
  Floats memory(6);
  const Bytes before = model.weights[0].getBytes();
  model.optimizer.bind(0, "r", {memory.data(), FUSESTEP_F32, {3, 1}, {2, 1}});
  EXPECT_TRUE(fails([&] { model.optimizer.step(); },
                    "the state 'r' must be contiguous", FUSESTEP_UNSUPPORTED));
  EXPECT_TRUE(sameBits(model.weights[0].getBytes(), before));
  EXPECT_EQ(model.optimizer.stateLayout(0)[0].tensor.data, nullptr);
}

TEST(Extents, EveryElementCountsOnceInItsRowColumnMatrixAndTensor) {
  const Rule rule = loadSpec(totals);
  // Rows of each kind that a kernel tells apart, and tensors that are cut
  // between matrices, within them, within rows, and in the phases for rows,
  // columns and matrices.
  for (const Shape &shape : std::vector<Shape>{{1, 1, 1},
                                               {700, 1, 1},
                                               {3, 700, 1},
                                               {3, 1, 700},
                                               {131, 3, 3},
                                               {9, 200, 3},
                                               {40, 5, 5},
                                               {3, 17, 31},
                                               {2, 9, 32},
                                               {2, 9, 33},
                                               {1, 2100, 33},
                                               {2, 1100, 5},
                                               {1, 2, 70001},
                                               {1, 70001, 2},
                                               {7400, 3, 3},
                                               {32769, 1, 1},
                                               {70, 32, 32},
                                               {66000, 1, 2}}) {
    SCOPED_TRACE(testing::PrintToString(shape));
    const int64_t count = countElements(shape);
    const Floats grad = makeWholeNumbers(count, 1);
    Model model(rule, {}, {shape});
    model.grads[0].assign(grad);
    model.optimizer.step();
    // Totals must start afresh.
    model.optimizer.step();

    const auto locate = [&](int64_t i) {
      const int64_t matrix = i / shape[2] / shape[1];
      return std::array{i / shape[2], (matrix * shape[2]) + (i % shape[2]),
                        matrix};
    };
    Floats rows(shape[0] * shape[1]);
    Floats columns(shape[0] * shape[2]);
    Floats matrices(shape[0]);
    for (int64_t i = 0; i < count; ++i) {
      const auto [row, column, matrix] = locate(i);
      rows[row] += grad[i];
      columns[column] += grad[i];
      matrices[matrix] += grad[i];
    }
    Floats weight = grad;
    for (int64_t i = 0; i < count; ++i) {
      const auto [row, column, matrix] = locate(i);
      weight[i] +=
          (2 * rows[row]) + (3 * columns[column]) + (5 * matrices[matrix]);
    }
    EXPECT_EQ(readState(model.optimizer, 0, "r").getValues(), rows);
    EXPECT_EQ(readState(model.optimizer, 0, "c").getValues(), columns);
    EXPECT_EQ(readState(model.optimizer, 0, "m").getValues(), matrices);
    EXPECT_EQ(model.weights[0].getValues(), weight);
    double total = 0;
    std::memcpy(&total, readState(model.optimizer, 0, "t").memory.data(),
                sizeof total);
    EXPECT_EQ(total, std::reduce(grad.begin(), grad.end(), 0.0));
  }
}

/// Such a stack goes through its loops a batch at a time. Here a batch must end
/// with a byte of the window, two loops of one chain add to totals of the whole
/// tensor, and the rows' values must outlast their chain.
TEST(Extents, ManySmallMatricesWaitForWhatTheWholeTensorGives) {
  const Rule rule = loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      %n = optim.let 3
      %w = optim.state "w" : element, window %n
      %w1 = optim.let push(%w, %g > 0)
      %r = optim.let sum(%g over row) + 1
      %c = optim.let sum(%g over column)
      %all = optim.let sum(%c over tensor) + sum(%g * %r over tensor)
      optim.update %w = %w1, %p = %all + 3 * %r + ones(%w1)
    })");
  constexpr int64_t matrices = 7001, rows = 3, columns = 5;
  const Floats grad = makeWholeNumbers(matrices * rows * columns, 2);
  Floats sums(matrices * rows, 1);
  for (size_t i = 0; i < grad.size(); ++i)
    sums[i / columns] += grad[i];
  float all = 0;
  for (size_t i = 0; i < grad.size(); ++i)
    all += grad[i] + (grad[i] * sums[i / columns]);
  Floats weight;
  for (size_t i = 0; i < grad.size(); ++i)
    weight.push_back(all + (3 * sums[i / columns]) + (grad[i] > 0 ? 2.F : 0));

  for (const int32_t threads : {1, 3}) {
    Model model(rule, {}, {{matrices, rows, columns}});
    model.optimizer.setThreads(threads);
    model.grads[0].assign(grad);
    model.optimizer.step();
    model.optimizer.step();
    EXPECT_EQ(model.weights[0].getValues(), weight);
  }
}

/// LLVM 22 can move the masked load of a loop's tail past the store.
TEST(Extents, AReductionSeesWhatItsOwnPhaseOverwrites) {
  Model model(loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      %r = optim.state "r" : row
      optim.update %p = %g, %r = max(%p over row)
    })"),
              {}, {{67}});
  model.weights[0].assign(Floats(67, -2));
  model.optimizer.step();
  EXPECT_EQ(readState(model.optimizer, 0, "r").getValues(), Floats{-2});
}

TEST(Extents, ASumOfNegativeZerosIsZeroInAnyShape) {
  const Rule rule = loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      optim.update %p = 1 / sum(%g over row)
    })");
  for (const Shape &shape :
       std::vector<Shape>{{4, 1}, {3, 3}, {4, 2}, {4, 40}}) {
    const size_t count = countElements(shape);
    Model model(rule, {}, {shape});
    model.grads[0].assign(Floats(count, -0.0F));
    model.optimizer.step();
    EXPECT_EQ(model.weights[0].getValues(), Floats(count, INFINITY));
  }
}

TEST(Extents, MaxAndMinPassOverNan) {
  const Rule rule = loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      optim.update %p = 100 * max(%g over row) + 10 * min(%g over column)
                        + max(%g over group)
    })");
  for (const Shape &shape :
       std::vector<Shape>{{3, 3}, {4, 19}, {4, 70}, {1100, 70}}) {
    // A NaN is first in two rows and two columns, and last in one of each.
    Floats grad(countElements(shape), -2);
    grad[1] = grad[shape[1]] = grad.back() = NAN;
    Model model(rule, {}, {shape});
    model.grads[0].assign(grad);
    model.optimizer.step();
    EXPECT_EQ(model.weights[0].getValues(), Floats(grad.size(), -222));
  }

  // Alone in its row and column, it leaves their identities.
  Model model(loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      optim.update %p = max(%g over row) - 2 * min(%g over column)
    })"),
              {}, {{3, 1, 1}});
  model.grads[0].assign({1, NAN, 3});
  model.optimizer.step();
  EXPECT_EQ(model.weights[0].getValues(), (Floats{-1, -INFINITY, -3}));
}

constexpr const char *window = R"(
  optim.rule @window(%p: param, %g: grad, %t: step) {
    %lr = optim.hyper "lr" = 1 in [0, inf)
    %length = optim.option "length" = 11
    %on = optim.option "on" = true
    %w = optim.state "w" : element, window %length if %on
    %w1 = optim.let select(%t > 1, push(%w, %g > 0), %w)
    optim.update %w = %w1, %p = 100 * flips(%w1) + ones(%w1)
  })";

TEST(Windows, AreStoredAsPlanesOfBytesAndBitsWithTheNewestLowest) {
  constexpr int64_t count = 77;
  Model model(loadSpec(window), {}, {{count}});
  model.optimizer.step();
  std::vector<uint32_t> windows(count);
  for (int step = 0; step < 14; ++step) {
    model.train(1);
    const Floats grad = model.grads[0].getValues();
    for (int64_t i = 0; i < count; ++i)
      windows[i] = ((2 * windows[i]) + (grad[i] > 0 ? 1 : 0)) % (1 << 11);
  }

  Bytes bytes;
  std::array<Bytes, 3> bits;
  bits.fill(Bytes((count + 7) / 8, 0));
  Floats weight;
  for (int64_t i = 0; i < count; ++i) {
    bytes += static_cast<char>(windows[i]);
    for (size_t bit = 0; bit < bits.size(); ++bit)
      bits[bit][i / 8] = static_cast<char>(
          bits[bit][i / 8] | (((windows[i] >> (8 + bit)) & 1) << (i % 8)));
    const int flips =
        std::popcount((windows[i] ^ (windows[i] / 2)) % (1 << 10));
    weight.push_back(
        static_cast<float>((100 * flips) + std::popcount(windows[i])));
  }
  EXPECT_EQ(model.weights[0].getValues(), weight);
  EXPECT_TRUE(sameBits(readAllState(model.optimizer, 0).substr(sizeof(int64_t)),
                       bytes + bits[0] + bits[1] + bits[2]));
}

TEST(Windows, OfMoreThan32BitsTakeARowsTruth) {
  Model model(loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      %n = optim.let 40
      %w = optim.state "w" : element, window %n
      %w1 = optim.let push(%w, sum(%g over row) > 0)
      optim.update %w = %w1, %p = ones(%w1)
    })"),
              {}, {{2, 2}});
  model.grads[0].assign({-1, 2, 1, -2});
  for (int step = 0; step < 41; ++step)
    model.optimizer.step();
  EXPECT_EQ(model.weights[0].getValues(), (Floats{40, 40, 0, 0}));
}

TEST(Windows, ThatAreTurnedOffStayEmpty) {
  Model model(loadSpec(window), {}, {{9}});
  model.optimizer.setOption(0, "on", 0);
  model.train(3);
  EXPECT_EQ(model.optimizer.stateLayout(0).size(), 1);
  EXPECT_EQ(model.weights[0].getValues(), Floats(9, 0));
}

TEST(Windows, OfAnImpossibleLengthAreRefused) {
  Model model(loadSpec(window), {}, {{9}});
  model.optimizer.setOption(0, "length", 65);
  EXPECT_TRUE(fails([&] { model.optimizer.step(); }, "from 1 to 64, found 65",
                    FUSESTEP_BAD_SPEC));
}

TEST(Options, MayBeAnyWholeNumber) {
  Model model(loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      %n = optim.option "n" = -3
      %on = optim.option "on" = true
      optim.update %p = %n * %on
    })"),
              {}, {{1}});
  model.optimizer.step();
  EXPECT_EQ(model.weights[0].getValues(), Floats{-3});
  for (const int64_t value : {int64_t{1}, int64_t{1} << 40, INT64_MIN}) {
    model.optimizer.setOption(0, "n", value);
    model.optimizer.step();
    EXPECT_EQ(model.weights[0].getValues(), Floats{static_cast<float>(value)});
  }
  const auto set = [&](const char *name, int64_t value) {
    return [&, name, value] { model.optimizer.setOption(0, name, value); };
  };
  EXPECT_TRUE(fails(set("on", 2), "on must be false or true, found 2"));
  EXPECT_TRUE(fails(set("stochastic", -1), "must be false or true, found -1"));
  EXPECT_TRUE(fails(set("master_weights", 3), "must be 0, 1 or 2, found 3"));
}

TEST(RandomBits, DependOnTheSeedParameterStepAndIndexAlone) {
  const Rule rule = loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %lr = optim.hyper "lr" = 1 in [0, inf)
      optim.update %p = random(0)
    })");
  const auto draw = [&](int64_t seed, size_t param, int steps,
                        const Shape &shape) {
    Model model(rule, {}, std::vector(param + 1, shape));
    model.optimizer.setOption(0, "seed", seed);
    for (int step = 0; step < steps; ++step)
      model.optimizer.step();
    return model.weights[param].getValues();
  };
  const Floats first = draw(0, 0, 1, {99});
  EXPECT_EQ(draw(0, 0, 1, {9, 11}), first);
  for (const Floats &other :
       {draw(1, 0, 1, {99}), draw(int64_t{1} << 40, 0, 1, {99}),
        draw(0, 1, 1, {99}), draw(0, 0, 2, {99})})
    EXPECT_EQ(std::ranges::find_first_of(other, first), other.end());

  // A call that is not the tensor's first must not begin the sequence again.
  const Floats many = draw(0, 0, 1, {300'000});
  EXPECT_EQ(Floats(many.begin(), many.begin() + 99), first);
  EXPECT_TRUE(std::ranges::search(std::span(many).subspan(1), first).empty());
}

} // namespace
} // namespace fusestep::test
