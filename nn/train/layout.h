/* Where each parameter and each gradient lies in the flat buffers of one rank.
 *
 *     parameters   | trained, in the order of their layers | zeros | the others |
 *     gradients    | bucket 0      | bucket 1      | bucket 2      | statistics | losses | flags |
 *     moments      | shard | shard | shard |
 *     average      | trained |
 *     history      | trained | trained | ... | working vectors |
 *
 * Gradients are exchanged in buckets of one size, and each rank reduces one slice of each. It
 * updates its shard and keeps the moments of that: its slice of each bucket, or else everything. */
#ifndef LK_NN_TRAIN_LAYOUT_H
#define LK_NN_TRAIN_LAYOUT_H

#include "nn/model/model.h"

enum { LK_BLOCK = 64 }; /* elements; parameters and slices start and end on whole blocks */

enum { LK_LOGGED_TERMS = 32 }; /* of several losses, a step reports so many apart */

/* The working vectors of L-BFGS. */
enum { LK_LBFGS_START, LK_LBFGS_S, LK_LBFGS_Y, LK_LBFGS_VECTORS };

/* What a rank can ask of all others, at no cost, along with its gradients. */
enum { LK_CONTROL_FAIL, LK_CONTROL_SAVE, LK_CONTROL_STOP, LK_CONTROL_COUNT };

/* One of the ranks of a launch. Inference needs only `.ranks = 1`. */
typedef struct lk_placement {
    int rank, ranks;
    bool on_gpus, on_one_node;
    const char *shard_optimizer; /* "true", "false" or "auto"; NULL is "false" */
} lk_placement;

/* Sizes and offsets count elements of the model's type. */
typedef struct lk_buffer_layout {
    const lk_model *model;
    int rank, ranks;
    bool sharded;
    int64_t buckets, bucket_size;
    int64_t shard_start, shard_size; /* within a bucket */
    int64_t trained_size, parameters_size, gradients_size;

    /* For each parameter. Among the gradients, a statistic has a weighted sum and then the sum of
     * the weights. */
    struct lk_offsets {
        int64_t value, gradient;
    } * offsets;
} lk_buffer_layout;

/* The offsets go into `region`. The model must outlive the layout. */
lk_status lk_layout_create(lk_region *region, const lk_model *model, lk_placement placement,
                           lk_buffer_layout *layout);

static inline int64_t lk_layout_bytes(const lk_buffer_layout *layout, int64_t elements)
{
    return elements * lk_dtypes[layout->model->dtype].size;
}

static inline int64_t lk_layout_bucketed_size(const lk_buffer_layout *layout)
{
    return layout->buckets * layout->bucket_size;
}

static inline int64_t lk_layout_average_size(const lk_buffer_layout *layout)
{
    return layout->model->ema ? layout->trained_size : 0;
}

static inline int64_t lk_layout_history_size(const lk_buffer_layout *layout)
{
    int64_t pairs = layout->model->history_size;
    return pairs ? (2 * pairs + LK_LBFGS_VECTORS) * layout->trained_size : 0;
}

/* All that a rank keeps from step to step besides the parameters. */
int64_t lk_layout_optimizer_size(const lk_buffer_layout *layout);

/* The most that a checkpoint holds. */
int64_t lk_layout_saved_size(const lk_buffer_layout *layout);

static inline int lk_layout_term_count(const lk_buffer_layout *layout)
{
    return (int)lk_imin(lk_model_loss_terms(layout->model), LK_LOGGED_TERMS);
}

/* Of the total. Its terms lie just before it. */
static inline int64_t lk_layout_loss_offset(const lk_buffer_layout *layout)
{
    return layout->gradients_size - LK_CONTROL_COUNT - 1;
}

/* A parameter in a buffer that is laid out as the parameters are, on the host or the device. */
static inline lk_tensor lk_layout_parameter(const lk_buffer_layout *layout, void *buffer,
                                            const lk_parameter *p)
{
    int64_t offset = layout->offsets[p - layout->model->parameters].value;
    return (lk_tensor){.data = (char *)buffer + lk_layout_bytes(layout, offset),
                       .dtype = p->dtype,
                       .shape = p->shape};
}

/* Rows of the losses' counts: one for each micro-batch under train.bitwise, and otherwise one. */
int64_t lk_layout_count_rows(const lk_buffer_layout *layout);

#endif
