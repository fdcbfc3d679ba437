// The totals that shards must combine, laid out for the fewest collectives.

#ifndef FUSESTEP_RUNTIME_CORE_PACKS_H
#define FUSESTEP_RUNTIME_CORE_PACKS_H

#include "runtime/core/Job.h"

#include <deque>

namespace fusestep::runtime {

/// Turns the result of one of the host's collectives into an error.
void verifyCollective(int32_t result);

/// Totals go in one pack if they are due at the same time, among the same
/// teams, and are combined alike. The order of an all-reduce's sums depends on
/// a value's place, so replicas of a tensor must find its totals at the same
/// one.
class Packs {
public:
  void clear() { packs.clear(); }

  /// Makes a place for a total that `job` has ready after `segment`.
  const Tensor *add(const Job &job, size_t buffer, size_t segment);

  [[nodiscard]] size_t countBytes() const;
  /// Points the totals into `memory`.
  void place(std::byte *memory, fusestep_device device);

  void combine(size_t segment, const fusestep_collectives &host) const;

private:
  struct Pack {
    size_t segment;
    boost::container::small_vector<int32_t, 2> teams;
    fusestep_dtype dtype;
    Plan::Combine combine;
    /// Only its owners have the totals of a lent matrix, so those go apart.
    bool lent;
    size_t bytes = 0;
    /// Each with its offset.
    // NOLINTNEXTLINE(*-redundant-member-init)
    std::deque<std::pair<Tensor, size_t>> totals{};
    /// The totals of loops that an empty shard skips.
    std::vector<const Tensor *> gaps{}; // NOLINT(*-redundant-member-init)
    Tensor all{};                       // NOLINT(*-redundant-member-init)
  };

  std::deque<Pack> packs;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_PACKS_H
