/* A job as a page shows it: with short paths, and with long lists cut. */
#ifndef LK_IO_REPORT_JOB_KEYS_H
#define LK_IO_REPORT_JOB_KEYS_H

#include "io/report/paths.h"

/* Replaces the member "job" of a summary, and adds "keys": each value under its key for --set.
 * Takes the summary over and returns it, as the functions of io/json/json.h do. */
struct json_t *lk_set_job_keys(struct json_t *summary, const char *job, lk_short_paths *paths);

#endif
