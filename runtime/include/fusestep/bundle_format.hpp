// What the compiler and the runtime agree on about a bundle's file, which
// docs/bundles.md lays out. Like abi.h, this is private.

#ifndef FUSESTEP_BUNDLE_FORMAT_HPP
#define FUSESTEP_BUNDLE_FORMAT_HPP

#include <array>
#include <cstdint>
#include <string_view>

namespace fusestep::bundle {

inline constexpr std::string_view magic = "FUSEBNDL";

/// Of the header, of how its variants' settings are spelt, and of the images.
inline constexpr uint64_t format = 1;

/// The CPUs that a runtime can recognize.
inline constexpr auto cpus = std::to_array<std::string_view>(
    {"znver4", "avx512", "avx2", "x86-64", "neon"});

} // namespace fusestep::bundle

#endif // FUSESTEP_BUNDLE_FORMAT_HPP
