// Steps on the host, for jobs that have some of their tensors on one GPU.

#ifndef FUSESTEP_RUNTIME_CUDA_OFFLOADER_H
#define FUSESTEP_RUNTIME_CUDA_OFFLOADER_H

#include "runtime/cpu/Backend.h"
#include "runtime/cuda/Gpu.h"

#include <array>
#include <deque>

namespace fusestep::runtime::cuda {

/// Those tensors pass through two pinned buffers, a tile at a time: while the
/// host works in one, the other is uploaded and filled again.
class Offloader {
public:
  explicit Offloader(const Gpu &gpu);
  Offloader(const Offloader &) = delete;
  Offloader &operator=(const Offloader &) = delete;
  ~Offloader();

  /// The jobs must be flat. Work queued on `stream` before is seen, and work
  /// queued afterwards sees the result.
  void run(std::span<const Job> jobs, Stream stream, cpu::Backend &host);

private:
  struct Transfer {
    std::byte *staged;
    std::byte *device;
    size_t bytes;
  };

  /// Pieces of jobs, as jobs of their own on host memory.
  struct Tile {
    Memory pinned;
    std::shared_ptr<OpaqueEvent> fetched;
    std::shared_ptr<OpaqueEvent> sent;

    std::vector<Job> pieces;
    std::deque<Tensor> tensors;
    std::deque<std::vector<const Tensor *>> lists;
    std::vector<Transfer> downloads;
    std::vector<Transfer> uploads;
    size_t usedBytes = 0;

    void add(const Job &job, int64_t first, int64_t count);
  };

  /// Fills the tile with what comes next, and starts its downloads.
  void fetch(Tile &tile);
  void send(const Tile &tile);

  const Gpu &gpu;
  std::shared_ptr<OpaqueStream> down;
  std::shared_ptr<OpaqueStream> up;
  std::shared_ptr<OpaqueEvent> ready;
  std::array<Tile, 2> tiles;

  /// What has not been put in a tile: these jobs, less the first's `taken`
  /// elements.
  std::span<const Job> pending;
  int64_t taken = 0;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_OFFLOADER_H
