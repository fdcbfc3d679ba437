#include "runtime/core/Shard.h"

#include "runtime/core/Error.h"

namespace fusestep::runtime {

Shard::Shard(const fusestep_shard &descriptor)
    : whole(Tensor({nullptr, FUSESTEP_F32, descriptor.rank, descriptor.shape,
                    nullptr, fusestep_device{}})
                .shape) {
  constexpr int32_t maxCuts = 16;
  if (descriptor.cut_count < 0 || descriptor.cut_count > maxCuts)
    refuse("expected 0 to ", maxCuts, " cuts, found ", descriptor.cut_count);
  cuts.assign(descriptor.cuts, descriptor.cuts + descriptor.cut_count);
  size_t holders = 1;
  for (const auto &[axis, team, members, member] : cuts) {
    if (axis < 0 || axis >= descriptor.rank || member < 0 || member >= members)
      refuse("a tensor of shape ", formatShape(whole), " has no part ", member,
             " of ", members, " along axis ", axis);
    holders *= members;
    self = (self * members) + member;
  }
  peers.assign(descriptor.peers, descriptor.peers + holders);
}

int64_t Shard::getMember(size_t holder, size_t cut) const {
  for (size_t i = cut + 1; i < cuts.size(); ++i)
    holder /= cuts[i].members;
  return static_cast<int64_t>(holder % cuts[cut].members);
}

Box Shard::getBox(const Shape &shape, Cuts applied, size_t holder) const {
  Box box = {Shape(shape.size(), 0), shape};
  for (size_t i = 0; i < cuts.size(); ++i) {
    if ((applied >> i & 1) == 0)
      continue;
    int64_t &length = box.shape[cuts[i].axis];
    const int64_t share = (length + cuts[i].members - 1) / cuts[i].members;
    const int64_t skipped = std::min(length, share * getMember(holder, i));
    box.offsets[cuts[i].axis] += skipped;
    length = std::min(share, length - skipped);
  }
  return box;
}

bool Shard::agree(size_t holder, size_t other, Cuts compared) const {
  for (size_t i = 0; i < cuts.size(); ++i)
    if ((compared >> i & 1) != 0 && getMember(holder, i) != getMember(other, i))
      return false;
  return true;
}

std::vector<size_t> Shard::getNeighbours(Cuts varied) const {
  std::vector<size_t> found;
  for (size_t holder = 0; holder < peers.size(); ++holder)
    if (agree(holder, self, ~varied))
      found.push_back(holder);
  return found;
}

int64_t Shard::countBefore(const Box &box) const {
  int64_t before = 0;
  int64_t outer = 1;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    before = (before * whole[axis]) + (outer * box.offsets[axis]);
    outer *= box.shape[axis];
  }
  return before;
}

bool Shard::keepsSlices() const {
  return whole.size() >= 2 &&
         select([](const fusestep_cut &cut) { return cut.axis > 0; }) == 0;
}

} // namespace fusestep::runtime
