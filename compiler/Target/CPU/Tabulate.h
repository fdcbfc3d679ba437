// Replaces arithmetic on a code with a table, where a CPU reads those quickly.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_TABULATE_H
#define FUSESTEP_COMPILER_TARGET_CPU_TABULATE_H

#include "compiler/Target/CPU/Isa.h"
#include "dialect/IR/Optim.h"

namespace fusestep::cpu {

/// An f32 that depends on nothing but one 4- or 8-bit code becomes an
/// `optim.lookup`, if that is less work. The table is filled by the very
/// operations that it replaces, so no bit of a result changes.
void tabulateCodes(optim::PhaseOp phase, const Isa &isa);

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_TABULATE_H
