// Counts and offsets beyond 32 bits, in address space rather than memory.

#include "Support.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>

namespace fusestep::test {
namespace {

constexpr int64_t twoTo31 = int64_t{1} << 31;

/// The same bytes, mapped over and over.
class Mirrored {
public:
  Mirrored(const Bytes &window, int64_t times)
      : pages(std::ssize(window) * times) {
    const int file = memfd_create("window", MFD_CLOEXEC);
    bool mapped =
        write(file, window.data(), window.size()) == std::ssize(window);
    for (int64_t i = 0; mapped && i < times; ++i)
      mapped =
          mmap(pages.base + (i * std::ssize(window)), window.size(),
               PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
               file, 0) != MAP_FAILED;
    close(file);
    if (!mapped)
      throw std::runtime_error("cannot map the window");
  }

  Reservation pages;
};

TEST(LargeCounts, EveryElementIsSteppedOnce) {
  // Each step of an element adds 1 to its place in the window. The length is no
  // power of two, so an offset that wrapped would land in another place.
  constexpr int64_t window = 3 << 19;
  constexpr int64_t count = twoTo31 + 1;
  constexpr int64_t laps = count / window;
  static_assert(laps < 2048, "f16 must count the laps exactly");
  const Mirrored weight(encode(Floats(window, 0), FUSESTEP_F16), laps + 1);
  const Mirrored grad(encode(Floats(window, -1), FUSESTEP_F16), laps + 1);

  Optimizer optimizer(loadRule("sgd"));
  optimizer.addGroup();
  optimizer.setOption(0, "buffered", 0);
  optimizer.setHyper(0, "lr", 1);
  // Two threads would race for the shared pages.
  optimizer.setThreads(1);
  optimizer.addParam(0, {weight.pages.base, FUSESTEP_F16, {count}});
  optimizer.bind(0, "grad", {grad.pages.base, FUSESTEP_F16, {count}});
  optimizer.step();

  Floats expected(window, laps);
  std::fill_n(expected.begin(), count % window, laps + 1);
  EXPECT_TRUE(sameBits(Bytes(weight.pages.base, 2 * window),
                       encode(expected, FUSESTEP_F16)));
}

TEST(LargeCounts, StridesReachFar) {
  constexpr int64_t stride = twoTo31 + 1;
  for (const int64_t direction : {1, -1}) {
    Model model({}, {{3}});
    Model plain({}, {{3}});
    Reservation pages(3 * stride * 4);
    std::array<char *, 3> elements{};
    for (int64_t i = 0; i < 3; ++i) {
      elements[i] = pages.open((1 + ((i - 1) * direction)) * stride * 4, 4,
                               PROT_READ | PROT_WRITE);
      std::memcpy(elements[i], &plain.weights[0].memory[i * 4], 4);
    }
    model.optimizer.bind(
        0, "param", {elements[0], FUSESTEP_F32, {3}, {direction * stride}});
    model.train(2);
    plain.train(2);
    Bytes bytes;
    for (const char *element : elements)
      bytes.append(element, 4);
    EXPECT_TRUE(sameBits(bytes, plain.weights[0].getBytes()));
  }
}

TEST(LargeCounts, BlocksAreCounted) {
  Model model({.format = "dynamic8"});
  float unread = 0;
  model.optimizer.addParam(0, {&unread, FUSESTEP_F32, {(twoTo31 * 512) + 1}});
  EXPECT_EQ(getShape(model.optimizer.stateLayout(0).back().tensor),
            Shape{(twoTo31 * 2) + 1});
}

TEST(LargeCounts, RowsAndBitsAreCounted) {
  Model model({.rule = "automagic4"});
  float unread = 0;
  model.optimizer.addParam(0, {&unread, FUSESTEP_F32, {(twoTo31 * 8) + 1, 3}});
  std::map<std::string, Shape> shapes;
  for (const fusestep_state &state : model.optimizer.stateLayout(0))
    shapes[state.name] = getShape(state.tensor);
  EXPECT_EQ(shapes["exp_avg_sq_row"], (Shape{(twoTo31 * 8) + 1, 1}));
  EXPECT_EQ(shapes["signs_bit0"], Shape{(twoTo31 * 3) + 1});
}

TEST(LargeCounts, EveryElementIsAddedToItsRowAndColumn) {
  // The window holds three rows, of ones, twos and threes.
  constexpr int64_t columns = 1 << 19;
  constexpr int64_t rows = (twoTo31 / columns) + 2;
  static_assert(rows % 3 == 0);
  Floats values;
  for (const float value : {1, 2, 3})
    values.insert(values.end(), columns, value);
  const Mirrored weight(encode(values, FUSESTEP_F16), rows / 3);
  const Mirrored grad(encode(values, FUSESTEP_F16), rows / 3);

  Optimizer optimizer(loadSpec(R"(
    optim.rule @r(%p: param, %g: grad) {
      %r = optim.state "r" : row
      %c = optim.state "c" : column
      optim.update %r = sum(%g over row), %c = sum(%g over column),
                   %p = size(tensor) / size(row) - 4000
    })"));
  optimizer.setThreads(1);
  optimizer.addParam(optimizer.addGroup(),
                     {weight.pages.base, FUSESTEP_F16, {rows, columns}});
  optimizer.bind(0, "grad", {grad.pages.base, FUSESTEP_F16, {rows, columns}});
  optimizer.step();

  Floats sums;
  for (int64_t row = 0; row < rows; ++row)
    sums.push_back(static_cast<float>(((row % 3) + 1) * columns));
  EXPECT_EQ(readState(optimizer, 0, "r").getValues(), sums);
  EXPECT_EQ(readState(optimizer, 0, "c").getValues(),
            Floats(columns, 2 * rows));
  EXPECT_TRUE(sameBits(Bytes(weight.pages.base, 2),
                       encode({rows - 4000}, FUSESTEP_F16)));
}

TEST(LargeCounts, StepsAreCounted) {
  Optimizer optimizer(loadSpec("optim.rule @r(%p: param, %g: grad, %t: step) { "
                               "optim.update %p = %t - 4294967296 }"));
  Floats weight = {0};
  Floats grad = {0};
  int64_t steps = (2 * twoTo31) + 6;
  optimizer.addParam(optimizer.addGroup(), Tensor(weight));
  optimizer.bind(0, "grad", Tensor(grad));
  optimizer.bind(0, "step", {&steps, FUSESTEP_I64, {}});
  optimizer.step();
  EXPECT_EQ(steps, (2 * twoTo31) + 7);
  EXPECT_EQ(weight[0], 7);
}

} // namespace
} // namespace fusestep::test
