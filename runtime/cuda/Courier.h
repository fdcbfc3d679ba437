// Lends the host whole tensors from one GPU, for jobs that cannot be cut into
// pieces.

#ifndef FUSESTEP_RUNTIME_CUDA_COURIER_H
#define FUSESTEP_RUNTIME_CUDA_COURIER_H

#include "runtime/core/Job.h"
#include "runtime/cuda/Shuttle.h"

#include <deque>

namespace fusestep::runtime::cuda {

class Courier final : public Stager {
public:
  void clear();
  [[nodiscard]] bool empty() const { return visits.empty(); }

  /// The job, which must be dense, with stand-ins for its tensors on the GPU.
  Job admit(Job job);
  /// Does all that can be refused, once all visits are booked.
  void prepare(Shuttle &carrier, Stream callers);

  void book(const Job &job, std::span<const Plan::Phase> phases) override;
  void fetch() override;
  void send() override;

private:
  struct Visit {
    Cargo cargo;
    /// One for each of its items.
    std::vector<Tensor *> standIns;
  };

  /// Each has the GPU's address until it is first fetched.
  std::deque<Tensor> standIns;
  std::deque<std::vector<const Tensor *>> lists;
  std::vector<Visit> visits;
  size_t turn = 0;
  Shuttle *shuttle = nullptr;
  Stream stream = nullptr;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_COURIER_H
