#include "runtime/cuda/Launcher.h"

#include "fusestep/cuda_table.h"

#include <bit>

namespace fusestep::runtime::cuda {
namespace {

bool isPaged(const Job &job) {
  return std::ranges::any_of(job.tensors, [&](const Tensor *tensor) {
    return tensor && job.prefetches(*tensor);
  });
}

/// A graph reads its table at every replay, and may outlive the optimizer.
void keepForever(Memory memory) {
  static std::mutex mutex;
  static auto &kept = *new std::vector<Memory>;
  const std::scoped_lock lock(mutex);
  kept.push_back(std::move(memory));
}

} // namespace

Launcher::~Launcher() {
  const Gpu::Scope scope(gpu);
  for (const Slot &slot : slots)
    gpu.driver.eventSynchronize.attempt(slot.done.get());
}

Launcher::Slot Launcher::createSlot(size_t bytes) const {
  return {bytes, gpu.allocate(Gpu::Kind::Pinned, bytes),
          gpu.allocate(Gpu::Kind::Device, bytes), gpu.createEvent()};
}

const Launcher::Slot &Launcher::findSlot(size_t bytes) {
  // The one used longest ago is first, and the likeliest to be free.
  const auto found = std::ranges::find_if(slots, [&](const Slot &slot) {
    return slot.bytes >= bytes &&
           gpu.driver.eventQuery.attempt(slot.done.get()) == 0;
  });
  if (found == slots.end())
    return slots.emplace_back(createSlot(std::bit_ceil(bytes)));
  std::rotate(found, found + 1, slots.end());
  return slots.back();
}

Function Launcher::getKernel(const Table::Batch &batch,
                             const Plan::Phase &phase) {
  const bool strided = batch.strided && phase.kind == Plan::Kind::Sweep;
  Function &kernel = kernels[{&phase, strided}];
  if (!kernel)
    kernel = gpu.getFunction(batch.plan->image,
                             phase.name + (strided ? "_strided" : ""));
  return kernel;
}

void Launcher::prepare(std::span<const Job> jobs, Stream stream) {
  const Gpu::Scope scope(gpu);
  capturing = gpu.isCapturing(stream);
  if (capturing && std::ranges::any_of(jobs, isPaged))
    throw Error(FUSESTEP_UNSUPPORTED,
                "a step with paged state cannot be captured in a graph");
  table.build(jobs);
  for (const Table::Batch &batch : table.getBatches())
    for (const Plan::Phase &phase : batch.plan->phases)
      getKernel(batch, phase);
  current =
      capturing ? createSlot(table.countBytes()) : findSlot(table.countBytes());
  table.write(current.pinned.get(), current.device.get());
}

void Launcher::run(Stream stream) {
  const Gpu::Scope scope(gpu);
  if (capturing) {
    keepForever(current.pinned);
    keepForever(current.device);
  }
  gpu.driver.memcpyHtoDAsync(current.device.get(), current.pinned.get(),
                             table.countBytes(), stream);

  for (const Table::Batch &batch : table.getBatches()) {
    for (const Job *job : batch.jobs)
      for (const Tensor *tensor : job->tensors)
        if (tensor && job->prefetches(*tensor))
          gpu.prefetch(*tensor, stream);

    const int64_t *header =
        static_cast<int64_t *>(current.device.get()) + batch.header;
    void *argument = &header;
    for (const Plan::Phase &phase : batch.plan->phases) {
      const int64_t blocks =
          phase.kind == Plan::Kind::Sweep
              ? batch.chunks
              : (std::ssize(batch.jobs) + FUSESTEP_CUDA_THREADS - 1) /
                    FUSESTEP_CUDA_THREADS;
      if (blocks > 0)
        gpu.driver.launchKernel(getKernel(batch, phase), blocks, 1, 1,
                                FUSESTEP_CUDA_THREADS, 1, 1, 0, stream,
                                &argument, nullptr);
    }
  }
  if (!capturing)
    gpu.driver.eventRecord(current.done.get(), stream);
}

} // namespace fusestep::runtime::cuda
