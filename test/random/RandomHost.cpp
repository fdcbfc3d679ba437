#include "test/random/RandomHost.h"

#include "compiler/Check/Storage.h"
#include "test/cuda/standin/Api.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace fusestep::test {
namespace {

using checker::Axes;
using interpreter::Array;
using interpreter::Format;

constexpr uint8_t filler = 0x55;

/// As a convolution's weight is.
Axes drawStack(Dice &dice, int64_t room) {
  const int64_t side = dice.pick({1, 3});
  const int64_t outer = 1 + dice.below(8);
  return {outer, 1 + dice.below(room / (outer * side * side)), side, side};
}

/// Lengths lie round those of vectors, blocks, tiles and chunks.
Axes drawShape(Dice &dice, int64_t room) {
  Axes axes(dice.pick({0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4}));
  for (int64_t &length : axes) {
    do
      length = dice.pick({1, 2, 3, 3, 5, 8, 16, 32, 64, 128, 256, 1024, 8192}) +
               dice.pick({-1, 0, 0, 1, 7});
    while (length > room || (length == 0 && !dice.oneIn(8)));
    room /= std::max<int64_t>(length, 1);
  }
  if (dice.oneIn(2))
    std::ranges::reverse(axes);
  return axes;
}

bool mentions(const std::string &spec,
              std::initializer_list<const char *> words) {
  return std::ranges::any_of(
      words, [&](const char *word) { return spec.find(word) != spec.npos; });
}

} // namespace

RandomHost::RandomHost(Dice &dice, bool onGpu, const std::string &spec)
    : dice(dice), onGpu(onGpu) {
  // What these make of infinity or NaN is not specified. oneDNN's product of a
  // single row can be NaN where it should be infinite.
  spoils &=
      !mentions(spec, {"int(", "ldexp(", "bits(", "copysign(", "matmul("});
  // The interpreter can afford only small products.
  const bool small = mentions(spec, {"matmul("});
  const int64_t room = small ? 150 : 600;
  shapes.push_back({2 + dice.below(9), 2 + dice.below(40)});
  for (int count = 0; count < 3; ++count) {
    const bool large = !small && dice.oneIn(24);
    shapes.push_back(dice.oneIn(6) ? drawStack(dice, large ? 70000 : room)
                                   : drawShape(dice, large ? 20000 : room));
  }
  // Tensors of one shape are batched, on a GPU only if their lengths are even.
  if (small && dice.oneIn(2))
    shapes[1] = shapes[3] = {2 + (2 * dice.below(4)), 2 + (2 * dice.below(8))};
  if (onGpu)
    standin_adopt(&lossScale, sizeof lossScale, 0);
}

RandomHost::~RandomHost() {
  if (onGpu)
    standin_disown_all();
}

std::string RandomHost::addTransforms(std::string spec) const {
  std::string lines = "  %true = optim.let %given";
  lines += unscales ? " / " + std::to_string(lossScale) : "";
  lines += "\n  %g = optim.let %true";
  // As in torch, a norm that is NaN spreads to every element.
  if (clips)
    lines += " * min(2 / (1e-6 + sqrt(sum(%true * %true over global))), 1)";
  const size_t gradient = spec.find("%g: grad");
  spec.insert(spec.find('\n', gradient), '\n' + lines);
  return spec.replace(gradient, 2, "%given");
}

std::string RandomHost::describe() const {
  return std::to_string(threads) + " thread(s)" + (clips ? ", clipped" : "") +
         (unscales ? ", unscaled" : "") + (strided ? ", strided" : "") +
         (stochastic ? ", stochastic" : "") + (copies ? ", copied" : "") +
         std::array{"", ", f32 master", ", split master"}.at(master) +
         (spoils ? ", gradients not finite" : "");
}

bool RandomHost::spoil(Array &gradient, int step) {
  // The first steps keep their power, whatever a NaN then spreads to.
  if (!spoils || step < 3 || gradient.values.empty() || dice.oneIn(2))
    return false;
  for (int64_t count = dice.below(3); count >= 0; --count)
    gradient.values[dice.below(gradient.values.size())] =
        dice.pick<double>({HUGE_VAL, -HUGE_VAL, NAN});
  return true;
}

Format RandomHost::getMasterFormat(const Format &plain) const {
  if (plain.bits == 32 || master == FUSESTEP_NO_MASTER)
    return plain;
  Format format;
  if (master == FUSESTEP_MASTER_SPLIT && plain.real) {
    format.bits = plain.bits + 8;
    format.real = {plain.real->exponentBits, plain.real->fractionBits + 8};
  }
  return format;
}

Array RandomHost::readMaster(Optimizer &optimizer, size_t param,
                             Array weight) const {
  const Format plain = checker::getPlainFormat(mirrors[param].type);
  if (plain.bits == 32 || master == FUSESTEP_NO_MASTER)
    return weight;
  const auto read = [&](const char *name, const Format &format) {
    return checker::readState(optimizer.stateLayout(param), {name, 0, 0},
                              weight.shape, format);
  };
  if (master == FUSESTEP_MASTER_F32) {
    Array whole = read("master_weight", Format());
    if (checker::encode(plain, whole) != checker::encode(plain, weight))
      throw std::runtime_error("a weight is not its master, rounded");
    return whole;
  }
  // A signed byte adds 256ths of a spacing to the magnitude.
  const Array rests = read("master_correction", checker::getIntegerFormat(8));
  const double *next = rests.values.data();
  for (double &value : weight.values)
    if (const double rest = std::fmod(*next++ + 128, 256) - 128;
        std::isfinite(value))
      value += std::copysign(1, value) * rest / 256 *
               plain.real.value().getSpacing(rest < 0 ? 0.9999 * value : value);
  return weight;
}

std::vector<uint8_t> RandomHost::makeCopy(size_t param) const {
  const Mirror &weight = mirrors[param];
  return checker::encode(checker::getPlainFormat(copyType),
                         checker::decode(checker::getPlainFormat(weight.type),
                                         false,
                                         interpreter::Shape::of(shapes[param]),
                                         weight.bytes->data()));
}

Tensor RandomHost::view(void *data, fusestep_dtype type, const Axes &axes,
                        const Axes &strides) const {
  const Tensor tensor(data, type, axes, strides);
  return onGpu ? tensor.onGpu(0) : tensor;
}

Tensor RandomHost::expose(std::vector<uint8_t> &bytes, fusestep_dtype type,
                          const Axes &axes) {
  std::vector<size_t> order(axes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (strided && !axes.empty() && dice.oneIn(2))
    std::swap(order[0], order[dice.below(order.size())]);
  Axes strides(axes.size());
  int64_t span = strided && dice.oneIn(4) ? 2 : 1;
  for (const size_t axis : order) {
    strides[axis] = span;
    span = span * std::max<int64_t>(axes[axis], 1) +
           (strided ? dice.pick({0, 0, 0, 3}) : 0);
  }

  const size_t width = type == FUSESTEP_F32 ? 4 : 2;
  constexpr size_t line = 64;
  Mirror &mirror = mirrors.emplace_back(Mirror{
      &bytes, type, std::vector<uint8_t>(span * width + 4 * line, filler), {}});
  const size_t origin =
      line + -reinterpret_cast<uintptr_t>(mirror.memory.data()) % line +
      (dice.oneIn(2) ? 0 : width * dice.below(line / width));
  for (size_t element = 0; element < bytes.size() / width; ++element) {
    size_t place = origin;
    for (size_t axis = axes.size(), rest = element; axis-- > 0;
         rest /= axes[axis])
      place += rest % axes[axis] * strides[axis] * width;
    for (size_t byte = 0; byte < width; ++byte) {
      mirror.memory[place + byte] = bytes[mirror.places.size()];
      mirror.places.push_back(place + byte);
    }
  }
  if (onGpu)
    standin_adopt(&mirror.memory[origin], span * width, 0);
  return view(&mirror.memory[origin], type, axes, strides);
}

void RandomHost::step(Optimizer &optimizer) {
  optimizer.setThreads(threads);
  for (size_t group = 0; group < 2; ++group) {
    optimizer.setHyper(group, "max_grad_norm", clips ? 2 : NAN);
    optimizer.setOption(group, "stochastic", stochastic ? 1 : 0);
    optimizer.setOption(group, "master_weights", master);
  }
  // They start right, since a weight with no gradient is not copied.
  std::vector<std::vector<uint8_t>> copied(copies ? shapes.size() : 0);
  for (size_t param = 0; param < copied.size(); ++param) {
    copied[param] = makeCopy(param);
    optimizer.bind(param, "copy",
                   expose(copied[param], copyType, shapes[param]));
  }
  const Tensor scale = view(&lossScale, FUSESTEP_F32, {});
  if (unscales)
    optimizer.setLossScale(&scale, nullptr);
  optimizer.step();
  if (onGpu && standin_synchronize() != 0)
    throw std::runtime_error("a kernel faulted");

  for (const Mirror &mirror : mirrors) {
    std::vector<uint8_t> rest = mirror.memory;
    uint8_t *next = mirror.bytes->data();
    for (const size_t place : mirror.places)
      *next++ = std::exchange(rest[place], filler);
    if (rest != std::vector(rest.size(), filler))
      throw std::runtime_error("the step wrote outside a tensor");
  }
  const Format format = checker::getPlainFormat(copyType);
  for (size_t param = 0; param < copied.size(); ++param)
    // Encoding again leaves one kind of NaN and of zero.
    if (checker::encode(
            format, checker::decode(format, false,
                                    interpreter::Shape::of(shapes[param]),
                                    copied[param].data())) != makeCopy(param))
      throw std::runtime_error("a copy is not its weight, rounded");
  // The weights come first, and the next step has new gradients and copies.
  mirrors.resize(shapes.size());
}

} // namespace fusestep::test
