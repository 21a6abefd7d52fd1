/* A rank's shard of the trained parameters, as segments that are each updated as one array. */
#ifndef LK_NN_TRAIN_SHARD_H
#define LK_NN_TRAIN_SHARD_H

#include "nn/train/buffers.h"

/* Consecutive parameters that are treated alike. The padding after each is 0, and stays so. */
typedef struct lk_parameter_range {
    const lk_parameter *first;
    int64_t offset, size;
} lk_parameter_range;

/* Consecutive elements that the shard has of one range; without sharding, the whole range. */
typedef struct lk_shard_segment {
    int range;
    int64_t offset, size; /* in a buffer that has all parameters */
    int64_t shard_offset; /* in one that has only the shard */
} lk_shard_segment;

typedef struct lk_parameter_shard {
    const lk_buffer_layout *layout;
    lk_value sink;
    lk_parameter_range *ranges; /* the same on all ranks */
    lk_shard_segment *segments;
    int range_count, segment_count;
} lk_parameter_shard;

typedef bool lk_same_treatment(const lk_model *model, const lk_parameter *a, const lk_parameter *b);

/* In the graph's memory, and empty if that fails. */
lk_parameter_shard lk_shard_cut(lk_graph *g, const lk_buffer_layout *layout,
                                const lk_train_buffers *buffers, lk_same_treatment *alike);

/* Given a value for each segment: [ranges], the f64 sums of their squares over all shards. */
lk_value lk_shard_sum_squares(lk_graph *g, const lk_parameter_shard *shard, const lk_value *values);

#endif
