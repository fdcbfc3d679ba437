// One GPU, and what can be made on it.

#ifndef FUSESTEP_RUNTIME_CUDA_GPU_H
#define FUSESTEP_RUNTIME_CUDA_GPU_H

#include "runtime/core/Tensor.h"
#include "runtime/cpu/Memory.h"
#include "runtime/cuda/Driver.h"

#include <map>
#include <mutex>

namespace fusestep::runtime::cuda {

/// There is one for each GPU in use, for as long as the process. What it hands
/// out frees itself. Calls that take a stream need a Scope.
class Gpu {
public:
  static Gpu &get(int32_t index);

  /// Makes the GPU's context current. It also lets this thread allocate and ask
  /// about events while some stream is being captured, which is safe since
  /// neither is work for that stream.
  class Scope {
  public:
    explicit Scope(const Gpu &gpu) noexcept;
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    const Driver &driver;
    /// CU_STREAM_CAPTURE_MODE_RELAXED, and while in scope the mode it replaced.
    int captureMode = 2;
    bool pushed;
  };

  enum class Kind : uint8_t { Device, Managed, Pinned };

  /// The memory is not cleared.
  [[nodiscard]] Memory allocate(Kind kind, size_t bytes) const;
  [[nodiscard]] std::shared_ptr<OpaqueEvent> createEvent() const;
  /// A stream that does not wait for the default one.
  [[nodiscard]] std::shared_ptr<OpaqueStream> createStream() const;
  [[nodiscard]] bool isCapturing(Stream stream) const;
  void prefetch(const Tensor &tensor, Stream stream) const;

  /// Checks that this GPU can use `address`, and tells whether it is managed.
  bool vet(const void *address) const;

  /// A kernel of `image`, which is loaded once and must last as long as the
  /// process.
  Function getFunction(const void *image, const std::string &name);

  const Driver &driver;
  /// Such as 90 and "sm_90".
  int capability;
  std::string arch;

private:
  explicit Gpu(int32_t index);

  int32_t index;
  int device = 0;
  Context context = nullptr;
  bool canPrefetch;
  std::mutex mutex;
  std::map<const void *, Module> modules;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_GPU_H
