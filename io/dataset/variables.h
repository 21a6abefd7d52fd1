/* A shard whose last axis holds the channels of several variables. Each variable is a part of it,
 * and gives one channel, or one for each entry along its `channel_axis`. */
#ifndef LK_IO_DATASET_VARIABLES_H
#define LK_IO_DATASET_VARIABLES_H

#include "io/dataset/table.h"

/* Gives a new shard its parts, each with only its array's `path`. The caller opens them. Without
 * the key `variables`, `path` is the only variable, and otherwise it is their group. */
lk_status lk_variables_begin(lk_data_table *table, hid_t file, const char *path, lk_shard *shard);

/* Once they are open: checks that they agree, and names the table's columns, as in z_500. */
lk_status lk_variables_stack(lk_data_table *table, lk_shard *shard);

static inline int64_t lk_variable_channels(const lk_shard *part)
{
    return part->channel_axis ? part->shape.dims[part->channel_axis] : 1;
}

/* The last name in its path. */
const char *lk_variable_name(const lk_shard *part);

/* What a variable has of a box of the stack, whose channels start at `first` among the stack's. It
 * may be empty. */
lk_hyperslab lk_variable_box(const lk_shard *part, int64_t first, const lk_hyperslab *box);

/* Copies between the values of that box and those of the stack's box, in either direction. */
typedef struct lk_channel_copy {
    const lk_shard *part;
    int64_t first;
    const lk_hyperslab *box;
    int64_t size; /* of a value */
} lk_channel_copy;

void lk_variable_to_stack(const lk_channel_copy *copy, const char *variable, char *stack);
void lk_variable_from_stack(const lk_channel_copy *copy, const char *stack, char *variable);

#endif
