/* The page of a report: the runs as JSON, inside page.html, whose script draws them. */
#ifndef LK_IO_REPORT_PAGE_H
#define LK_IO_REPORT_PAGE_H

#include "io/report/head.h"
#include "io/report/paths.h"
#include "io/run/history.h"
#include "lockstep/summary.h"

/* What a metric compares, which its key in the log does not say. */
typedef struct lk_subject {
    const char *metric, *input, *target;
    double threshold; /* NaN if it has none */
} lk_subject;

typedef struct lk_run_report {
    const char *directory;
    lk_history history;
    lk_summary *summary;  /* of its newest checkpoint, or NULL */
    lk_names classes;     /* if its data names them */
    lk_subject *subjects; /* of its job's metrics */
    int subject_count;
    lk_scores evaluated; /* what its log lacks */
    lk_subject evaluated_subject;
    int64_t evaluated_step;
    lk_names gaps; /* what the page cannot show, why, and how to get it. They name no path */
} lk_run_report;

typedef struct lk_page {
    const char *path;
    lk_short_paths paths;
    struct json_t *runs, *heads; /* the heads are those of the run that is added next */
} lk_page;

/* Finds out first whether the file can be written. The page must be finished even on failure. */
lk_status lk_page_begin(lk_page *page, const char *path);

/* Makes the head's predictions, for the run that is added next. */
lk_status lk_page_add_head(lk_page *page, const lk_head *head, int64_t cells);
void lk_page_add(lk_page *page, const lk_run_report *run);

/* Writes the file if `status` is LK_OK. Accepts a zeroed page with any other status. */
lk_status lk_page_finish(lk_page *page, lk_status status);

#endif
