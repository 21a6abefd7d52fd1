/* A head is an output of the model and the target that a loss compares it with. */
#ifndef LK_IO_REPORT_HEAD_H
#define LK_IO_REPORT_HEAD_H

#include "core/base/memory.h"
#include "core/base/tensor.h"
#include "lockstep/import.h"

struct json_t;

/* Both have the head's shape. The truth is NaN where it does not count. */
typedef struct lk_prediction {
    const double *predicted, *truth;
    int64_t index; /* of the example, as `predict` numbers it */
} lk_prediction;

typedef struct lk_head {
    const char *input, *target;
    int64_t step;        /* of the checkpoint */
    lk_shape shape;      /* of one example */
    bool has_steps;      /* its first axis is a rollout's */
    bool has_channels;   /* a layer with weights has made its last axis */
    int64_t class_count; /* 0 if the values are quantities */
    lk_names columns, classes;

    /* Gives an example of a shuffled validation set. The values last until the next call. */
    lk_status (*predict)(void *context, int64_t position, lk_prediction *prediction);
    void *context;
    int64_t examples, affordable; /* in all, and how many there is time for */
} lk_head;

/* An example as [slices, other leading axes..., height, width, channels]. */
typedef struct lk_head_layout {
    int picture_rank; /* 0 for a row of a table, 1 for a line, 2 for an image */
    int64_t height, width, channels;
    int64_t positions; /* of the whole example */
    lk_shape leading;  /* the axes before a picture's */
} lk_head_layout;

lk_head_layout lk_lay_out_head(const lk_head *head);

/* The i-th of `shown` indices below `count`, evenly spaced from the first to the last. */
static inline int64_t lk_spaced_index(int64_t i, int64_t shown, int64_t count)
{
    return shown > 1 ? i * (count - 1) / (shown - 1) : 0;
}

/* What the page draws of a sample of the examples. Its pictures have at most `cells` in all. */
lk_status lk_head_as_json(const lk_head *head, int64_t cells, struct json_t **json);

#endif
