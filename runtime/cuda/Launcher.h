// Queues a step's kernels on one GPU, without waiting for it.

#ifndef FUSESTEP_RUNTIME_CUDA_LAUNCHER_H
#define FUSESTEP_RUNTIME_CUDA_LAUNCHER_H

#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/Table.h"

namespace fusestep::runtime::cuda {

class Launcher {
public:
  explicit Launcher(Gpu &gpu) : gpu(gpu) {}
  Launcher(const Launcher &) = delete;
  Launcher &operator=(const Launcher &) = delete;
  ~Launcher();

  /// Does all that can be refused. The jobs must last until `run`.
  void prepare(std::span<const Job> jobs, Stream stream);
  void run(Stream stream);

private:
  /// Room for one step's table. The host may be many steps ahead of the GPU, so
  /// it is used again only once `done` has happened.
  struct Slot {
    size_t bytes;
    Memory pinned;
    Memory device;
    std::shared_ptr<OpaqueEvent> done;
  };

  Slot createSlot(size_t bytes) const;
  const Slot &findSlot(size_t bytes);
  Function getKernel(const Table::Batch &batch, const Plan::Phase &phase);

  Gpu &gpu;
  Table table;
  std::vector<Slot> slots;
  std::map<std::pair<const Plan::Phase *, bool>, Function> kernels;

  /// Of the step that is prepared.
  Slot current{};
  bool capturing = false;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_LAUNCHER_H
