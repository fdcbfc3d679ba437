#include "python/native/TorchThreads.h"

#include "python/native/Libtorch.h"

#include <unistd.h>

namespace fusestep::python {
namespace {

/// What `#pragma omp parallel` calls. LLVM's and Intel's runtimes have it too.
using GompParallel = void (*)(void (*)(void *), void *, unsigned, unsigned);

const pid_t importer = getpid();

/// Searches from torch's own library, in case the process has several OpenMPs.
GompParallel findParallel() {
  static const auto found =
      reinterpret_cast<GompParallel>(findInTorch("GOMP_parallel"));
  return found;
}

void runOnTorch(void * /*context*/, void (*task)(void *), void *argument,
                int32_t /*threads*/) {
  // A team of torch's own size: GNU OpenMP ends the threads that a smaller team
  // leaves out. Those that the runtime has no work for return at once.
  findParallel()(task, argument, 0, 0);
}

} // namespace

fusestep_parallel getTorchThreads() {
  return findParallel() && getpid() == importer ? runOnTorch : nullptr;
}

} // namespace fusestep::python
