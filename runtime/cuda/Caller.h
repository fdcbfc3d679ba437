// Makes a step's library calls, between its launches.

#ifndef FUSESTEP_RUNTIME_CUDA_CALLER_H
#define FUSESTEP_RUNTIME_CUDA_CALLER_H

#include "runtime/cuda/Agenda.h"
#include "runtime/cuda/Algebra.h"

namespace fusestep::runtime::cuda {

/// Every call but the destructor needs a Gpu::Scope.
class Caller {
public:
  explicit Caller(Gpu &gpu) : gpu(gpu) {}

  /// Does all that can be refused, and returns the bytes of workspace needed.
  size_t prepare(const Agenda &agenda, const float *flag, bool capturing);
  /// `written` is the host's copy of the table.
  void begin(Stream next, const void *written, std::byte *workspace);
  /// Makes the calls that come before this launch, or after the last, until
  /// `limit` have been made.
  void runBefore(size_t launch, size_t limit);

private:
  using Errand = Agenda::Errand;

  [[nodiscard]] std::span<std::byte *const>
  getBases(const Errand::Member &member) const;
  void download(const Errand &errand);
  void run(const Errand &errand);

  Gpu &gpu;
  /// Null until a plan has calls.
  std::unique_ptr<Algebra> algebra;
  /// Pinned: the overflow flag, and then each member's scalars, as last
  /// downloaded.
  Memory mirror;
  size_t mirrorLength = 0;

  // Of the step that is prepared.
  std::span<const Errand> errands;
  size_t done = 0;
  const float *overflow = nullptr;
  const std::byte *table = nullptr;
  Stream stream = nullptr;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_CALLER_H
