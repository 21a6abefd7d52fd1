/* Reads a line of metrics.jsonl back. */
#ifndef LK_IO_RUN_LOG_LINE_H
#define LK_IO_RUN_LOG_LINE_H

#include "core/base/memory.h"
#include "lockstep/score.h"

#include <stdbool.h>

typedef struct lk_log_line {
    bool is_validation;
    int64_t step;
    lk_score *values; /* the other numbers and arrays; null is NaN */
    int count;
} lk_log_line;

/* Arrays are left out unless `with_arrays`. LK_INVALID, with no message, says that
 * it is not a whole line of a log. */
lk_status lk_log_line_parse(lk_region *region, const char *text, bool with_arrays,
                            lk_log_line *line);

#endif
