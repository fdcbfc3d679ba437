// What the vector code must know about an instruction set.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_ISA_H
#define FUSESTEP_COMPILER_TARGET_CPU_ISA_H

#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>

namespace fusestep::cpu {

struct Isa {
  enum class Family : uint8_t { Generic, Avx2, Avx512, Neon };

  /// How far ahead of a loop each buffer is fetched, and into which cache.
  struct Prefetch {
    int64_t elements;
    unsigned level;
  };

  llvm::StringLiteral name;
  /// f32 lanes in a register.
  unsigned lanes;
  /// Registers' worth of elements in one trip of a main loop. Independent
  /// chains hide the latency of division and of permutes.
  unsigned interleave;
  Family family;
  /// The entries that one permute can choose from.
  unsigned tableLength;
  /// Hardware prefetchers stop at page boundaries, and lose track while a block
  /// is encoded. The first is for a phase without blocks.
  Prefetch streaming, blocked;
};

// Zen 4 loses a fifth of its bandwidth if a stream is fetched far ahead into
// the first-level cache.
inline constexpr auto isas = std::to_array<Isa>({
    {"avx512", 16, 2, Isa::Family::Avx512, 16, {512, 1}, {512, 2}},
    {"znver4", 16, 2, Isa::Family::Avx512, 16, {64, 1}, {512, 2}},
    {"avx2", 8, 4, Isa::Family::Avx2, 8, {128, 1}, {128, 1}},
    {"neon", 4, 4, Isa::Family::Neon, 8, {256, 1}, {256, 1}},
    {"generic", 4, 2, Isa::Family::Generic, 1, {128, 1}, {128, 1}},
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
