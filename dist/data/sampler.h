/* Which examples make a batch, and which of them fall to a rank. Both are pure functions, so a run
 * can continue anywhere, on any number of ranks, without replaying anything. */
#ifndef LK_DIST_DATA_SAMPLER_H
#define LK_DIST_DATA_SAMPLER_H

#include <stdbool.h>
#include <stdint.h>

/* Recorded in checkpoints. Any change to the shuffle needs a new one. */
enum { LK_SHUFFLE_VERSION = 1, LK_SHUFFLE_ROUNDS = 8 };

/* The order of one epoch. With only `examples` set, it is the order of the file. */
typedef struct lk_sampler {
    int64_t examples;
    int64_t block, blocks; /* so many runs of so many examples are permuted, */
    int64_t rest_at;       /* and the short run that is left over comes at this position */
    int bits;              /* of the permuted numbers; 0 if there is no shuffling */
    uint64_t keys[LK_SHUFFLE_ROUNDS];
    uint64_t patch_key; /* of the epoch's random patches; 0 for the central ones */
} lk_sampler;

/* Runs of `block` examples stay together. */
lk_sampler lk_sampler_shuffled(int64_t examples, int64_t block, uint64_t seed, int64_t epoch);
bool lk_sampler_equal(const lk_sampler *a, const lk_sampler *b);
int64_t lk_sampler_at(const lk_sampler *sampler, int64_t position);

/* A rank's part of a batch: consecutive examples. */
typedef struct lk_local_batch {
    int64_t first, count, micro_batch_size;
} lk_local_batch;

/* Micro-batches are assigned whole. Without them (size 0) the parts differ by one example at most.
 */
lk_local_batch lk_local_batch_of(int64_t examples, int64_t micro_batch_size, int rank, int ranks);

/* There is at least one: a rank without examples still joins every collective. */
int64_t lk_count_micro_batches(const lk_local_batch *batch);
int64_t lk_micro_batch_rows(const lk_local_batch *batch, int64_t index); /* 0 beyond the last */

#endif
