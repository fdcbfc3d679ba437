// The geometry of a tensor that is spread over ranks.

#ifndef FUSESTEP_RUNTIME_CORE_SHARD_H
#define FUSESTEP_RUNTIME_CORE_SHARD_H

#include "fusestep/shards.h"
#include "runtime/core/Tensor.h"

#include <vector>

namespace fusestep::runtime {

/// Some of a shard's cuts, with a bit for each.
using Cuts = uint32_t;

/// A range along each axis.
struct Box {
  Shape offsets, shape;
};

/// A holder is a rank with a part of the tensor, numbered as in `peers`.
class Shard {
public:
  explicit Shard(const fusestep_shard &descriptor);

  [[nodiscard]] Cuts getAll() const { return (Cuts{1} << cuts.size()) - 1; }
  template <typename Test> [[nodiscard]] Cuts select(const Test &test) const {
    Cuts chosen = 0;
    for (size_t i = 0; i < cuts.size(); ++i)
      chosen |= Cuts{test(cuts[i])} << i;
    return chosen;
  }

  /// The holder's part of a tensor that these cuts divide.
  [[nodiscard]] Box getBox(const Shape &shape, Cuts applied,
                           size_t holder) const;
  /// The holders that differ from this rank only at these cuts, itself too.
  [[nodiscard]] std::vector<size_t> getNeighbours(Cuts varied) const;
  /// Whether two holders are at the same place in these cuts.
  [[nodiscard]] bool agree(size_t holder, size_t other, Cuts compared) const;

  /// The elements before a part, in an order that takes part after part. It is
  /// row-major if only the first axis is cut.
  [[nodiscard]] int64_t countBefore(const Box &box) const;

  /// Whether, however many ranks there are, each holds whole slices along the
  /// first axis. A vector has no slices.
  [[nodiscard]] bool keepsSlices() const;

  Shape whole;
  std::vector<fusestep_cut> cuts;
  std::vector<int32_t> peers;
  /// This rank.
  size_t self = 0;

private:
  [[nodiscard]] int64_t getMember(size_t holder, size_t cut) const;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_SHARD_H
