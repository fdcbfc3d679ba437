/* Parameters that are spread over ranks, and the collectives that their host
 * lends. Like abi.h, this is private. */

#ifndef FUSESTEP_SHARDS_H
#define FUSESTEP_SHARDS_H

#include "fusestep/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Divides an axis among a team of ranks. Each in turn takes the length over
 * `members`, rounded up, so the last may get less or nothing. */
typedef struct fusestep_cut {
  int32_t axis;
  /* The host's number for the team. */
  int32_t team;
  int32_t members;
  /* This rank's place in it. */
  int32_t member;
} fusestep_cut;

typedef struct fusestep_shard {
  /* Of the whole weight. */
  int32_t rank;
  const int64_t *shape;
  /* Each divides what those before it have left. */
  int32_t cut_count;
  const fusestep_cut *cuts;
  /* The rank at each choice of one member for each cut, in row-major order. */
  const int32_t *peers;
} fusestep_shard;

/* Says that a parameter's buffers hold this rank's part of it or, with NULL,
 * all of it. Ranks that share parameters must list them in the same order, and
 * step the same ones. */
FUSESTEP_API fusestep_status fusestep_set_shard(fusestep_optimizer *optimizer,
                                                size_t param,
                                                const fusestep_shard *shard);

/* The whole of entry `state` of fusestep_state_layout, which comes first. Bit i
 * of `cuts` is set if cut i divides it; the other cuts' teams repeat it. */
FUSESTEP_API fusestep_status fusestep_whole_state(fusestep_optimizer *optimizer,
                                                  size_t param, size_t state,
                                                  fusestep_tensor *whole,
                                                  uint32_t *cuts);

typedef enum fusestep_combine {
  FUSESTEP_SUM,
  FUSESTEP_MAX,
  FUSESTEP_MIN
} fusestep_combine;

/* A peer's messages are matched in order. One for this very rank is a copy: it
 * is sent and received in the same call. */
typedef struct fusestep_message {
  fusestep_tensor tensor;
  int32_t peer;
  int32_t incoming;
} fusestep_message;

/* These work in the order of the tensors' stream, and return zero unless they
 * fail. */
typedef struct fusestep_collectives {
  void *context;
  int32_t (*fill)(void *context, const fusestep_tensor *tensor, double value);
  int32_t (*all_reduce)(void *context, const fusestep_tensor *tensor,
                        fusestep_combine combine, int32_t team);
  int32_t (*deliver)(void *context, const fusestep_message *messages,
                     size_t count);
} fusestep_collectives;

FUSESTEP_API fusestep_status fusestep_lend_collectives(
    fusestep_optimizer *optimizer, const fusestep_collectives *collectives);

#ifdef __cplusplus
}
#endif

#endif /* FUSESTEP_SHARDS_H */
