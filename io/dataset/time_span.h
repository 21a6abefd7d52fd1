/* Time coordinates in the units of the CF conventions, such as "days since 2000-02-01". */
#ifndef LK_IO_DATASET_TIME_SPAN_H
#define LK_IO_DATASET_TIME_SPAN_H

#include <stdbool.h>

/* The times of a shard's first row and its last. */
typedef struct lk_time_span {
    const char *units;    /* NULL if it has no time coordinate */
    const char *calendar; /* "" if it names none */
    double first, last;
} lk_time_span;

/* Restates a span in the units of another. False if the two cannot be compared. */
bool lk_time_span_convert(lk_time_span *span, const lk_time_span *other);

/* The seconds in one of its units, or 0 if that has no fixed length. */
double lk_time_span_unit(const lk_time_span *span);

/* For a span from one month to the next: the time that lies so many `months` after its end, at the
 * same place in its month. NaN for any other span. */
double lk_time_span_add_months(const lk_time_span *span, int months);

#endif
