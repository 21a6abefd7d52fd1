/* Where each parameter and each gradient lies in the flat buffers of one rank.
 *
 *     parameters   | trained, in the order of their layers | zeros | fixed | statistics |
 *     gradients    | bucket 0      | bucket 1      | bucket 2      | statistics | losses | flags |
 *     moments      | shard | shard | shard |
 *     average      | trained |
 *     history      | trained | trained | ... | working vectors |
 *
 * Gradients are exchanged in buckets of one size, and each rank reduces one slice of each. It
 * updates its shard and keeps the moments of that: its slice of each bucket, or else everything.
 *
 * With sharded parameters, the trained and the fixed ones are joined into flat parameters, which
 * end where layers do. All buffers then have only the rank's slice of each of those:
 *
 *     parameters   | slice | slice | slice | slices of fixed ones | statistics |
 *     gradients    | slice | slice | slice | statistics | losses | flags |
 *
 * Under train.bitwise the gradients stay whole, since its sums follow the micro-batches. */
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
    bool shard_parameters;
} lk_placement;

/* Consecutive parameters that are all-gathered as one array, of a slice from each rank. */
typedef struct lk_flat_parameter {
    int first, end;       /* the range of the model's parameters that it has its own from */
    int64_t offset;       /* where it would start if nothing were sharded */
    int64_t slice;        /* those of the last ranks end in zeros */
    int64_t shard_offset; /* of the rank's slice */
    bool is_trained;
} lk_flat_parameter;

/* Sizes and offsets count elements of the model's type. */
typedef struct lk_buffer_layout {
    const lk_model *model;
    int rank, ranks;
    bool sharded; /* the optimizer alone, by buckets */
    bool shards_parameters, shards_gradients;
    int64_t buckets, bucket_size;
    int64_t shard_start, shard_size; /* within a bucket */
    int64_t trained_size, parameters_size, gradients_size, moment_size;
    int64_t replicated_offset; /* of the parameters that every rank has whole, which come last */
    lk_flat_parameter *flats;
    int flat_count;

    /* For each parameter. Among the gradients, a statistic has a weighted sum and then the sum of
     * the weights. */
    struct lk_offsets {
        int64_t value, gradient;
        const lk_flat_parameter *flat; /* if it is sharded; `value` is then as its `offset` is */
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
    if (!layout->model->ema)
        return 0;
    return layout->shards_parameters ? layout->moment_size : layout->trained_size;
}

/* Whether each rank updates only a part of the parameters. */
static inline bool lk_layout_divides_update(const lk_buffer_layout *layout)
{
    return layout->sharded || layout->shards_parameters;
}

/* Consecutive elements in a rank's buffer. */
typedef struct lk_location {
    int rank; /* LK_EVERY_RANK if they are replicated */
    int64_t offset, size;
} lk_location;

enum { LK_EVERY_RANK = -1 };

/* Where a parameter's elements from `first` on lie among the values, or else among the moments, as
 * far as they lie together. The zeros that pad it count as elements. */
lk_location lk_layout_locate(const lk_buffer_layout *layout, const lk_parameter *p, int64_t first,
                             bool is_moment);

/* What the rank has of a sharded parameter, without the padding. Its size may be 0. */
typedef struct lk_own_part {
    int64_t first, size;
    int64_t offset; /* in the rank's buffers */
} lk_own_part;

lk_own_part lk_layout_own_part(const lk_buffer_layout *layout, const lk_parameter *p);

/* In elements of the model's type, and with its padding. */
int64_t lk_layout_padded_size(const lk_buffer_layout *layout, const lk_parameter *p);

static inline int64_t lk_layout_history_size(const lk_buffer_layout *layout)
{
    int64_t pairs = layout->model->history_size;
    return pairs ? (2 * pairs + LK_LBFGS_VECTORS) * layout->trained_size : 0;
}

/* All that a rank keeps from step to step besides the parameters. */
int64_t lk_layout_optimizer_size(const lk_buffer_layout *layout);

/* The most that a checkpoint holds. */
int64_t lk_layout_saved_bytes(const lk_buffer_layout *layout);

static inline int lk_layout_term_count(const lk_buffer_layout *layout)
{
    return (int)lk_imin(lk_model_loss_terms(layout->model), LK_LOGGED_TERMS);
}

/* Of the total. Its terms lie just before it. */
static inline int64_t lk_layout_loss_offset(const lk_buffer_layout *layout)
{
    return layout->gradients_size - LK_CONTROL_COUNT - 1;
}

/* NULL unless the parameter is sharded. */
static inline const lk_flat_parameter *lk_layout_flat_of(const lk_buffer_layout *layout,
                                                         const lk_parameter *p)
{
    return layout->offsets[p - layout->model->parameters].flat;
}

/* A parameter that is not sharded, in a buffer that is laid out as the parameters are. */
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
