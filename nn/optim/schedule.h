/* Learning-rate schedules. */
#ifndef LK_NN_OPTIM_SCHEDULE_H
#define LK_NN_OPTIM_SCHEDULE_H

#include "nn/model/model.h"

extern const lk_registry lk_schedules;

/* The learning rate of the step after `done` steps, in a run of `total`. */
double lk_model_rate(const lk_model *model, int64_t done, int64_t total);
bool lk_model_rate_follows_length(const lk_model *model);

#endif
