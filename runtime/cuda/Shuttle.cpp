#include "runtime/cuda/Shuttle.h"

namespace fusestep::runtime::cuda {

size_t Cargo::add(const Tensor &dense, bool read, bool written) {
  constexpr size_t cacheLine = 64;
  const size_t length = dense.countBytes();
  items.push_back({dense.data, bytes, length, read, written});
  bytes += (length + cacheLine - 1) / cacheLine * cacheLine;
  return items.back().offset;
}

Shuttle::Shuttle(const Gpu &gpu)
    : gpu(gpu), down(gpu.createStream()), up(gpu.createStream()),
      ready(gpu.createEvent()) {
  for (Bay &bay : bays) {
    bay.fetched = gpu.createEvent();
    bay.sent = gpu.createEvent();
  }
}

Shuttle::~Shuttle() {
  const Gpu::Scope scope(gpu);
  gpu.driver.streamSynchronize.attempt(down.get());
  gpu.driver.streamSynchronize.attempt(up.get());
}

void Shuttle::reserve(size_t bytes) {
  if (bytes <= capacity)
    return;
  const Gpu::Scope scope(gpu);
  gpu.driver.streamSynchronize(up.get());
  for (Bay &bay : bays)
    bay.pinned = gpu.allocate(Gpu::Kind::Pinned, bytes);
  capacity = bytes;
}

/// Uploads follow a wait for a fetch, so they too come after this.
void Shuttle::begin(Stream stream) {
  const Gpu::Scope scope(gpu);
  gpu.driver.eventRecord(ready.get(), stream);
  gpu.driver.streamWaitEvent(down.get(), ready.get(), 0);
}

void Shuttle::end(Stream stream) {
  const Gpu::Scope scope(gpu);
  for (const Bay &bay : bays)
    gpu.driver.streamWaitEvent(stream, bay.sent.get(), 0);
}

void Shuttle::fetch(size_t turn, const Cargo &cargo) {
  const Gpu::Scope scope(gpu);
  const Bay &bay = bays[turn % 2];
  gpu.driver.streamWaitEvent(down.get(), bay.sent.get(), 0);
  for (const Cargo::Item &item : cargo.items)
    if (item.read)
      gpu.driver.memcpyDtoHAsync(getBuffer(turn) + item.offset, item.device,
                                 item.bytes, down.get());
  gpu.driver.eventRecord(bay.fetched.get(), down.get());
}

void Shuttle::awaitFetch(size_t turn) {
  const Gpu::Scope scope(gpu);
  gpu.driver.eventSynchronize(bays[turn % 2].fetched.get());
}

void Shuttle::send(size_t turn, const Cargo &cargo) {
  const Gpu::Scope scope(gpu);
  for (const Cargo::Item &item : cargo.items)
    if (item.written)
      gpu.driver.memcpyHtoDAsync(item.device, getBuffer(turn) + item.offset,
                                 item.bytes, up.get());
  gpu.driver.eventRecord(bays[turn % 2].sent.get(), up.get());
}

} // namespace fusestep::runtime::cuda
