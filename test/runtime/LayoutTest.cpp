// Strided and overlapping tensors, which must step as contiguous ones do.

#include "Support.h"

namespace fusestep::test {
namespace {

/// A strided tensor amid filler.
class View {
public:
  View(const Buffer &source, Shape strides)
      : source(source), strides(std::move(strides)) {
    int64_t length = 2;
    for (size_t axis = 0; axis < source.shape.size(); ++axis) {
      const int64_t reach = this->strides[axis] * (source.shape[axis] - 1);
      origin -= std::min<int64_t>(reach, 0);
      length += std::abs(reach);
    }
    memory.assign((length + 1) * getSize(source.dtype), '\x55');
    memory = holding(source);
  }

  /// What the memory would be, filler and all, with these elements.
  [[nodiscard]] Bytes holding(const Buffer &elements) const {
    const int64_t size = getSize(source.dtype);
    Bytes bytes(memory.size(), '\x55');
    for (int64_t index = 0; index < countElements(source.shape); ++index) {
      int64_t offset = origin;
      int64_t rest = index;
      for (size_t axis = strides.size(); axis-- > 0; rest /= source.shape[axis])
        offset += rest % source.shape[axis] * strides[axis];
      std::memcpy(&bytes[offset * size], &elements.memory[index * size], size);
    }
    return bytes;
  }

  Tensor get() {
    return {&memory[origin * getSize(source.dtype)], source.dtype, source.shape,
            strides};
  }

  Bytes memory;

private:
  Buffer source;
  Shape strides;
  /// Odd, so that even a contiguous view is aligned only to its element.
  int64_t origin = 1;
};

/// Several of the runtime's tiles, none of which ends with a row.
Shape getStridedShape() { return {3, 1, 41, 73}; }

std::vector<Shape> getStrides() {
  return {{2993, 777, 73, 1},  // row-major, whatever an axis of length 1 says
          {1, 1, 3, 123},      // transposed
          {1, 1, 219, 3},      // channels last
          {8000, 0, 150, 2},   // sliced
          {-2993, 1, -73, -1}, // reversed
          {41, 1, -1, 130}};
}

using Strides = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, Strides, testing::ValuesIn(getSampleVariants()));

TEST_P(Strides, OfAnyOneBufferOrOfAllChangeNoBit) {
  const auto read = [](Model &model, const Buffer &copy,
                       const std::string &name) {
    if (name == "param" || name == "grad")
      return name == "param" ? model.weights[0] : model.grads[0];
    return name == "copy" ? copy : readState(model.optimizer, 0, name);
  };
  const auto run = [](Model &model) {
    model.optimizer.step();
    model.optimizer.step();
  };
  Model plain(GetParam(), {getStridedShape()});
  Buffer plainCopy(FUSESTEP_BF16, getStridedShape());
  plain.optimizer.bind(0, "copy", plainCopy.view());
  run(plain);
  std::vector<std::string> names = {"param", "grad", "copy"};
  for (const auto &[name, tensor, paged, perElement] :
       plain.optimizer.stateLayout(0))
    if (getShape(tensor) == getStridedShape())
      names.emplace_back(name);

  for (const Shape &strides : getStrides())
    for (size_t chosen = 0; chosen <= names.size(); ++chosen) {
      SCOPED_TRACE(testing::PrintToString(std::pair(strides, chosen)));
      Model model(GetParam(), {getStridedShape()});
      const Buffer copy(FUSESTEP_BF16, getStridedShape());
      std::deque<View> views;
      for (size_t i = 0; i < names.size(); ++i) {
        const bool strided = i == chosen || chosen == names.size();
        views.emplace_back(read(model, copy, names[i]),
                           strided ? strides : getStrides()[0]);
        model.optimizer.bind(0, names[i].c_str(), views[i].get());
      }
      run(model);
      for (size_t i = 0; i < names.size(); ++i)
        EXPECT_TRUE(sameBits(views[i].memory, views[i].holding(read(
                                                  plain, plainCopy, names[i]))))
            << names[i];
    }
}

TEST_P(Strides, OfZeroExpandAGradient) {
  Model expanded(GetParam(), {{5, 300}});
  Model plain(GetParam(), {{5, 300}});
  const Floats row = makeNoise(300, 9);
  Floats rows;
  for (int i = 0; i < 5; ++i)
    rows.insert(rows.end(), row.begin(), row.end());
  plain.grads[0].assign(rows);
  Buffer grad = Buffer::holding(row, GetParam().dtype);
  expanded.optimizer.bind(0, "grad",
                          {grad.memory.data(), grad.dtype, {5, 300}, {0, 1}});
  expanded.optimizer.step();
  plain.optimizer.step();
  EXPECT_TRUE(sameBits(expanded.getBytes(), plain.getBytes()));
}

TEST(StridedScales, ChangeNoBit) {
  Model model({.format = "dynamic8"}, {{9000}});
  Model plain({.format = "dynamic8"}, {{9000}});
  View scales(readState(model.optimizer, 0, "exp_avg_absmax"), {-3});
  model.optimizer.bind(0, "exp_avg_absmax", scales.get());
  model.train(2);
  plain.train(2);
  EXPECT_TRUE(
      sameBits(model.weights[0].getBytes(), plain.weights[0].getBytes()));
  EXPECT_TRUE(sameBits(
      scales.memory,
      scales.holding(readState(plain.optimizer, 0, "exp_avg_absmax"))));
}

TEST(OverlappingWeights, TakeTurnsInTheOrderOfTheParameters) {
  // Halving and then adding gives another result in any other order.
  const Rule rule = loadSpec(
      "optim.rule @r(%p: param, %g: grad) { optim.update %p = %p / 2 + %g }");
  struct Window {
    int64_t first, count, stride;
  };
  // NOLINTBEGIN(*-designated-initializers): a table reads better in columns.
  constexpr auto windows = std::to_array<Window>({{0, 300'000, 1},
                                                  {500'000, 9, 1},
                                                  {299'999, 200'000, -1},
                                                  {7, 3, 1},
                                                  {1, 250'000, 2},
                                                  {0, 300'000, 1},
                                                  {500'008, 2, 1}});
  // NOLINTEND(*-designated-initializers)
  Floats weights(500'010);
  Floats expected = weights;
  Floats grads;
  grads.reserve(windows.size());
  Optimizer optimizer(rule);
  optimizer.addGroup();
  optimizer.setThreads(7);
  for (const auto &[first, count, stride] : windows) {
    float &grad = grads.emplace_back(static_cast<float>(grads.size() + 1));
    const size_t param = optimizer.addParam(
        0, {&weights[first], FUSESTEP_F32, {count}, {stride}});
    optimizer.bind(param, "grad", {&grad, FUSESTEP_F32, {count}, {0}});
    for (int64_t i = 0, at = first; i < count; ++i, at += stride)
      expected[at] = (expected[at] / 2) + grad;
  }
  optimizer.step();
  EXPECT_TRUE(weights == expected);
}

} // namespace
} // namespace fusestep::test
