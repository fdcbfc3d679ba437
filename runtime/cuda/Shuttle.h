// Carries a GPU's tensors to the host and back.

#ifndef FUSESTEP_RUNTIME_CUDA_SHUTTLE_H
#define FUSESTEP_RUNTIME_CUDA_SHUTTLE_H

#include "runtime/cuda/Gpu.h"

#include <array>
#include <vector>

namespace fusestep::runtime::cuda {

/// What is in one pinned buffer at a time.
struct Cargo {
  struct Item {
    std::byte *device;
    size_t offset, bytes;
    bool read, written;
  };

  /// Returns the item's offset.
  size_t add(const Tensor &dense, bool read, bool written);

  std::vector<Item> items;
  size_t bytes = 0;
};

/// It has two pinned buffers, for even and odd turns: while the host works in
/// one, the other is uploaded and filled again.
class Shuttle {
public:
  explicit Shuttle(const Gpu &gpu);
  Shuttle(const Shuttle &) = delete;
  Shuttle &operator=(const Shuttle &) = delete;
  ~Shuttle();

  /// Makes room for cargoes of this size.
  void reserve(size_t bytes);
  [[nodiscard]] std::byte *getBuffer(size_t turn) const {
    return static_cast<std::byte *>(bays[turn % 2].pinned.get());
  }

  /// Work queued on `stream` before `begin` is seen, and work queued after
  /// `end` sees the result.
  void begin(Stream stream);
  void end(Stream stream);

  /// Starts the download, once the buffer's last cargo has been uploaded.
  void fetch(size_t turn, const Cargo &cargo);
  void awaitFetch(size_t turn);
  void send(size_t turn, const Cargo &cargo);

private:
  struct Bay {
    Memory pinned;
    std::shared_ptr<OpaqueEvent> fetched;
    std::shared_ptr<OpaqueEvent> sent;
  };

  const Gpu &gpu;
  std::shared_ptr<OpaqueStream> down;
  std::shared_ptr<OpaqueStream> up;
  std::shared_ptr<OpaqueEvent> ready;
  std::array<Bay, 2> bays;
  size_t capacity = 0;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_SHUTTLE_H
