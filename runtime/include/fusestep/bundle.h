/* Rules that were compiled ahead of time, by `fusestep compile --emit=bundle`.
 * The runtime runs them without the compiler. A bundle holds machine code:
 * trust it as you would a shared library. */

#ifndef FUSESTEP_BUNDLE_H
#define FUSESTEP_BUNDLE_H

#include "fusestep/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads and checks a bundle, and chooses its code for this CPU. The file is not
 * needed afterwards. The caller releases the rule with fusestep_rule_release.
 *
 * Settings that the bundle was not compiled for fail with FUSESTEP_UNSUPPORTED
 * where they would otherwise compile, as in fusestep_prepare. */
FUSESTEP_API fusestep_status fusestep_bundle_open(const char *path,
                                                  fusestep_rule **rule);

/* Likewise for the bytes of a bundle, at any alignment. They are copied. */
FUSESTEP_API fusestep_status fusestep_bundle_open_memory(const void *data,
                                                         size_t size,
                                                         fusestep_rule **rule);

#ifdef __cplusplus
}
#endif

#endif /* FUSESTEP_BUNDLE_H */
