// The file that fusestep_save writes.

#ifndef FUSESTEP_RUNTIME_CORE_SAVEDSTATE_H
#define FUSESTEP_RUNTIME_CORE_SAVEDSTATE_H

#include "runtime/core/Optimizer.h"

namespace fusestep::runtime {

void saveState(Optimizer &optimizer, const std::string &path);

/// Checks the whole file before it changes the optimizer.
void restoreState(Optimizer &optimizer, const std::string &path);

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_SAVEDSTATE_H
