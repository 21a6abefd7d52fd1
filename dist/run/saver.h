/* Writes checkpoints on rank 0 while training goes on, one at a time and from the snapshot. */
#ifndef LK_DIST_RUN_SAVER_H
#define LK_DIST_RUN_SAVER_H

#include "dist/api/trainer.h"
#include "io/run/run_directory.h"
#include "io/run/run_log.h"

#include <pthread.h>
#include <stdatomic.h>

/* With only the first four set, it is idle. */
typedef struct lk_saver {
    lk_trainer *t;
    const char *folder;
    lk_run_log *log;
    lk_saved_steps *saved;

    lk_progress progress;
    pthread_t thread;
    bool is_busy, has_thread;
    atomic_bool is_done;
    double started, ended;
    double longest; /* seconds that a write has taken */
    lk_status status;
    char message[LK_MESSAGE_SIZE];
} lk_saver;

/* Takes over the snapshot, which has the trainer's progress, until it is idle again. */
void lk_saver_start(lk_saver *saver);

/* Give the status of a write that has ended, once. Only the second waits for that. */
lk_status lk_saver_poll(lk_saver *saver);
lk_status lk_saver_finish(lk_saver *saver);

/* How long a write would take, by the longest so far or else on a slow disk. */
double lk_saver_estimate(const lk_saver *saver);

#endif
