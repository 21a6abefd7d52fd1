/* Scores */
#ifndef LOCKSTEP_SCORE_H
#define LOCKSTEP_SCORE_H

#include <stdint.h>

/* The value of a loss or a metric. */
typedef struct lk_score {
    const char *name;
    double value; /* NaN where it is not defined */

    /* An array in C order, or NULL. With a suffix such as "_per_class", it breaks the value down.
     * With the suffix "", it replaces the value, as a confusion matrix does. */
    const double *array;
    const char *suffix;
    int rank;
    int64_t dims[3];
} lk_score;

#endif
