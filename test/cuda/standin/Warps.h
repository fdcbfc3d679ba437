// Runs a grid, a warp at a time, with a fiber for each thread.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_WARPS_H
#define FUSESTEP_TEST_CUDA_STANDIN_WARPS_H

#include "Memory.h"

#include <string>

/// For what the shim and the sanitizer's instrumentation call.
#define STANDIN_HOOK extern "C" [[gnu::visibility("default")]]

namespace standin {

struct Function {
  Context *context;
  std::string name;
  void (*entry)(void *);
  unsigned maxThreads;
  /// The module's own memory, which has its constant tables.
  Range image;
  /// The part of that which is `__shared__`.
  Range shared;
};

struct Launch {
  const Function *function;
  unsigned blocks, threads;
  void *argument;
};

/// Stops at the first fault, and describes it on stderr.
CUresult runGrid(const Launch &launch);

/// Ends the running kernel, from one of its threads.
[[noreturn]] void raiseFault(CUresult fault, const char *cause,
                             uintptr_t address = 0);

/// What the running thread may touch besides its device's allocations.
extern Range runningStack;
extern const Function *runningFunction;

/// Clears what Access.cpp remembers, as allocations change between launches.
void forgetAccesses();

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_WARPS_H
