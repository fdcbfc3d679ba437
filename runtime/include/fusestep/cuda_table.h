/* The table in GPU memory through which a kernel covers a list of tensors. Like
 * abi.h, this is private. Every entry is a 64-bit word.
 *
 * A kernel's one parameter is the address of a header. Jobs follow it: each is
 * the fixed words below, then an address for each of the plan's buffers. */

#ifndef FUSESTEP_CUDA_TABLE_H
#define FUSESTEP_CUDA_TABLE_H

enum {
  /* Threads in a block, for every kernel. A scalar kernel has a thread for each
   * job, and a sweep a block for each chunk. */
  FUSESTEP_CUDA_THREADS = 128,
  FUSESTEP_CUDA_CHUNK = 8192,
  /* What a sweep's fast kernel needs of every tensor's address. */
  FUSESTEP_CUDA_ALIGNMENT = 16
};

enum { FUSESTEP_HEADER_JOBS, FUSESTEP_HEADER_WORDS };

enum {
  /* The number of chunks in the jobs before this one. */
  FUSESTEP_JOB_FIRST_CHUNK,
  FUSESTEP_JOB_ELEMENTS,
  /* The address of the step count, which the scalar kernel raises. */
  FUSESTEP_JOB_COUNTER,
  /* For the strided kernel, the address of a word for each of the plan's
   * buffers: zero if it is contiguous, or else the address of its rank followed
   * by a length and a stride for each axis, the last axis first. */
  FUSESTEP_JOB_LAYOUTS,
  FUSESTEP_JOB_WORDS
};

/* The buffer of hyperparameters has two words for each: one of these, and the
 * bits of the f64 or the address of the value. */
enum { FUSESTEP_HYPER_VALUE, FUSESTEP_HYPER_AT_F32, FUSESTEP_HYPER_AT_F64 };

#endif /* FUSESTEP_CUDA_TABLE_H */
