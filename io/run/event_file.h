/* The log as TensorBoard reads it. Each launch starts a file of its own, since a TensorBoard that
 * is watching never reads a part of a file again. */
#ifndef LK_IO_RUN_EVENT_FILE_H
#define LK_IO_RUN_EVENT_FILE_H

#include "io/fs/file.h"
#include "io/run/checkpoint.h"
#include "lockstep/score.h"

#include <stdio.h>

/* The caller flushes and closes the stream. */
typedef struct lk_log_file {
    FILE *stream;
    lk_path path;
} lk_log_file;

/* Cuts off what earlier launches wrote after the checkpoint with this progress. */
lk_status lk_event_file_open(const char *directory, const lk_progress *progress, lk_log_file *file);

lk_status lk_event_file_write(FILE *stream, const char *split, int64_t step, const lk_score *values,
                              int count);

#endif
