/* The coordinates along a source's rows or its window axis, which are mostly times. */
#ifndef LK_IO_DATASET_TIMES_H
#define LK_IO_DATASET_TIMES_H

#include "io/dataset/table.h"

typedef struct lk_times {
    const char *name;   /* of their dimension */
    lk_time_span units; /* only its texts are set, and may be "" */
    double *values;
    int64_t count; /* 0 if there are none */
} lk_times;

lk_status lk_read_times(lk_region *region, const lk_source *source, const lk_shard *shard,
                        lk_times *times);

/* If its windows span rows: refuses a gap in time, and another step than that of the other shards
 * and of the key `time_step`. It sets the table's `time_step`. */
lk_status lk_source_check_time_steps(const lk_source *source);

/* Whether two steps are the same, as those of 28 and 31 days are. */
static inline bool lk_same_time_step(double a, double b)
{
    return fabs(a - b) <= 0.11 * fmax(fabs(a), fabs(b));
}

#endif
