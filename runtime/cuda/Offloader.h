// Steps on the host, for local jobs that have some of their tensors on one GPU.

#ifndef FUSESTEP_RUNTIME_CUDA_OFFLOADER_H
#define FUSESTEP_RUNTIME_CUDA_OFFLOADER_H

#include "runtime/cpu/Backend.h"
#include "runtime/cuda/Shuttle.h"

#include <deque>

namespace fusestep::runtime::cuda {

/// They pass through the shuttle a tile at a time, whatever their size.
class Offloader {
public:
  /// Does all that can be refused.
  void prepare(Shuttle &carrier);
  /// The jobs must be flat.
  void run(std::span<const Job> jobs, Stream stream, cpu::Backend &host);

private:
  /// Pieces of jobs, as jobs of their own on host memory.
  struct Tile {
    void add(const Job &job, int64_t first, int64_t count, std::byte *buffer);

    Work work;
    std::deque<Tensor> tensors;
    std::deque<std::vector<const Tensor *>> lists;
    Cargo cargo;
  };

  /// Fills a tile with what comes next, and starts its downloads.
  void fetch(size_t turn);

  Shuttle *shuttle = nullptr;
  std::array<Tile, 2> tiles;

  /// What has not been put in a tile: these jobs, less the first's `taken`
  /// elements.
  std::span<const Job> pending;
  int64_t taken = 0;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_OFFLOADER_H
