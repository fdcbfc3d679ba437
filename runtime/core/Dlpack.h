// DLPack's description of a tensor, in the runtime's terms.

#ifndef FUSESTEP_RUNTIME_CORE_DLPACK_H
#define FUSESTEP_RUNTIME_CORE_DLPACK_H

#include "fusestep/dlpack.h"

namespace fusestep::runtime {

fusestep_tensor fromDlpack(const DLTensor &source);

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_DLPACK_H
