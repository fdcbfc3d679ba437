// Cuts a phase's items into the chunks that threads claim.

#ifndef FUSESTEP_RUNTIME_CPU_CHUNKS_H
#define FUSESTEP_RUNTIME_CPU_CHUNKS_H

#include "runtime/core/Job.h"

namespace fusestep::runtime::cpu {

/// A stack of many small matrices, such as a convolution's weight, is cut at
/// the same matrices in every phase, so that a batch can go through a whole
/// chain while it is in the cache. Returns the matrices in a batch, or else
/// zero.
int64_t countBatch(const Job &job);

/// The cuts depend on the plan and the shape alone, and so then does the order
/// of every sum. A phase with totals for rows or columns is cut between rows,
/// and if it can be, between matrices. A ragged shard is cut between slices.
class Chunks {
public:
  Chunks(const Job &job, const Plan::Phase &phase);

  /// The first item of a chunk, and one past its last.
  [[nodiscard]] std::pair<int64_t, int64_t> operator[](int64_t chunk) const {
    const int64_t base = chunk / perSpan * span;
    const int64_t begin = chunk % perSpan * length;
    return {base + begin, base + std::min(begin + length, span)};
  }

  /// How many values of a total each chunk needs for itself. If none, chunks
  /// have no unit of it in common.
  [[nodiscard]] int64_t countPartials(const Plan::Buffer &total) const;

  Grid grid;
  int64_t count = 1;
  /// Cutting starts afresh after a span, which is a matrix or all the items.
  int64_t perSpan = 1;

private:
  int64_t span;
  int64_t length;
  bool splitsMatrices = false;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_CHUNKS_H
