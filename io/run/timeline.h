/* A timeline in the Trace Event Format, which Perfetto opens even if its writer was killed. */
#ifndef LK_IO_RUN_TIMELINE_H
#define LK_IO_RUN_TIMELINE_H

#include "core/base/error.h"

#include <stdint.h>

typedef struct lk_timeline lk_timeline;

typedef struct lk_interval {
    char name[24];
    int track;
    int64_t step;
    double start, end; /* in seconds */
} lk_interval;

/* Replaces no file but another timeline. On failure it must still be closed. */
lk_status lk_timeline_open(const char *path, lk_timeline **opened);

/* Returns `status` unless that is LK_OK. */
lk_status lk_timeline_close(lk_timeline *timeline, lk_status status);

/* `tracks` names the process's rows, and ends with NULL. */
void lk_timeline_add_process(lk_timeline *timeline, int process, const char *name,
                             const char *const *tracks);
lk_status lk_timeline_write(lk_timeline *timeline, int process, const lk_interval *intervals,
                            int64_t count);

#endif
