/* Scores as tables, on standard output. */
#ifndef LK_LAUNCH_SCORES_H
#define LK_LAUNCH_SCORES_H

#include "lockstep/trainer.h"

static inline bool is_number(const lk_score *score)
{
    return !score->array || *score->suffix;
}

/* Classes beyond those that have names go by their numbers. */
void print_scores(const lk_scores *scores, lk_names classes);

#endif
