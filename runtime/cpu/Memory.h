// Host memory for the state that the runtime owns.

#ifndef FUSESTEP_RUNTIME_CPU_MEMORY_H
#define FUSESTEP_RUNTIME_CPU_MEMORY_H

#include <cstdint>
#include <cstdlib>
#include <memory>

namespace fusestep::runtime::cpu {

struct Free {
  void operator()(void *memory) const { std::free(memory); }
};

using Memory = std::unique_ptr<void, Free>;

/// Zeroes memory, and asks for huge pages under it if it is large.
void clear(void *memory, size_t bytes);

/// Aligned to a cache line, and cleared.
Memory allocateZeros(size_t bytes);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_MEMORY_H
