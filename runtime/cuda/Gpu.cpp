#include "runtime/cuda/Gpu.h"

#include <array>

namespace fusestep::runtime::cuda {
namespace {

// The values of cuda.h's enumerators.
constexpr int computeCapabilityMajor = 75;
constexpr int computeCapabilityMinor = 76;
constexpr int concurrentManagedAccess = 89;
constexpr unsigned attachGlobal = 1;
constexpr unsigned eventDisableTiming = 2;
constexpr unsigned streamNonBlocking = 1;
constexpr int pointerMemoryType = 2;
constexpr int pointerIsManaged = 8;
constexpr int pointerDeviceOrdinal = 9;
constexpr unsigned memoryTypeDevice = 2;

/// Owns `handle`. Freeing cannot fail usefully: at exit the driver may be gone.
template <typename T>
std::shared_ptr<T> own(const Gpu &gpu, T *handle, const Call<T *> &release) {
  return {handle, [&gpu, &release](T *owned) {
            const Gpu::Scope scope(gpu);
            release.attempt(owned);
          }};
}

} // namespace

Gpu::Gpu(int32_t index) : driver(Driver::get()), index(index) {
  int count = 0;
  driver.deviceGetCount(&count);
  if (index < 0 || index >= count)
    refuse("there is no GPU ", index, "; CUDA sees ", count);
  driver.deviceGet(&device, index);
  const auto query = [&](int attribute) {
    int value = 0;
    driver.deviceGetAttribute(&value, attribute, device);
    return value;
  };
  capability =
      (10 * query(computeCapabilityMajor)) + query(computeCapabilityMinor);
  arch = concat("sm_", capability);
  canPrefetch = query(concurrentManagedAccess) != 0;
  driver.devicePrimaryCtxRetain(&context, device);
}

Gpu &Gpu::get(int32_t index) {
  static std::mutex guard;
  static auto &gpus = *new std::map<int32_t, std::unique_ptr<Gpu>>;
  const std::scoped_lock lock(guard);
  std::unique_ptr<Gpu> &gpu = gpus[index];
  if (!gpu)
    gpu.reset(new Gpu(index));
  return *gpu;
}

/// If the context cannot be made current, the next call says why.
Gpu::Scope::Scope(const Gpu &gpu) noexcept
    : driver(gpu.driver),
      pushed(driver.ctxPushCurrent.attempt(gpu.context) == 0) {
  driver.threadExchangeStreamCaptureMode.attempt(&captureMode);
}

Gpu::Scope::~Scope() {
  driver.threadExchangeStreamCaptureMode.attempt(&captureMode);
  if (Context popped = nullptr; pushed)
    driver.ctxPopCurrent.attempt(&popped);
}

Memory Gpu::allocate(Kind kind, size_t bytes) const {
  const Scope scope(*this);
  void *memory = nullptr;
  bytes = std::max<size_t>(bytes, 1);
  if (kind == Kind::Pinned)
    driver.memHostAlloc(&memory, bytes, 0);
  else if (kind == Kind::Managed)
    driver.memAllocManaged(&memory, bytes, attachGlobal);
  else
    driver.memAlloc(&memory, bytes);
  return own(*this, memory,
             kind == Kind::Pinned ? driver.memFreeHost : driver.memFree);
}

std::shared_ptr<OpaqueEvent> Gpu::createEvent() const {
  const Scope scope(*this);
  Event event = nullptr;
  driver.eventCreate(&event, eventDisableTiming);
  return own(*this, event, driver.eventDestroy);
}

std::shared_ptr<OpaqueStream> Gpu::createStream() const {
  const Scope scope(*this);
  Stream stream = nullptr;
  driver.streamCreate(&stream, streamNonBlocking);
  return own(*this, stream, driver.streamDestroy);
}

bool Gpu::isCapturing(Stream stream) const {
  int status = 0;
  driver.streamIsCapturing(stream, &status);
  return status != 0;
}

void Gpu::prefetch(const Tensor &tensor, Stream stream) const {
  const auto [first, last] = tensor.getBounds();
  if (canPrefetch)
    driver.memPrefetchAsync(first, last - first, device, stream);
}

bool Gpu::vet(const void *address) const {
  const Scope scope(*this);
  unsigned type = 0;
  unsigned managed = 0;
  int owner = -1;
  const std::array attributes = {pointerMemoryType, pointerIsManaged,
                                 pointerDeviceOrdinal};
  std::array<void *, 3> values = {&type, &managed, &owner};
  driver.pointerGetAttributes(values.size(), attributes.data(), values.data(),
                              address);
  if (managed == 0 && (type != memoryTypeDevice || owner != index))
    refuse("the data pointer is not memory of GPU ", index, ", but of ",
           type == memoryTypeDevice ? concat("GPU ", owner) : "the host");
  return managed != 0;
}

Function Gpu::getFunction(const void *image, const std::string &name) {
  const std::scoped_lock lock(mutex);
  Module &module = modules[image];
  if (Module loaded = nullptr; !module) {
    driver.moduleLoadData(&loaded, image);
    module = loaded;
  }
  Function function = nullptr;
  driver.moduleGetFunction(&function, module, name.c_str());
  return function;
}

} // namespace fusestep::runtime::cuda
