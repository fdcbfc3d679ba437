#include "runtime/cuda/Backend.h"

namespace fusestep::runtime::cuda {

void Backend::refuseCapture(const char *reason) const {
  const Gpu::Scope scope(gpu);
  if (gpu.isCapturing(stream))
    throw Error(FUSESTEP_UNSUPPORTED,
                "this cannot be captured in a graph: ", reason);
}

Memory Backend::allocateZeros(size_t bytes, bool paged) {
  refuseCapture("each replay would clear the state; take one step first");
  Memory memory =
      gpu.allocate(paged ? Gpu::Kind::Managed : Gpu::Kind::Device, bytes);
  clear(memory.get(), bytes);
  return memory;
}

void Backend::clear(void *memory, size_t bytes) {
  const Gpu::Scope scope(gpu);
  if (bytes > 0)
    gpu.driver.memsetD8Async(memory, 0, bytes, stream);
}

void Backend::download(void *to, const void *from, size_t bytes) {
  refuseCapture("saving waits for the GPU");
  const Gpu::Scope scope(gpu);
  if (bytes > 0)
    gpu.driver.memcpyDtoHAsync(to, from, bytes, stream);
  gpu.driver.streamSynchronize(stream);
}

void Backend::upload(void *to, const void *from, size_t bytes) {
  refuseCapture("restoring waits for the GPU");
  const Gpu::Scope scope(gpu);
  if (bytes > 0)
    gpu.driver.memcpyHtoDAsync(to, from, bytes, stream);
  gpu.driver.streamSynchronize(stream);
}

void Backend::forgetWork() {
  launched.clear();
  offloaded.clear();
  courier.clear();
}

void Backend::prepare(bool worksOnHost) {
  const bool shuttles = !offloaded.empty() || !courier.empty();
  if (worksOnHost && (shuttles || !launched.empty()))
    refuseCapture("some or all of the step runs on the host");
  if (shuttles && !shuttle)
    shuttle.emplace(gpu);
  if (!offloaded.empty())
    offloader.prepare(*shuttle);
  if (!courier.empty())
    courier.prepare(*shuttle, stream);
  if (!launched.empty())
    launcher.prepare(launched, stream);
}

void Backend::run(cpu::Backend &host) {
  if (!launched.empty())
    launcher.run(stream);
  if (!offloaded.empty())
    offloader.run(offloaded.jobs, stream, host);
}

} // namespace fusestep::runtime::cuda
