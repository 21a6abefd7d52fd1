/* Boxes: rectangular parts of an array, and moving their elements between contiguous buffers. */
#ifndef LK_IO_DATASET_HYPERSLAB_H
#define LK_IO_DATASET_HYPERSLAB_H

#include "core/base/tensor.h"

typedef struct lk_hyperslab {
    lk_shape shape;
    int64_t start[LK_MAX_RANK];
} lk_hyperslab;

lk_hyperslab lk_hyperslab_overlap(const lk_hyperslab *a, const lk_hyperslab *b);

/* These walk over the cells of a grid that touch `area`, which must not be empty. */
lk_hyperslab lk_hyperslab_first_cell(const lk_hyperslab *area, const lk_shape *cell);
bool lk_hyperslab_next_cell(const lk_hyperslab *area, lk_hyperslab *cell);

/* A walk over a part of two boxes, in the longest runs that are unbroken in both. */
typedef struct lk_runs {
    int64_t length, from, to; /* of the current run, in elements */
    int rank;
    struct {
        int64_t at, size, from_stride, to_stride;
    } axes[LK_MAX_RANK];
} lk_runs;

lk_runs lk_first_run(const lk_hyperslab *part, const lk_hyperslab *from, const lk_hyperslab *to);
bool lk_next_run(lk_runs *runs);

/* Copies what two boxes have in common, in elements of `size` bytes. */
void lk_hyperslab_copy(const lk_hyperslab *from, const void *source, const lk_hyperslab *to,
                       void *target, int64_t size);

/* The same for a `part` that lies in both. */
void lk_hyperslab_copy_part(const lk_hyperslab *part, const lk_hyperslab *from, const void *source,
                            const lk_hyperslab *to, void *target, int64_t size);

#endif
