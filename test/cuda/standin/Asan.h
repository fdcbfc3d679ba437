// AddressSanitizer's runtime, if the process has one.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_ASAN_H
#define FUSESTEP_TEST_CUDA_STANDIN_ASAN_H

#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's own names.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void
__asan_get_shadow_mapping(size_t *scale, size_t *offset);
[[gnu::weak, gnu::visibility("default")]] void
__asan_unpoison_memory_region(const volatile void *address, size_t bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace standin {

inline bool hasAsan() { return &__asan_get_shadow_mapping != nullptr; }

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_ASAN_H
