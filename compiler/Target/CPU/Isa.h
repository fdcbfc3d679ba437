// What the vector code must know about an instruction set.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_ISA_H
#define FUSESTEP_COMPILER_TARGET_CPU_ISA_H

#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>

namespace fusestep::cpu {

struct Isa {
  /// The instruction that reads a table held in registers.
  enum class Permute : uint8_t { None, Avx2, Avx512, Neon };

  llvm::StringLiteral name;
  /// f32 lanes in a register.
  unsigned lanes;
  /// Registers' worth of elements in one trip of a main loop. Independent
  /// chains hide the latency of division and of permutes.
  unsigned interleave;
  Permute permute;
  /// The entries that one permute can choose from.
  unsigned tableLength;
};

inline constexpr auto isas = std::to_array<Isa>({
    {"avx512", 16, 2, Isa::Permute::Avx512, 16},
    {"avx2", 8, 2, Isa::Permute::Avx2, 8},
    {"neon", 4, 4, Isa::Permute::Neon, 8},
    {"generic", 4, 1, Isa::Permute::None, 1},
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
