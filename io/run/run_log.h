/* metrics.jsonl: one JSON object a line, and the same as events for TensorBoard. */
#ifndef LK_IO_RUN_RUN_LOG_H
#define LK_IO_RUN_RUN_LOG_H

#include "io/run/checkpoint.h"
#include "lockstep/trainer.h"

typedef struct lk_run_log lk_run_log;

/* Cuts off the lines that a killed run wrote after the checkpoint with this progress. */
lk_status lk_run_log_open(const char *directory, const lk_progress *progress, lk_run_log **log);
void lk_run_log_close(lk_run_log *log);

/* `split` is train or validation. */
lk_status lk_run_log_write(lk_run_log *log, const char *split, int64_t step, const lk_score *values,
                           int count);

/* Call before publishing a checkpoint, so that the log on disk is never behind it. */
lk_status lk_run_log_flush(lk_run_log *log);

#endif
