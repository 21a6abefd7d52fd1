/* Saves checkpoints, one at a time. Rank 0 finishes each while training goes on. */
#ifndef LK_DIST_RUN_SAVER_H
#define LK_DIST_RUN_SAVER_H

#include "dist/runtime/tracer.h"
#include "dist/train/state_checkpoint.h"
#include "io/run/run_directory.h"
#include "io/run/run_log.h"

#include <pthread.h>
#include <stdatomic.h>

/* With only these first members set, or none, it is idle. */
typedef struct lk_saver {
    const lk_job *job;
    lk_train_state *state; /* the writing thread uses neither this nor the tracer */
    const char *directory;
    lk_run_log *log;
    lk_saved_steps *saved;
    lk_tracer *tracer;

    lk_checkpoint_writer *writer;
    lk_progress progress;
    pthread_t thread;
    bool is_busy, has_thread;
    atomic_bool is_done;
    double started, ended;
    double longest; /* seconds that a write has taken */
    lk_saved_error error;
} lk_saver;

/* Collective. The saver must be idle. The state may change once this has returned. */
lk_status lk_saver_start(lk_saver *saver);

/* Gives the status of a write that has ended, once. */
lk_status lk_saver_poll(lk_saver *saver);

/* The same, after waiting for that. */
lk_status lk_saver_finish(lk_saver *saver);

/* How long a write would take, by the longest so far or else on a slow disk. */
double lk_saver_estimate(const lk_saver *saver);

#endif
