/* Writes checkpoints on rank 0 while training goes on, one at a time. */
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
    const lk_buffer_layout *layout;
    const char *directory;
    lk_run_log *log;
    lk_saved_steps *saved;
    lk_world *world; /* the writing thread uses neither this nor the tracer */
    lk_tracer *tracer;

    lk_snapshot snapshot;
    lk_progress progress;
    pthread_t thread;
    bool is_busy, has_thread;
    atomic_bool is_done;
    double started, ended;
    double longest; /* seconds that a write has taken */
    lk_saved_error error;
} lk_saver;

/* Takes the snapshot over, and leaves `snapshot` empty. The saver must be idle. */
void lk_saver_start(lk_saver *saver, lk_snapshot *snapshot, const lk_progress *progress);

/* Gives the status of a write that has ended, once. */
lk_status lk_saver_poll(lk_saver *saver);

/* The same, after waiting for that. */
lk_status lk_saver_finish(lk_saver *saver);

/* How long a write would take, by the longest so far or else on a slow disk. */
double lk_saver_estimate(const lk_saver *saver);

#endif
