// Calls a job's kernels, on one thread.

#ifndef FUSESTEP_RUNTIME_CPU_CALLER_H
#define FUSESTEP_RUNTIME_CPU_CALLER_H

#include "runtime/core/LinearAlgebra.h"
#include "runtime/cpu/Chunks.h"

namespace fusestep::runtime::cpu {

/// The memory that the back end gives a job, for the buffers that it provides.
struct Room {
  /// For the whole step.
  std::byte *lasting = nullptr;
  /// For one segment.
  std::byte *passing = nullptr;
  /// For one phase: each chunk's part of the totals.
  std::byte *partials = nullptr;
};

/// The size of a job's lasting or passing room.
size_t countRoom(const Job &job, bool lasting);
size_t countPartialRoom(const Job &job, const Plan::Phase &phase,
                        const Chunks &chunks);

class alignas(64) Caller {
public:
  /// Makes ready for plans with so many buffers, and for jobs that are not
  /// flat.
  void reserve(size_t buffers, bool strided);

  /// Makes room for the fleeting buffers of one of this job's batches.
  void reserveBatch(const Job &job);

  /// Runs a phase that is not a loop, and returns what its kernel does.
  int32_t runOnce(const Job &job, const Room &room, const Plan::Phase &phase);
  void runChunk(const Job &job, const Room &room, const Plan::Phase &phase,
                const Chunks &chunks, int64_t chunk);
  /// Does what comes before a library's call, and returns that unless this step
  /// skips it.
  std::optional<Routine> beginCall(const Job &job, const Room &room,
                                   const Plan::Phase &phase);
  /// Completes the phase's totals, once all of its chunks have run.
  void foldTotals(const Job &job, const Room &room, const Plan::Phase &phase,
                  const Chunks &chunks);

private:
  void locate(const Job &job, const Room &room);
  void locateBatch(const Job &job, int64_t chunk);
  void startTotals(const Job &job, const Room &room, const Plan::Phase &phase,
                   const Chunks &chunks, int64_t chunk);
  void runItems(const Job &job, const Plan::Phase &phase, int64_t first,
                int64_t count);

  /// Where each buffer begins, and what the kernel is given for it.
  std::vector<std::byte *> bases;
  std::vector<void *> addresses;
  fusestep_place place{};
  /// Contiguous stand-ins for pieces of strided tensors.
  std::vector<std::byte> tiles;
  std::vector<std::byte> fleeting;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_CALLER_H
