// What the vector code must know about an instruction set.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_ISA_H
#define FUSESTEP_COMPILER_TARGET_CPU_ISA_H

#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>

namespace fusestep::cpu {

struct Isa {
  enum class Family : uint8_t { Generic, Avx2, Avx512, Neon };

  llvm::StringLiteral name;
  /// f32 lanes in a register.
  unsigned lanes;
  /// Registers' worth of elements in one trip of a main loop. Independent
  /// chains hide the latency of division and of permutes.
  unsigned interleave;
  Family family;
  /// The entries that one permute can choose from.
  unsigned tableLength;
  /// How far ahead of a sweep each buffer is fetched. Hardware prefetchers stop
  /// at page boundaries, and lose track while a block is encoded.
  int64_t prefetchElements;
};

inline constexpr auto isas = std::to_array<Isa>({
    {"avx512", 16, 2, Isa::Family::Avx512, 16, 512},
    {"avx2", 8, 4, Isa::Family::Avx2, 8, 128},
    {"neon", 4, 4, Isa::Family::Neon, 8, 256},
    {"generic", 4, 2, Isa::Family::Generic, 1, 128},
});

/// Null for an unknown name.
inline int knob(const char *n, int d) {
  const char *v = getenv(n);
  return v ? atoi(v) : d;
}
inline const Isa *findIsa(llvm::StringRef name) {
  for (const Isa &isa : isas)
    if (isa.name == name)
      return &isa;
  return nullptr;
}

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_ISA_H
