// Queues a step's kernels on one GPU, without waiting for it.

#ifndef FUSESTEP_RUNTIME_CUDA_LAUNCHER_H
#define FUSESTEP_RUNTIME_CUDA_LAUNCHER_H

#include "runtime/cuda/Agenda.h"
#include "runtime/cuda/Caller.h"

namespace fusestep::runtime::cuda {

class Launcher {
public:
  explicit Launcher(Gpu &gpu) : gpu(gpu), caller(gpu) {}
  Launcher(const Launcher &) = delete;
  Launcher &operator=(const Launcher &) = delete;
  ~Launcher();

  /// Does all that can be refused. The work must last until `run`.
  void prepare(const Work &work, Stream stream);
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

  /// Steps on one stream run in turn, so they share this.
  struct Scratch {
    size_t bytes = 0;
    /// The last is in use. The rest were outgrown, and are kept since freeing
    /// them would wait for the GPU.
    std::vector<Memory> generations;
  };

  Slot createSlot(size_t bytes) const;
  const Slot &findSlot(size_t bytes);
  const Memory &findScratch(Stream stream, size_t bytes);
  Function getFunction(const Agenda::Kernel &kernel);

  Gpu &gpu;
  Agenda agenda;
  Caller caller;
  std::vector<Slot> slots;
  std::map<Stream, Scratch> scratches;
  std::map<Agenda::Kernel, Function> functions;

  /// Of the step that is prepared.
  Slot current{};
  Memory scratch;
  /// For libraries, at the end of the scratch.
  std::byte *workspace = nullptr;
  bool capturing = false;
  Interlude *interlude = nullptr;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_LAUNCHER_H
