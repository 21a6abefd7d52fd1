/* Summaries of jobs and checkpoints
 *
 * What `lockstep summary` does. These calls are not collective. They neither read nor allocate
 * examples or parameters. */
#ifndef LOCKSTEP_SUMMARY_H
#define LOCKSTEP_SUMMARY_H

#include "lockstep/shape.h"
#include "lockstep/trainer.h"

LK_BEGIN_API

/* What a file holds. */
typedef enum lk_file_kind { LK_FILE_JOB, LK_FILE_CHECKPOINT, LK_FILE_DATA } lk_file_kind;

/* Classifies a file by its content. Anything but a job or a checkpoint counts as data, including
 * `FILE:/path` and a missing file. `lk_summarize_data` then says what is wrong with it. */
lk_file_kind lk_file_kind_of(const char *path);

/* One field or layer of a model. */
typedef struct lk_layer_summary {
    const char *name;
    const char *type;       /* NULL for a field of the data */
    const char *activation; /* or NULL */
    lk_shape shape;         /* of one example's output */
    int64_t parameters;     /* a shared one counts for its first owner, and statistics do not */
    int64_t trained;        /* of those */

    /* In the matmuls and convolutions of one example's forward pass; a multiply-add is two. */
    double flops;
} lk_layer_summary;

/* Who holds a part of the memory. */
typedef enum lk_holder {
    LK_HELD_BY_EACH_RANK,
    LK_HELD_BY_RANK_0,
    LK_HELD_BY_THE_NODE,  /* once, in memory that each of its ranks maps */
    LK_HELD_BY_NEIGHBOURS /* each rank maps it, but it is counted in other parts already */
} lk_holder;

/* One term of the memory estimate. */
typedef struct lk_memory_part {
    const char *name;
    double bytes;
    lk_holder holder;
    bool moves_to_gpu; /* if there is one */
} lk_memory_part;

/* The estimated peak memory in bytes, for ranks that train on the CPUs of one node. */
typedef struct lk_memory_forecast {
    int ranks;
    const lk_memory_part *parts;
    int part_count;
    double rank_0, other_rank; /* their resident sizes, which include what they share */
    double node;               /* all ranks together */
    double across_nodes;       /* what each rank needs in addition on several nodes */
} lk_memory_forecast;

/* The estimated all-reduce of a step's gradients, for CPU ranks on nodes with links of 100 Gbit/s
 * and a latency of 2 microseconds. */
typedef struct lk_all_reduce_estimate {
    int nodes;
    int64_t buckets, bucket_size;     /* the size counts gradients */
    double node_messages, node_bytes; /* that the first node sends */
    double seconds;                   /* if nothing overlaps it */
    double least_compute_seconds;     /* of a step, for a weak-scaling efficiency of 90% */
} lk_all_reduce_estimate;

/* How far a run has come. */
typedef struct lk_checkpoint_summary {
    int64_t step;
    bool is_finished;  /* at the last step, or by early stopping */
    double seconds;    /* that the run has taken */
    double loss;       /* of the last step; NaN at step 0 */
    int64_t best_step; /* 0 before the first validation */
    lk_score best;     /* the score that ranks checkpoints, at that step */
    int64_t validated_step;
    lk_scores scores; /* of that step, from the run's log; empty outside the run directory */
} lk_checkpoint_summary;

/* A job's layers, length and memory. Free it with `lk_summary_free`. */
typedef struct lk_summary {
    const char *job;                /* as YAML */
    const lk_layer_summary *layers; /* after the fields */
    int layer_count;
    lk_layer_summary total;
    int64_t examples, validation_examples, batch_size, steps; /* 0 if a program decides */
    lk_memory_forecast memory;               /* of a checkpoint, without the data */
    const lk_checkpoint_summary *checkpoint; /* NULL for a job */

    /* For several ways to spread the ranks over nodes. There are none under `train.bitwise`, or
     * with sharded parameters. */
    const lk_all_reduce_estimate *all_reduces;
    int all_reduce_count;
} lk_summary;

/* The launch to estimate for. A member that is zero takes its default. */
typedef struct lk_summary_options {
    lk_names settings; /* KEY=VALUE changes to the job */
    int ranks;
    int threads;          /* of each; by default its share of this machine's cores */
    lk_listener listener; /* its `notice` gets the warnings that training a job would begin with */
} lk_summary_options;

/* Summarizes a job file. Its data files must exist, because shapes come from them. */
lk_status lk_summarize_job(const char *path, const lk_summary_options *options,
                           lk_summary **summary);

/* Summarizes a checkpoint and its job. No data file is needed. */
lk_status lk_summarize_checkpoint(const char *path, const lk_summary_options *options,
                                  lk_summary **summary);

/* Frees a summary and all that it points to. Accepts NULL. */
void lk_summary_free(lk_summary *summary);

/* Returns the class names of the job's target, like `lk_trainer_class_names`. The summary owns
 * them. */
lk_names lk_summary_class_names(const lk_summary *summary);

/* Prints a summary as one line of JSON. */
void lk_summary_print_json(FILE *stream, const lk_summary *summary);

LK_END_API
#endif
