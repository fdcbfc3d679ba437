#include "runtime/core/Outline.h"

#include "runtime/core/Error.h"

#include <numeric>

namespace fusestep::runtime {
namespace {

using Extent = Plan::Extent;

/// The product of all lengths but so many at each end.
int64_t multiply(const Shape &shape, int front, int back) {
  return std::accumulate(shape.begin() + front, shape.end() - back, int64_t{1},
                         std::multiplies());
}

/// The axes along which a buffer's values differ.
Plan::Axes getAxes(Extent extent) {
  if (extent <= Extent::Tensor)
    return 0;
  const bool each = extent >= Extent::Block;
  return Plan::matrixAxis |
         (each || extent == Extent::Row ? Plan::rowAxis : 0) |
         (each || extent == Extent::Column ? Plan::columnAxis : 0);
}

} // namespace

Grid Grid::resolve(Plan::Space space) const {
  const auto getLength = [&](int64_t length) {
    if (length > 0)
      return length;
    return length == Plan::Space::weightRows ? rows : columns;
  };
  return {matrices, getLength(space.rows), getLength(space.columns)};
}

Outline::Outline(const Tensor &weight, const Shard *shard, int64_t flattenFrom)
    : dtype(weight.dtype), whole(shard ? shard->whole : weight.shape),
      shard(shard),
      flattened(flattenFrom > 0 && std::ssize(whole) >= flattenFrom) {
  if (!shard)
    return;
  if (const Shape part = getPart({whole, shard->getAll()});
      part != weight.shape)
    refuse("this rank's part of a weight of shape ", formatShape(whole),
           " has shape ", formatShape(weight.shape), "; expected ",
           formatShape(part));
}

Grid Outline::getGrid(const Shape &shape) const {
  if (flattened)
    return {1, shape.front(), multiply(shape, 1, 0)};
  if (shape.size() < 2)
    return {1, 1, shape.empty() ? 1 : shape.front()};
  return {multiply(shape, 0, 2), shape.end()[-2], shape.back()};
}

Cuts Outline::findCuts(Plan::Axes axes) const {
  if (!shard)
    return 0;
  return shard->select([&](const fusestep_cut &cut) {
    const int64_t later = static_cast<int64_t>(countAxes()) - 1 - cut.axis;
    return (axes & Plan::columnAxis >> std::clamp<int64_t>(later, 0, 2)) != 0;
  });
}

Cuts Outline::findDivisions(Plan::Axes axes) const {
  if (!shard)
    return 0;
  return findCuts(axes) &
         shard->select([](const fusestep_cut &cut) { return cut.members > 1; });
}

int64_t Outline::countSliceMatrices() const {
  return countAxes() <= 2 ? 0 : multiply(whole, 1, 2);
}

bool Outline::isRagged(const Plan &plan) const {
  return shard && plan.granule > 1 &&
         std::ranges::any_of(plan.phases, [&](const Plan::Phase &phase) {
           const Grid grid = getGrid().resolve(phase.space);
           return grid.countSlice(countSliceMatrices()) % plan.granule != 0;
         });
}

/// Of a buffer with a value for several elements.
Shape Outline::getUnitShape(const Plan &plan,
                            const Plan::Buffer &buffer) const {
  const Grid grid = getGrid().resolve(buffer.space);
  if (!shard)
    return {plan.getUnits(buffer, 0, grid.countItems()).second};
  return {
      countAxes() == 2 ? grid.rows : whole.front(),
      plan.getUnits(buffer, 0, grid.countSlice(countSliceMatrices())).second};
}

/// The axes that a row, a column or a matrix spans stay, with length 1.
Spread Outline::getSpread(const Plan &plan, const Plan::Buffer &buffer) const {
  const Cuts cuts = findCuts(getAxes(buffer.extent));
  if (buffer.extent <= Extent::Tensor)
    return {buffer.role == Plan::Role::Shares ? Shape{buffer.slots} : Shape()};
  if (buffer.perByte == 2) {
    // Where rows are whole bytes, the codes' shape still tells the elements'.
    Plan::Buffer unpacked = buffer;
    unpacked.perByte = 1;
    Spread spread = getSpread(plan, unpacked);
    if (!spread.whole.empty() && spread.whole.back() % 2 == 0) {
      spread.whole.back() /= 2;
      return spread;
    }
  }
  if (buffer.extent == Extent::Block || buffer.isPacked())
    return {getUnitShape(plan, buffer), cuts};
  if (buffer.extent == Extent::Element && buffer.space == Plan::Space())
    return {whole, cuts};
  if (flattened && (cuts & findCuts(Plan::columnAxis)) != 0)
    throw Error(FUSESTEP_UNSUPPORTED, "with flatten_from, the state '",
                buffer.name,
                "' needs a weight that is sharded along its first "
                "axis alone");

  const Grid grid = getGrid().resolve(buffer.space);
  const size_t axes =
      buffer.extent == Extent::Element ? 2 : std::min<size_t>(whole.size(), 2);
  Shape shape(whole.begin(),
              whole.begin() + (std::max<size_t>(countAxes(), 2) - 2));
  const Plan::Axes varied = getAxes(buffer.extent);
  if (axes > 1)
    shape.push_back((varied & Plan::rowAxis) != 0 ? grid.rows : 1);
  if (axes > 0)
    shape.push_back((varied & Plan::columnAxis) != 0 ? grid.columns : 1);
  return {shape, cuts};
}

Shape Outline::getPart(const Spread &spread) const {
  return shard ? shard->getBox(spread.whole, spread.cuts, shard->self).shape
               : spread.whole;
}

} // namespace fusestep::runtime
