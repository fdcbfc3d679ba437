#include "runtime/cuda/Launcher.h"

#include <bit>

namespace fusestep::runtime::cuda {
namespace {

bool isPaged(const Job &job) {
  return std::ranges::any_of(job.tensors, [&](const Tensor *tensor) {
    return tensor && job.prefetches(*tensor);
  });
}

/// A graph uses its table and scratch at every replay, and may outlive the
/// optimizer.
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

const Memory &Launcher::findScratch(Stream stream, size_t bytes) {
  Scratch &found = scratches[stream];
  if (found.generations.empty() || found.bytes < bytes) {
    bytes = std::max(bytes, 2 * found.bytes);
    found.generations.push_back(gpu.allocate(Gpu::Kind::Device, bytes));
    found.bytes = bytes;
  }
  return found.generations.back();
}

Function Launcher::getFunction(const Agenda::Kernel &kernel) {
  Function &function = functions[kernel];
  if (!function)
    function =
        gpu.getFunction(kernel.image, concat(kernel.stem, kernel.suffix,
                                             kernel.strided ? "_strided" : ""));
  return function;
}

void Launcher::prepare(const Work &work, Stream stream) {
  const Gpu::Scope scope(gpu);
  capturing = gpu.isCapturing(stream);
  if (capturing && std::ranges::any_of(work.jobs, isPaged))
    throw Error(FUSESTEP_UNSUPPORTED,
                "a step with paged state cannot be captured in a graph");
  if (capturing && work.interlude)
    throw Error(FUSESTEP_UNSUPPORTED,
                "a step with collectives cannot be captured in a graph");
  interlude = work.interlude;
  agenda.build(work);
  for (const Agenda::Launch &launch : agenda.getLaunches())
    getFunction(launch.kernel);
  const Table &table = agenda.getTable();
  const size_t own = padWorkspace(table.countScratchBytes());
  scratch = findScratch(stream,
                        own + caller.prepare(agenda, work.overflow, capturing));
  workspace = static_cast<std::byte *>(scratch.get()) + own;
  current =
      capturing ? createSlot(table.countBytes()) : findSlot(table.countBytes());
  table.write(current.pinned.get(), current.device.get(), scratch.get());
}

void Launcher::run(Stream stream) {
  if (agenda.getLaunches().empty())
    return;
  const Gpu::Scope scope(gpu);
  if (capturing)
    for (const Memory &memory : {current.pinned, current.device, scratch})
      keepForever(memory);
  gpu.driver.memcpyHtoDAsync(current.device.get(), current.pinned.get(),
                             agenda.getTable().countBytes(), stream);

  caller.begin(stream, current.pinned.get(), workspace);
  if (interlude)
    interlude->open();
  const std::span<const Agenda::End> ends = agenda.getEnds();
  size_t number = 0;
  size_t segment = 0;
  // Does all that comes before the next launch.
  const auto catchUp = [&] {
    for (;
         interlude && segment < ends.size() && ends[segment].launches == number;
         ++segment) {
      caller.runBefore(number, ends[segment].errands);
      interlude->follow(segment);
    }
    caller.runBefore(number++, agenda.getErrands().size());
  };
  for (const Agenda::Launch &launch : agenda.getLaunches()) {
    catchUp();
    for (const Tensor *tensor : launch.prefetches)
      gpu.prefetch(*tensor, stream);
    table::Address address = toAddress(current.device.get()) + launch.argument;
    void *argument = &address;
    gpu.driver.launchKernel(getFunction(launch.kernel), launch.blocks, 1, 1,
                            table::blockThreads, 1, 1, 0, stream, &argument,
                            nullptr);
  }
  catchUp();
  if (!capturing)
    gpu.driver.eventRecord(current.done.get(), stream);
}

} // namespace fusestep::runtime::cuda
