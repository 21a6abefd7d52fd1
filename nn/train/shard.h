/* A rank's shard of the trained parameters, as pieces that are each updated as one array. */
#ifndef LK_NN_TRAIN_SHARD_H
#define LK_NN_TRAIN_SHARD_H

#include "nn/model/model.h"

/* Consecutive parameters that are treated alike. The padding after each is 0, and stays so. */
typedef struct lk_parameter_range {
    const lk_parameter *first;
    int64_t offset, size;
} lk_parameter_range;

/* What the shard has of one stretch in one bucket; without sharding, the whole stretch. */
typedef struct lk_micro_batch {
    int stretch;
    int64_t offset, size;
    int64_t place; /* within the shard */
} lk_micro_batch;

typedef struct lk_parameter_shard {
    const lk_model *model;
    lk_value sink;
    lk_parameter_range *stretches; /* the same on all ranks */
    lk_micro_batch *pieces;
    int stretch_count, piece_count;
} lk_parameter_shard;

typedef bool lk_likeness(const lk_model *model, const lk_parameter *a, const lk_parameter *b);

/* In the graph's memory, and empty if that fails. */
lk_parameter_shard lk_shard_cut(lk_graph *g, const lk_model *model, const lk_train_buffers *memory,
                                lk_likeness *alike);

/* Given a value for each piece: [stretches], the f64 sums of their squares over all shards. */
lk_value lk_shard_sum_squares(lk_graph *g, const lk_parameter_shard *shard, const lk_value *values);

#endif
