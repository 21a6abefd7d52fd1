/* Where a run of a job stands, and the data that it has seen. Checkpoints store both. */
#ifndef LK_IO_JOB_PROGRESS_H
#define LK_IO_JOB_PROGRESS_H

#include "io/dataset/fingerprint.h"
#include "io/dataset/leakage.h"
#include "nn/optim/lbfgs.h"
#include "nn/optim/schedule.h"
#include "nn/train/layout.h"

typedef struct lk_progress {
    int64_t step;
    int64_t epoch, position; /* epochs finished, and examples taken from the current one */
    int64_t examples;        /* in the training set */
    int64_t validation_examples;
    int64_t shuffle_version;
    int64_t updates;
    double loss;                                    /* of the last step */
    int64_t logged_step, validated_step, best_step; /* 0 for never */
    int64_t stale_validations; /* since early stopping's metric last improved */
    double best_score, stopping_score;
    double loss_scale;
    int64_t steps_at_scale; /* since it last changed */
    double seconds;
    lk_plateau plateau;
    lk_lbfgs_progress lbfgs;

    int64_t applied_steps, skipped_steps; /* in this run, without any that it resumed */
    int64_t unlogged_losses;              /* the finite ones since `logged_step` */
    double loss_sum, loss_max;            /* of those */
    double term_sums[LK_LOGGED_TERMS];    /* of each loss in those, if there are several */
    lk_partition partition;               /* if a fraction is held out */
    uint64_t origin, origin_path;         /* fingerprints of the file of --init or --resume, or 0 */
    int64_t job_version; /* what the keys mean that the run's job file leaves out */
} lk_progress;

/* For unlogged steps of which only the total loss is known. */
static inline void lk_progress_forget_terms(lk_progress *progress)
{
    for (int i = 0; i < LK_LOGGED_TERMS; i++)
        progress->term_sums[i] = NAN;
}

enum { LK_JOB_VERSION = 2, LK_UNKNOWN_ORIGIN = 1 };

/* The data that a run has seen. All is empty if that is not known. */
typedef struct lk_provenance {
    lk_fingerprints train, validation;
    lk_trained_shards trained;
} lk_provenance;

#endif
