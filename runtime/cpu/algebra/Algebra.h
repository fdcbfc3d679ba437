// Linear algebra on the CPU; docs/linear-algebra.md has the methods.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_ALGEBRA_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_ALGEBRA_H

#include "runtime/core/LinearAlgebra.h"

#include <functional>
#include <memory>

namespace fusestep::runtime::cpu {

/// The optimizer's parallel region. `run` may call a task on fewer threads than
/// are wanted.
struct Threads {
  int32_t count;
  std::function<void(void (*task)(void *), void *argument, int32_t wanted)> run;
};

/// Opens no library until a call is prepared. Calls come from outside any
/// parallel region, and `threads` is asked anew for each.
std::unique_ptr<LinearAlgebra> createAlgebra(std::function<Threads()> threads);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_ALGEBRA_H
