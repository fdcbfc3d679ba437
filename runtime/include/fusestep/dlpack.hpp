// DLPack, for C++.

#ifndef FUSESTEP_DLPACK_HPP
#define FUSESTEP_DLPACK_HPP

#include "fusestep/dlpack.h"
#include "fusestep/runtime.hpp"

namespace fusestep {

/// A view of the source's memory. The descriptor is not needed afterwards.
inline Tensor fromDlpack(const DLTensor &source) {
  fusestep_tensor found{};
  check(fusestep_from_dlpack(&source, &found));
  const Tensor view(
      found.data, found.dtype, {found.shape, found.shape + found.rank},
      {found.strides, found.strides ? found.strides + found.rank : nullptr});
  return found.device.kind == FUSESTEP_CUDA ? view.onGpu(found.device.index)
                                            : view;
}

} // namespace fusestep

#endif // FUSESTEP_DLPACK_HPP
