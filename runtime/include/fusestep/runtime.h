/* The runtime's C API: steps an optimizer over the caller's buffers.
 *
 * A function that fails changes nothing, and leaves the cause in
 * fusestep_last_error. One thread at a time may use an optimizer; rules may be
 * shared freely. Strings and descriptors are copied, but the memory that a
 * tensor points to stays the caller's and must be valid at each step. */

#ifndef FUSESTEP_RUNTIME_H
#define FUSESTEP_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#define FUSESTEP_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum fusestep_status {
  FUSESTEP_OK = 0,
  /* A wrong argument, buffer or saved state. */
  FUSESTEP_INVALID = 1,
  /* A reasonable request that fusestep does not serve. */
  FUSESTEP_UNSUPPORTED = 2,
  /* A spec that cannot be read or compiled. */
  FUSESTEP_BAD_SPEC = 3,
  FUSESTEP_OUT_OF_MEMORY = 4,
  /* The operating system or CUDA refused something, or CUDA is missing. */
  FUSESTEP_SYSTEM = 5
} fusestep_status;

/* The message of this thread's last failure, valid until its next. */
FUSESTEP_API const char *fusestep_last_error(void);

typedef enum fusestep_dtype {
  FUSESTEP_F32 = 0,
  FUSESTEP_BF16 = 1,
  FUSESTEP_F16 = 2,
  FUSESTEP_U8 = 3,
  FUSESTEP_I64 = 4,
  FUSESTEP_F64 = 5
} fusestep_dtype;

typedef enum fusestep_device_kind {
  FUSESTEP_CPU = 0,
  FUSESTEP_CUDA = 1
} fusestep_device_kind;

/* All zeros is the CPU. A GPU is used through its primary context, as by the
 * CUDA runtime and PyTorch. */
typedef struct fusestep_device {
  fusestep_device_kind kind;
  int32_t index;
} fusestep_device;

typedef struct fusestep_tensor {
  void *data;
  fusestep_dtype dtype;
  int32_t rank;
  const int64_t *shape;
  /* In elements; NULL for row-major order with no gaps. */
  const int64_t *strides;
  fusestep_device device;
} fusestep_tensor;

/* An update rule, from fusestep_rule_load in compiler.h. */
typedef struct fusestep_rule fusestep_rule;

/* Optimizers that use the rule keep it alive. NULL is allowed. */
FUSESTEP_API void fusestep_rule_release(fusestep_rule *rule);

typedef struct fusestep_optimizer fusestep_optimizer;

FUSESTEP_API fusestep_status fusestep_optimizer_create(
    const fusestep_rule *rule, fusestep_optimizer **optimizer);

/* NULL is allowed. */
FUSESTEP_API void fusestep_optimizer_destroy(fusestep_optimizer *optimizer);

/* Groups and their settings */

/* Adds a group with the rule's defaults and f32 state. Groups are numbered from
 * 0; `group`, unless NULL, receives the number. */
FUSESTEP_API fusestep_status fusestep_add_group(fusestep_optimizer *optimizer,
                                                size_t *group);

/* Sets a hyperparameter for the next step; `count` is the length of its tuple,
 * or 1. NaN unsets an optional one. A new value compiles nothing.
 *
 * Every rule has the optional "max_grad_norm". The groups that set it share one
 * norm, over all of their gradients, and each scales its own down by it. */
FUSESTEP_API fusestep_status fusestep_set_hyper(fusestep_optimizer *optimizer,
                                                size_t group, const char *name,
                                                const double *values,
                                                size_t count);

/* Makes kernels read a hyperparameter, which must not be a tuple, from one f32
 * or f64 on a GPU, so that it can change between replays of a captured step.
 * All of the group's steps must then run on that GPU. The value is not checked
 * against the rule's range or requirements. fusestep_set_hyper undoes this. */
FUSESTEP_API fusestep_status fusestep_bind_hyper(fusestep_optimizer *optimizer,
                                                 size_t group, const char *name,
                                                 const fusestep_tensor *value);

/* The values of the option "master_weights". */
enum {
  FUSESTEP_NO_MASTER = 0,
  /* A 16-bit weight has a copy in f32, as the state "master_weight". */
  FUSESTEP_MASTER_F32 = 1,
  /* It has 8 more bits, as the state "master_correction". */
  FUSESTEP_MASTER_SPLIT = 2
};

/* Sets one of the rule's options, a switch to 0 or 1, or one of these:
 *
 * "min_8bit_size"   Tensors with fewer elements, by default 4096, keep f32 in
 *                   place of a quantized format.
 * "stochastic"      1 rounds 16-bit weights and narrow state stochastically.
 * "seed"            With a parameter's number, its step and an element's index,
 *                   it decides the random bits. By default 0.
 * "master_weights"  See above.
 * "flatten_from"    A tensor with at least so many axes is one matrix: its
 *                   first axis by all the rest. The default, 0, means never.
 * "is_paged"        1 puts new state of tensors with 100,000 elements or more
 *                   in managed memory on a GPU, or else in a mapped file.
 * "offload"         1 keeps state on the host, and steps there, for weights on
 *                   a GPU. Such a step waits for the gradients, and needs
 *                   contiguous weights that do not overlap. */
FUSESTEP_API fusestep_status fusestep_set_option(fusestep_optimizer *optimizer,
                                                 size_t group, const char *name,
                                                 int64_t value);

/* Chooses how one state is stored or, if `state` is NULL, all. `format` is
 * "f32", "bf16", "f16", "mulaw8", "dynamic8", "fp8", "mulaw4", one that the
 * spec defines, "weight" (the weight's type) or "auto" (bf16 for bf16 weights
 * with no master, else f32). State that already exists in another format makes
 * the next step fail. */
FUSESTEP_API fusestep_status
fusestep_set_state_format(fusestep_optimizer *optimizer, size_t group,
                          const char *state, const char *format);

/* Parameters and their buffers */

/* Adds a weight of type f32, bf16 or f16; if NULL, bind it later. `name`,
 * unless NULL, appears in messages. Parameters are numbered from 0 across all
 * groups; `param`, unless NULL, receives the number. */
FUSESTEP_API fusestep_status fusestep_add_param(fusestep_optimizer *optimizer,
                                                size_t group, const char *name,
                                                const fusestep_tensor *weight,
                                                size_t *param);

/* Points one of a parameter's buffers at `tensor`, or with NULL at nothing:
 *
 *   "param"  The weight.
 *   "grad"   Its gradient, which is only read. Without one it is not stepped.
 *   "copy"   A tensor that receives the new weight, rounded to its own type.
 *            It may be on a GPU although the weight is not.
 *   others   State, as listed by fusestep_state_layout, all zero at first. The
 *            runtime allocates whatever the caller does not bind.
 *
 * Types and shapes are checked at the next step. */
FUSESTEP_API fusestep_status fusestep_bind(fusestep_optimizer *optimizer,
                                           size_t param, const char *buffer,
                                           const fusestep_tensor *tensor);

typedef struct fusestep_state {
  const char *name;
  /* The type, shape and device, and the memory if there is any yet. */
  fusestep_tensor tensor;
  /* Whether the group's settings ask for this buffer to be paged. */
  int32_t paged;
  /* Whether it has a value for each element, and so may have any strides. */
  int32_t per_element;
} fusestep_state;

/* Lists the state that a parameter needs under its group's settings, beginning
 * with the step count "step". It may compile. The list is valid until the next
 * call with this optimizer, other than of fusestep_bind. */
FUSESTEP_API fusestep_status
fusestep_state_layout(fusestep_optimizer *optimizer, size_t param,
                      const fusestep_state **states, size_t *count);

/* Likewise for the state that a group holds as a whole: one f64 for each name,
 * on the device that steps the group. The list is empty until one of its
 * weights is bound. With "max_grad_norm" it has "grad_norm", the norm that the
 * last step found. */
FUSESTEP_API fusestep_status
fusestep_group_state_layout(fusestep_optimizer *optimizer, size_t group,
                            const fusestep_state **states, size_t *count);

/* Points one of those at `tensor`, or with NULL at nothing. The runtime
 * allocates whatever the caller does not bind. */
FUSESTEP_API fusestep_status fusestep_bind_group(fusestep_optimizer *optimizer,
                                                 size_t group, const char *name,
                                                 const fusestep_tensor *tensor);

/* Stepping */

/* Compiles what the next step will need and checks the settings, so that
 * neither waits for that step. Gradients are not needed. */
FUSESTEP_API fusestep_status fusestep_prepare(fusestep_optimizer *optimizer);

/* Updates every parameter that has a gradient. Work for a GPU is only queued,
 * on that GPU's stream. Once its state exists it may be captured in a graph,
 * unless it is paged or involves the host. If CUDA or a library fails part way,
 * some work may have been done. */
FUSESTEP_API fusestep_status fusestep_step(fusestep_optimizer *optimizer);

/* Updates one parameter now, so that its gradient can be released. What its
 * group does as a whole waits for fusestep_step, before which the gradient must
 * be unbound. This is refused if an update needs other tensors' gradients, as
 * with "max_grad_norm". */
FUSESTEP_API fusestep_status fusestep_step_param(fusestep_optimizer *optimizer,
                                                 size_t param);

/* Makes later steps divide gradients by `scale`, and change nothing while
 * `overflow` is not zero. Each is one f32 that is read at every step, or NULL.
 * If they are on the GPU that runs the whole step, the host does not wait. */
FUSESTEP_API fusestep_status fusestep_set_loss_scale(
    fusestep_optimizer *optimizer, const fusestep_tensor *scale,
    const fusestep_tensor *overflow);

/* Sets the CUstream, or cudaStream_t, for one GPU's work; at first it is NULL,
 * the default stream. */
FUSESTEP_API fusestep_status fusestep_set_stream(fusestep_optimizer *optimizer,
                                                 int32_t gpu, void *stream);

/* Calls `task(argument)` on one or more threads at once, ideally `threads`, and
 * returns when all calls have. */
typedef void (*fusestep_parallel)(void *context, void (*task)(void *),
                                  void *argument, int32_t threads);

/* Sets the number of threads; 0, the default, means one for each available CPU.
 * They are the runtime's own unless `parallel` lends the host's. Results depend
 * on neither. */
FUSESTEP_API fusestep_status fusestep_set_threads(fusestep_optimizer *optimizer,
                                                  int32_t threads,
                                                  fusestep_parallel parallel,
                                                  void *context);

/* Saved state */

/* Writes the hyperparameters, step counts and state, but not the weights. An
 * existing file is replaced only once the new one is complete. */
FUSESTEP_API fusestep_status fusestep_save(fusestep_optimizer *optimizer,
                                           const char *path);

/* Reads such a file into an optimizer with the same rule, options, formats,
 * groups and shapes. A hyperparameter that is bound to a tensor stays so, and
 * the tensor is not written. */
FUSESTEP_API fusestep_status fusestep_restore(fusestep_optimizer *optimizer,
                                              const char *path);

#ifdef __cplusplus
}
#endif

#endif /* FUSESTEP_RUNTIME_H */
