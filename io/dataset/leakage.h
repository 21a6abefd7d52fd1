/* Which rows a model's weights were trained on, and whether a validation set has any of them. */
#ifndef LK_IO_DATASET_LEAKAGE_H
#define LK_IO_DATASET_LEAKAGE_H

#include "io/dataset/split.h"

/* What one field has read of one shard. Checkpoints store it as it is. */
typedef struct lk_trained_shard {
    uint64_t signature;
    int64_t signed_rows; /* the `end` of that signature, a power of two */
    uint64_t probes[2];  /* of two rows, by which we can tell that rows have moved */
    lk_shard_part part;
    uint64_t path, inode; /* hashes of where it lay */
    int64_t is_inherited; /* from a run that this one started from */
} lk_trained_shard;

typedef struct lk_trained_shards {
    lk_trained_shard *items;
    int64_t count;
} lk_trained_shards;

/* Lists all that a training split reads. */
lk_status lk_trained_list(lk_region *region, const lk_data_split *split,
                          lk_trained_shards *trained);

/* Adds what an earlier run's weights had seen, but for what is listed already. */
lk_status lk_trained_inherit(lk_region *region, lk_trained_shards *trained,
                             const lk_trained_shards *earlier, bool was_trained);

/* The name of a shard that lies where it did and has other values, or NULL. This catches one among
 * many that the sample of a field's fingerprint misses. */
lk_status lk_trained_find_changed(const lk_trained_shards *trained, const lk_data_split *split,
                                  const char **changed);

typedef enum lk_field_role {
    LK_FIELD_IGNORED,
    LK_FIELD_INPUT,
    LK_FIELD_OTHER, /* a target, a mask or a weight, which different examples may well share */
} lk_field_role;

typedef struct lk_leak {
    const lk_source *source; /* NULL if there is no leak */
    const char *shard;
    int64_t row;
    bool is_inherited;
    bool has_moved; /* the row was trained on elsewhere in this shard, so any other may have been */

    /* Even without a leak: an input that has other values now, at rows that an earlier run trained
     * on. They may be new examples, or the old ones in other units. */
    const char *rewritten;
} lk_leak;

/* Looks for a row of the validation split among the trained ones. It has a role for each field. */
lk_status lk_find_leak(const lk_trained_shards *trained, const lk_data_split *validation,
                       const lk_field_role *roles, lk_leak *leak);

#endif
