#include "test/random/RandomHost.h"

#include "test/cuda/standin/Api.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fusestep::test {
namespace {

using checker::Axes;

constexpr uint8_t filler = 0x55;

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

} // namespace

RandomHost::RandomHost(Dice &dice, bool onGpu, bool small)
    : dice(dice), onGpu(onGpu) {
  const int64_t room = small ? 150 : 600;
  shapes.push_back({2 + dice.below(9), 2 + dice.below(40)});
  for (int count = 0; count < 3; ++count)
    shapes.push_back(drawShape(dice, !small && dice.oneIn(24) ? 20000 : room));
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
  if (clips)
    lines += " * min(1, 2 / (1e-6 + sqrt(sum(%true * %true over global))))";
  const size_t gradient = spec.find("%g: grad");
  spec.insert(spec.find('\n', gradient), '\n' + lines);
  return spec.replace(gradient, 2, "%given");
}

std::string RandomHost::describe() const {
  return std::to_string(threads) + " thread(s)" + (clips ? ", clipped" : "") +
         (unscales ? ", unscaled" : "") + (strided ? ", strided" : "");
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
      &bytes, std::vector<uint8_t>(span * width + 4 * line, filler), {}});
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
  for (size_t group = 0; clips && group < 2; ++group)
    optimizer.setHyper(group, "max_grad_norm", 2);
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
  // Gradients come after the weights, and the next step has new ones.
  mirrors.resize(shapes.size());
}

} // namespace fusestep::test
