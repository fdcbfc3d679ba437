// Host memory for the state that the runtime owns.

#ifndef FUSESTEP_RUNTIME_CPU_MEMORY_H
#define FUSESTEP_RUNTIME_CPU_MEMORY_H

#include <memory>

namespace fusestep::runtime {

/// An allocation of any kind, which knows how to free itself.
using Memory = std::shared_ptr<void>;

} // namespace fusestep::runtime

namespace fusestep::runtime::cpu {

/// Zeroes memory, and asks for huge pages under it if it is large.
void clear(void *memory, size_t bytes);

/// Aligned to a cache line, and cleared.
Memory allocateZeros(size_t bytes);

/// Zeros in a nameless file under $FUSESTEP_PAGE_DIR or the temporary folder,
/// which the system can write out when memory is short.
Memory mapZeros(size_t bytes);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_MEMORY_H
