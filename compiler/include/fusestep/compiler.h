/* The compiler's C API. Link libfusestep_compiler, which holds its own LLVM and
 * exports only these functions. Any thread may call them. */

#ifndef FUSESTEP_COMPILER_H
#define FUSESTEP_COMPILER_H

#include "fusestep/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads and checks a rule: the name of a shipped one, the path of a spec file,
 * or the text of a spec, which is any string that holds "optim.rule @". Its
 * kernels are compiled when an optimizer first needs them. The caller releases
 * it with fusestep_rule_release. */
FUSESTEP_API fusestep_status fusestep_rule_load(const char *name_or_path,
                                                fusestep_rule **rule);

/* Receives a function's output: all in one call, unless that says otherwise. */
typedef void (*fusestep_writer)(void *context, const char *data, size_t size);

/* Compiles a rule without running it. `settings` is a list of "key=value"
 * strings that ends with NULL. The keys are the flags of `fusestep compile`:
 * target, arch, dtype, grad-dtype, copy-dtype, state-format, option, axes,
 * trait, rounding, master-weights, sharded and emit, and with no value clip and
 * unscale. "emit=explain" gives the text of `fusestep explain`. */
FUSESTEP_API fusestep_status fusestep_compile(const char *name_or_path,
                                              const char *const *settings,
                                              fusestep_writer write,
                                              void *context);

/* Runs a rule on the CPU beside an f64 interpreter, and writes the report of
 * `fusestep check` a few lines at a time. The keys of `settings` are dtype,
 * state-format, option, hyper and no-timing. A rule that fails the check gives
 * FUSESTEP_INVALID. */
FUSESTEP_API fusestep_status fusestep_check(const char *name_or_path,
                                            const char *const *settings,
                                            fusestep_writer write,
                                            void *context);

/* Lists the shipped rules, one a line, name first. */
FUSESTEP_API fusestep_status fusestep_list_rules(fusestep_writer write,
                                                 void *context);

#ifdef __cplusplus
}
#endif

#endif /* FUSESTEP_COMPILER_H */
