// Sorts jobs into those that one launch can cover, and sizes their loops.

#ifndef FUSESTEP_RUNTIME_CUDA_BATCHES_H
#define FUSESTEP_RUNTIME_CUDA_BATCHES_H

#include "fusestep/cuda_table.h"
#include "runtime/core/Job.h"

namespace fusestep::runtime::cuda {

/// The loops that need their strided kernel.
enum class Strides : uint8_t { None, WithTotals, All };

struct Batch {
  /// Its segments are those of all.
  [[nodiscard]] const Job &getLeader() const { return *members.front(); }
  [[nodiscard]] bool isStrided(const Plan::Phase &loop) const {
    return strides >=
           (loop.totals.empty() ? Strides::All : Strides::WithTotals);
  }

  const Plan *plan;
  Strides strides;
  std::vector<const Job *> members;
  /// For the buffers that last for one segment, and the parts of totals.
  /// Batches go through a segment in turn, so all can use the same room.
  size_t roomBytes;
};

/// The size, padded for alignment, of a buffer that is in the back end's own
/// memory; zero for any other.
size_t countOwnBytes(const Job &job, const Plan::Buffer &buffer);

/// The size of the parts of a job's totals, in the phase that has most.
size_t countPartBytes(const Job &job);

/// Whether one call can serve a member of a batch and the next, since their
/// factors are the same and their matrices make one stack. Neither is a shard.
bool canStack(const Job &job, const Job &next, const Plan::Call &call);

/// In the order in which they must run.
std::vector<Batch> formBatches(std::span<const Job> jobs);

/// The kernels of a loop; see cuda_table.h.
enum class Pass : uint8_t { Tiles, Chunks, Fold };

/// Zero if the phase has no such kernel, or the job no need of it.
int64_t countBlocks(const Job &job, const Plan::Phase &loop, Pass pass);

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_BATCHES_H
