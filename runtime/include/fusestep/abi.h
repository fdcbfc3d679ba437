/* The contract between the runtime and whatever supplies its kernels. It is
 * versioned but private: programs use runtime.h and compiler.h. */

#ifndef FUSESTEP_ABI_H
#define FUSESTEP_ABI_H

#include "fusestep/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  /* Of the declarations in this file and of the signature's JSON. */
  FUSESTEP_ABI_VERSION = 1,
  /* Of the plan's JSON. */
  FUSESTEP_PLAN_FORMAT = 1
};

/* The slots of the buffer with the role `facts`. A tensor is a number of
 * matrices; one with fewer than two axes is a single row. The keys are signed
 * 32-bit numbers that stand for the seed and the parameter. Lengths are those
 * of the whole tensor, and the origin numbers a shard's first element. */
enum {
  FUSESTEP_FACT_MATRICES,
  FUSESTEP_FACT_ROWS,
  FUSESTEP_FACT_COLUMNS,
  FUSESTEP_FACT_KEY0,
  FUSESTEP_FACT_KEY1,
  FUSESTEP_FACT_ORIGIN,
  FUSESTEP_FACTS,
  /* So many come first, and are the same for all tensors of one shape. */
  FUSESTEP_LENGTH_FACTS = FUSESTEP_FACT_KEY0
};

/* Where a call's items lie among all that its phase loops over, which form a
 * grid of matrices; see `optim.phase`. */
typedef struct fusestep_place {
  int64_t first;
  int64_t rows;
  int64_t columns;
} fusestep_place;

/* One phase of a plan on the CPU. `buffers` has an address for each of the
 * plan's buffers, in its order, and then that of a fusestep_place. A loop works
 * on `count` items. A buffer that follows the items, or their blocks, already
 * points at the first, which begins a block and a byte; it is contiguous, and
 * need not be aligned. Any other points at its start. The result is zero, or
 * the number, from 1, of one of the phase's requirements that does not hold. */
typedef int32_t (*fusestep_kernel)(void *const *buffers, int64_t count);

/* One variant of a rule. Its provider keeps it alive. */
typedef struct fusestep_program {
  const char *plan;
  /* For the CPU, one for each phase; NULL for those that have no kernel. */
  const fusestep_kernel *kernels;
  size_t kernel_count;
  /* For a GPU, a cubin or PTX, which lasts as long as the process. Its kernels
   * are described in cuda_table.h. */
  const void *image;
} fusestep_program;

typedef struct fusestep_provider {
  uint32_t abi_version;
  /* The rule's hyperparameters, options, states and formats, as JSON. */
  const char *signature;
  void *self;
  /* `settings` are as for fusestep_compile. */
  fusestep_status (*specialize)(void *self, const char *const *settings,
                                fusestep_program *program);
  void (*destroy)(void *self);
} fusestep_provider;

/* Makes a rule. It takes ownership of `provider->self`, even if it fails. */
FUSESTEP_API fusestep_status
fusestep_rule_create(const fusestep_provider *provider, fusestep_rule **rule);

/* The provider's signature, valid as long as the rule. */
FUSESTEP_API const char *fusestep_rule_signature(const fusestep_rule *rule);

/* Zeroes fresh memory for state, as the runtime does its own. */
FUSESTEP_API void fusestep_clear_state(void *memory, size_t bytes);

/* Allocates paged memory as the runtime does for its own state; on a GPU it is
 * not cleared. `owner` is for fusestep_paged_free. */
FUSESTEP_API fusestep_status fusestep_paged_allocate(fusestep_device device,
                                                     size_t bytes,
                                                     void **memory,
                                                     void **owner);
FUSESTEP_API void fusestep_paged_free(void *owner);

typedef enum fusestep_nvrtc_output {
  FUSESTEP_NVRTC_PTX,
  FUSESTEP_NVRTC_CUBIN,
  /* A cubin, or PTX for an architecture that is newer than NVRTC. */
  FUSESTEP_NVRTC_LOADABLE,
  /* What ptxas says of each kernel's registers and spills. */
  FUSESTEP_NVRTC_REPORT,
  /* NVRTC's version and path; nothing is compiled. */
  FUSESTEP_NVRTC_IDENTITY
} fusestep_nvrtc_output;

/* Compiles CUDA C++ for an architecture such as "sm_90". The result is valid
 * until this thread's next call. */
FUSESTEP_API fusestep_status fusestep_nvrtc_compile(
    const char *source, const char *arch, fusestep_nvrtc_output output,
    const char **data, size_t *size);

/* Returns the routine with a name such as "sgemm_", or NULL. Their types are in
 * blas.hpp. It is also asked for the functions that set thread counts. */
typedef void *(*fusestep_find_routine)(const char *name);

/* Lends the process's BLAS and LAPACK, in place of the system's. `find` is not
 * called until a rule needs them, and is passed over if it has no sgemm_. */
FUSESTEP_API void fusestep_lend_blas(fusestep_find_routine find);

/* Sets this thread's fusestep_last_error, and returns `status`. */
FUSESTEP_API fusestep_status fusestep_fail(fusestep_status status,
                                           const char *message);

#ifdef __cplusplus
}
#endif

#endif /* FUSESTEP_ABI_H */
