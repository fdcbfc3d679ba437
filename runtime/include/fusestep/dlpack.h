/* Buffers from any library that speaks DLPack, of version 0.6 or later. */

#ifndef FUSESTEP_DLPACK_H
#define FUSESTEP_DLPACK_H

#include "fusestep/runtime.h"

/* A framework's own copy of this header will do, if it is included first. */
#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Describes `source` for any function that takes a fusestep_tensor. Nothing is
 * copied or owned: `tensor` points at the source's data, shape and strides. */
FUSESTEP_API fusestep_status fusestep_from_dlpack(const DLTensor *source,
                                                  fusestep_tensor *tensor);

#ifdef __cplusplus
}
#endif

#endif /* FUSESTEP_DLPACK_H */
