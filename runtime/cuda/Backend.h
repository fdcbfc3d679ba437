// An optimizer's work on one GPU.

#ifndef FUSESTEP_RUNTIME_CUDA_BACKEND_H
#define FUSESTEP_RUNTIME_CUDA_BACKEND_H

#include "runtime/cuda/Courier.h"
#include "runtime/cuda/Launcher.h"
#include "runtime/cuda/Offloader.h"

#include <optional>

namespace fusestep::runtime::cuda {

class Backend {
public:
  explicit Backend(int32_t index) : gpu(Gpu::get(index)), launcher(gpu) {}

  /// State, cleared in the order of the stream.
  Memory allocateZeros(size_t bytes, bool paged);

  // Copies of whole contiguous runs, which wait for the stream.
  void download(void *to, const void *from, size_t bytes);
  void upload(void *to, const void *from, size_t bytes);
  void clear(void *memory, size_t bytes);

  void forgetWork();
  /// Does all that can be refused. A replay would leave out any work that the
  /// step does on the host.
  void prepare(bool worksOnHost);
  void run(cpu::Backend &host);

  Stream stream = nullptr;
  /// What runs on this GPU.
  Work launched;
  /// Local jobs that run on the host, with some of their tensors here.
  Work offloaded;
  /// For such jobs that are not local, and are part of the host's own work.
  Courier courier;

private:
  void refuseCapture(const char *reason) const;

  Gpu &gpu;
  Launcher launcher;
  std::optional<Shuttle> shuttle;
  Offloader offloader;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_BACKEND_H
