/* Learning-rate schedules. */
#ifndef LK_NN_OPTIM_SCHEDULE_H
#define LK_NN_OPTIM_SCHEDULE_H

#include "nn/model/model.h"

extern const lk_registry lk_schedules;

/* The state of the schedule `plateau`. */
typedef struct lk_plateau {
    int64_t scores; /* that it has seen; `best` means nothing before the first */
    double best;
    int64_t stale;    /* scores in a row that have not improved on that */
    int64_t cooldown; /* scores that are yet to be waited out */
    int64_t drops;    /* of the rate */
} lk_plateau;

/* Takes the score of a validation after `done` steps, as ReduceLROnPlateau does. */
void lk_plateau_observe(const lk_model *model, lk_plateau *plateau, int64_t done, double score,
                        bool is_minimised);

/* The learning rate of the step after `done` steps, in a run of `total`. */
double lk_model_rate(const lk_model *model, const lk_plateau *plateau, int64_t done, int64_t total);
bool lk_model_rate_follows_length(const lk_model *model);

#endif
