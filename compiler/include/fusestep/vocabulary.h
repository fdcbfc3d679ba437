/* What a front end must know to write specs. It is private to the Python
 * package, and may change with any release. */

#ifndef FUSESTEP_VOCABULARY_H
#define FUSESTEP_VOCABULARY_H

#include "fusestep/compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Writes a JSON object with a key for each function that an expression can
 * call. Its value is the shipped file to import, or "" if it is built in. */
FUSESTEP_API fusestep_status fusestep_list_functions(fusestep_writer write,
                                                     void *context);

#ifdef __cplusplus
}
#endif

#endif /* FUSESTEP_VOCABULARY_H */
