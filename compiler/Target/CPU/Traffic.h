// What a phase reads and writes, and the shape of loop that suits it.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_TRAFFIC_H
#define FUSESTEP_COMPILER_TARGET_CPU_TRAFFIC_H

#include "compiler/Target/CPU/Isa.h"
#include "compiler/Target/CPU/Stages.h"

namespace fusestep::cpu {

class Traffic {
public:
  /// The lanes of a main loop's trip, and of the parts that it does in turn.
  struct Widths {
    unsigned trip, part;
  };

  Traffic(optim::PhaseOp phase, const Isa &isa);

  /// The most items that share a byte.
  [[nodiscard]] unsigned getGranule() const;
  [[nodiscard]] bool isOnlyBFloat() const;
  [[nodiscard]] const Isa::Pace &getPace() const;
  [[nodiscard]] Widths getWidths(const Stages &stages,
                                 const Stage &stage) const;

  /// Those that the phase touches and that are not uniform.
  const llvm::SmallVector<optim::BufferOp> buffers;

private:
  const Isa &isa;
  bool stores;
};

/// Whether it loads codes, or looks loaded codes up. That is done for a whole
/// trip at once.
bool readsCodes(mlir::Operation *op);

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_TRAFFIC_H
