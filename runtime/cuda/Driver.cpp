#include "runtime/cuda/Driver.h"

#include <atomic>
#include <cstdlib>

namespace fusestep::runtime::cuda {
namespace {

constexpr int outOfMemory = 2;
constexpr int oldestVersion = 12000;

std::atomic<int> openVersion = 0;

Driver open() {
  const char *chosen = std::getenv("FUSESTEP_CUDA_DRIVER");
  const char *name = chosen && *chosen ? chosen : "libcuda.so.1";
  void *handle = dlopen(name, RTLD_NOW);
  if (!handle)
    throw Error(FUSESTEP_SYSTEM,
                "cannot open NVIDIA's CUDA driver: ", dlerror());
  Driver driver{{name, handle}};
  if (const int result = driver.init.attempt(0))
    throwDriverError(driver, "cuInit", result);
  int version = 0;
  driver.driverGetVersion.attempt(&version);
  if (version < oldestVersion)
    throw Error(FUSESTEP_SYSTEM, "the CUDA driver supports CUDA ",
                version / 1000, "; 12 or later is needed");
  openVersion = version;
  return driver;
}

} // namespace

const Driver &Driver::get() {
  // Never destroyed: an optimizer may be freed after the statics are.
  static const Driver &driver = *new Driver(open());
  return driver;
}

int Driver::getVersionIfOpen() { return openVersion; }

void throwDriverError(const Driver &driver, const char *call, int result) {
  const char *name = nullptr;
  const char *text = nullptr;
  driver.getErrorName.attempt(result, &name);
  driver.getErrorString.attempt(result, &text);
  throw Error(result == outOfMemory ? FUSESTEP_OUT_OF_MEMORY : FUSESTEP_SYSTEM,
              call, " failed with ", name ? name : concat("error ", result),
              ": ", text ? text : "unknown error");
}

} // namespace fusestep::runtime::cuda
