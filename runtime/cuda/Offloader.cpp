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

Offloader::Offloader(const Gpu &gpu)
    : gpu(gpu), down(gpu.createStream()), up(gpu.createStream()),
      ready(gpu.createEvent()) {
  for (Tile &tile : tiles) {
    tile.pinned = gpu.allocate(Gpu::Kind::Pinned, tileBytes);
    tile.fetched = gpu.createEvent();
    tile.sent = gpu.createEvent();
  }
}

Offloader::~Offloader() {
  const Gpu::Scope scope(gpu);
  gpu.driver.streamSynchronize.attempt(down.get());
  gpu.driver.streamSynchronize.attempt(up.get());
}

void Offloader::Tile::add(const Job &job, int64_t first, int64_t count) {
  std::vector<const Tensor *> &list = lists.emplace_back();
  for (size_t i = 0; i < job.tensors.size(); ++i) {
    const Plan::Buffer &buffer = job.plan->buffers[i];
    if (!job.tensors[i]) {
      list.push_back(nullptr);
      continue;
    }
    const auto [start, length] = job.plan->getUnits(buffer, first, count);
    Tensor &part = tensors.emplace_back(buffer.dtype, Shape{length});
    part.data = job.tensors[i]->data + (start * getSize(buffer.dtype));
    list.push_back(&part);
    if (!job.tensors[i]->isOnGpu())
      continue;
    const Transfer transfer = {
        static_cast<std::byte *>(pinned.get()) + usedBytes, part.data,
        static_cast<size_t>(part.countBytes())};
    usedBytes += roundUp(count) * getSize(buffer.dtype);
    part.data = transfer.staged;
    if (buffer.read)
      downloads.push_back(transfer);
    if (buffer.written)
      uploads.push_back(transfer);
  }
  Job &piece = pieces.emplace_back(job);
  piece.tensors = list;
  piece.elements = count;
  piece.origin = first;
}

void Offloader::fetch(Tile &tile) {
  tile.pieces.clear();
  tile.tensors.clear();
  tile.lists.clear();
  tile.downloads.clear();
  tile.uploads.clear();
  tile.usedBytes = 0;
  for (int64_t room = tileElements; room > 0 && !pending.empty();) {
    const Job &job = pending.front();
    const int64_t count = std::min(room, job.elements - taken);
    if (count > 0)
      tile.add(job, taken, count);
    room -= roundUp(count);
    taken += count;
    if (taken == job.elements) {
      pending = pending.subspan(1);
      taken = 0;
    }
  }

  gpu.driver.streamWaitEvent(down.get(), tile.sent.get(), 0);
  for (const auto &[staged, device, bytes] : tile.downloads)
    gpu.driver.memcpyDtoHAsync(staged, device, bytes, down.get());
  gpu.driver.eventRecord(tile.fetched.get(), down.get());
}

void Offloader::send(const Tile &tile) {
  for (const auto &[staged, device, bytes] : tile.uploads)
    gpu.driver.memcpyHtoDAsync(device, staged, bytes, up.get());
  gpu.driver.eventRecord(tile.sent.get(), up.get());
}

void Offloader::run(std::span<const Job> jobs, Stream stream,
                    cpu::Backend &host) {
  const Gpu::Scope scope(gpu);
  // Uploads follow a wait for a fetch, so they too come after this.
  gpu.driver.eventRecord(ready.get(), stream);
  gpu.driver.streamWaitEvent(down.get(), ready.get(), 0);

  pending = jobs;
  taken = 0;
  fetch(tiles[0]);
  for (size_t turn = 0; !tiles[turn].pieces.empty(); turn ^= 1) {
    fetch(tiles[turn ^ 1]);
    gpu.driver.eventSynchronize(tiles[turn].fetched.get());
    Work work;
    work.jobs = tiles[turn].pieces;
    host.prepare(work);
    host.run();
    send(tiles[turn]);
  }
  for (const Tile &tile : tiles)
    gpu.driver.streamWaitEvent(stream, tile.sent.get(), 0);
}

} // namespace fusestep::runtime::cuda
