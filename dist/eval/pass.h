/* A pass runs one graph in evaluation mode over a loader's examples, in their stored order. What
 * the graph adds to the accumulators is summed over the ranks. What it gives for each example is a
 * column. */
#ifndef LK_DIST_EVAL_PASS_H
#define LK_DIST_EVAL_PASS_H

#include "dist/data/loader.h"
#include "dist/runtime/plan_cache.h"
#include "dist/train/train_state.h"
#include "io/job/job.h"
#include "io/results/result_file.h"

typedef struct lk_column {
    const char *name; /* of its dataset, if it goes into the file */
    lk_dtype dtype;
    lk_shape shape;         /* of one example */
    bool is_kept;           /* rank 0 keeps all of it */
    bool is_logits;         /* from which the file has each example's predicted class */
    lk_names headings;      /* as in lk_result */
    lk_tile_axes tile_axes; /* if the examples are tiles */

    int64_t bytes; /* of one example */
    void *device;  /* one micro-batch */
    char *host;    /* the local batch; for a loader from memory, the caller provides it */
    char *all;     /* if it is kept */
} lk_column;

typedef struct lk_pass lk_pass;
typedef void lk_pass_builder(lk_graph *g, const lk_batch *batch, const lk_pass *pass);

/* A struct that has more for the callbacks begins with this. */
struct lk_pass {
    const lk_train_state *state;
    lk_loader *loader;
    lk_pass_builder *build;
    lk_status (*inspect)(lk_pass *pass); /* optional; after each local batch */
    void (*edit)(lk_loader *loader);     /* optional; may change a local batch that has been read */

    /* Optional. Rank 0 gets all columns of so many examples, from `position` on, in `host`. */
    lk_status (*receive)(lk_pass *pass, int64_t position, int64_t count);

    int64_t position; /* of the global batch among the examples */
    lk_plan_cache plans;
    lk_region region;
    lk_column *columns;
    int column_count;
    lk_names classes; /* optional; for the file */
    lk_target target; /* likewise */
    lk_result_file *file;

    /* On the host. Under train.bitwise each micro-batch is accumulated alone, and rank 0 adds their
     * partial sums in the order of the examples. */
    int64_t total_count;
    double *totals, *partial_sums;
};

lk_pass lk_pass_over(const lk_train_state *state, lk_loader *loader, lk_pass_builder *build);

/* Publishes the file if `status` is LK_OK, and frees all but the loader. Accepts a zeroed pass. */
lk_status lk_pass_end(lk_pass *pass, lk_status status);

lk_status lk_pass_add_column(lk_pass *pass, lk_column column);

/* Refuses a path that is the job's checkpoint, or holds data of the job or of the loader. */
lk_status lk_check_output_path(const lk_job *job, const lk_loader *loader, const char *path,
                               const char *flag);

/* After the last column: the named ones, and /index, go into a new file, which must not be one of
 * the job's. `flag` gave its path. */
lk_status lk_pass_write_to(lk_pass *pass, const lk_job *job, const char *path, const char *flag);

/* Runs over the local batch that the loader holds. With sharded parameters it is collective. */
lk_status lk_pass_run_batch(lk_pass *pass);

/* Collective. Runs over all of the loader's files. */
lk_status lk_pass_run(lk_pass *pass);

/* Collective. The same, and leaves `count` sums in `totals` and in the device's accumulators. With
 * `estimates_shift`, it first accumulates one batch into the shift estimate. */
lk_status lk_pass_accumulate(lk_pass *pass, int64_t count, bool estimates_shift);

#endif
