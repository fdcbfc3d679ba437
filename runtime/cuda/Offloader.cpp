#include "runtime/cuda/Offloader.h"

namespace fusestep::runtime::cuda {
namespace {

constexpr int64_t tileElements = int64_t{1} << 20;
/// Pieces take room in multiples of this, so that they begin at a block.
constexpr int64_t granule = 1024;
/// A weight, a gradient and a copy, at most.
constexpr size_t tileBytes = 3 * sizeof(float) * tileElements;

int64_t roundUp(int64_t count) {
  return (count + granule - 1) / granule * granule;
}

} // namespace

void Offloader::prepare(Shuttle &carrier) {
  shuttle = &carrier;
  shuttle->reserve(tileBytes);
}

void Offloader::Tile::add(const Job &job, int64_t first, int64_t count,
                          std::byte *buffer) {
  std::vector<const Tensor *> &list =
      lists.emplace_back(job.tensors.begin(), job.tensors.end());
  for (size_t i = 0; i < list.size(); ++i) {
    const Plan::Buffer &declared = job.plan->buffers[i];
    const Tensor *whole = list[i];
    if (!whole || declared.extent < Plan::Extent::Block)
      continue;
    const auto [start, length] = job.plan->getUnits(declared, first, count);
    Tensor &part = tensors.emplace_back(declared.dtype, Shape{length});
    part.data = whole->data + (start * getSize(declared.dtype));
    if (whole->isOnGpu())
      part.data = buffer + cargo.add(part, declared.read, declared.written);
    list[i] = &part;
  }
  Job &piece = work.jobs.emplace_back(job);
  piece.tensors = list;
  piece.elements = count;
  piece.origin = first;
}

void Offloader::fetch(size_t turn) {
  Tile &tile = tiles[turn % 2] = {};
  for (int64_t room = tileElements; room > 0 && !pending.empty();) {
    const Job &job = pending.front();
    const int64_t count = std::min(room, job.elements - taken);
    if (count > 0)
      tile.add(job, taken, count, shuttle->getBuffer(turn));
    room -= roundUp(count);
    taken += count;
    if (taken == job.elements) {
      pending = pending.subspan(1);
      taken = 0;
    }
  }
  shuttle->fetch(turn, tile.cargo);
}

void Offloader::run(std::span<const Job> jobs, Stream stream,
                    cpu::Backend &host) {
  pending = jobs;
  taken = 0;
  shuttle->begin(stream);
  fetch(0);
  for (size_t turn = 0; !tiles[turn % 2].work.empty(); ++turn) {
    fetch(turn + 1);
    shuttle->awaitFetch(turn);
    host.prepare(tiles[turn % 2].work);
    host.run();
    shuttle->send(turn, tiles[turn % 2].cargo);
  }
  shuttle->end(stream);
}

} // namespace fusestep::runtime::cuda
