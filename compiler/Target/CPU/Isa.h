// What the vector code must know about an instruction set.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_ISA_H
#define FUSESTEP_COMPILER_TARGET_CPU_ISA_H

#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>

namespace fusestep::cpu {

struct Isa {
  enum class Family : uint8_t { Generic, Avx2, Avx512, Neon };

  /// How a main loop goes through memory.
  struct Pace {
    /// Registers' worth of elements in one trip. Independent chains hide the
    /// latency of division and of permutes.
    unsigned interleave;
    /// How many elements ahead each buffer is fetched, and into which cache.
    /// Hardware prefetchers stop at page boundaries, and lose track while a
    /// block is encoded.
    int64_t ahead;
    unsigned level;
  };

  llvm::StringLiteral name;
  /// f32 lanes in a register.
  unsigned lanes;
  Family family;
  /// The entries that one permute can choose from.
  unsigned tableLength;
  /// The first is for a loop that only loads and stores f32 elements, and so
  /// waits for memory alone.
  Pace plain, busy;
  /// It has AVX-512's VBMI, whose permutes choose from 128 bytes.
  bool permutesBytes = false;
};

// Zen 4 loses a fifth of its bandwidth if a stream is fetched far ahead into
// the first-level cache.
inline constexpr auto isas = std::to_array<Isa>({
    {"avx512", 16, Isa::Family::Avx512, 16, {2, 512, 1}, {2, 1024, 2}},
    {"vbmi", 16, Isa::Family::Avx512, 16, {2, 512, 1}, {2, 1024, 2}, true},
    {"znver4", 16, Isa::Family::Avx512, 16, {1, 256, 2}, {2, 1024, 2}, true},
    {"avx2", 8, Isa::Family::Avx2, 8, {4, 128, 1}, {4, 128, 1}},
    {"neon", 4, Isa::Family::Neon, 8, {4, 256, 1}, {4, 256, 1}},
    {"generic", 4, Isa::Family::Generic, 1, {2, 128, 1}, {2, 128, 1}},
});

/// Null for an unknown name.
inline const Isa *findIsa(llvm::StringRef name) {
  for (const Isa &isa : isas)
    if (isa.name == name)
      return &isa;
  return nullptr;
}

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_ISA_H
