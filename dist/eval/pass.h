/* A pass runs one graph, as in evaluation, over a split in the order of its files. What the graph
 * adds to the tally is summed over the ranks; what it gives for each example is a column. */
#ifndef LK_DIST_EVAL_PASS_H
#define LK_DIST_EVAL_PASS_H

#include "dist/data/loader.h"
#include "io/results/result_file.h"

typedef struct lk_column {
    const char *name; /* of its dataset, if it goes into the file */
    lk_dtype dtype;
    lk_shape shape; /* of one example */
    bool kept;      /* rank 0 keeps all of it */
    bool decides;   /* it holds the logits from which the file has each example's class */

    int64_t bytes;
    void *piece;       /* on the device */
    char *share, *all; /* on the host */
} lk_column;

typedef struct lk_pass {
    lk_loader *feed;
    lk_graph_builder *build;
    lk_status (*inspect)(void *context); /* optional; when this rank's share of a batch is done */
    void *context;
    void (*edit)(lk_loader *feed); /* optional; may change that share once it has been read */

    int variant; /* tells its plans, which its feed keeps, from those of other passes */
    lk_region region;
    lk_column *columns;
    int column_count;
    lk_names classes; /* optional; for the file */
    lk_result_file *file;

    /* Under train.bitwise each piece is tallied alone, and rank 0 adds them in the file's order. */
    int64_t tally_size;
    double *tallies; /* on the host: that sum, then the pieces of a share */
} lk_pass;

lk_pass lk_pass_over(lk_loader *feed, lk_graph_builder *build, void *context);
lk_status lk_pass_add_column(lk_pass *pass, lk_column column);

/* After the last column: the named ones, and /index, go into a new file. `flag` gave its path. */
lk_status lk_pass_write_to(lk_pass *pass, const char *path, const char *flag);

/* Collective. Until the second, which passes `status` on, the trainer's interrupt ends any pass. */
void lk_watch_interrupt(lk_trainer *t);
lk_status lk_ignore_interrupt(lk_trainer *t, lk_status status);

/* Both are collective. The second leaves `size` sums on the host and on the device; with `preview`,
 * it first tallies one batch for the graph's pivots. */
lk_status lk_pass_run(lk_pass *pass);
lk_status lk_pass_accumulate(lk_pass *pass, int64_t size, bool preview);

/* Publishes the file if `status` is LK_OK, and frees all but the feed. Accepts a zeroed pass. */
lk_status lk_pass_end(lk_pass *pass, lk_status status);

#endif
