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

/* The channels of one variable. */
typedef struct lk_channel_range {
    int axis;             /* of the variable, or 0 if it has one channel and no axis for it */
    int64_t first, count; /* among those of the stack */
} lk_channel_range;

/* What the variable has of a box of the stack. It may be empty. */
lk_hyperslab lk_variable_box(lk_channel_range range, const lk_hyperslab *box);

/* Copies values of `size` bytes between a box of the stack and that box of the variable. */
void lk_variable_copy(lk_channel_range range, const lk_hyperslab *box, int64_t size,
                      const char *from, char *to, bool to_stack);

#endif
