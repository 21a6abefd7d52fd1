/* The memory that training will take, from plans that are made but given no room. */
#ifndef LK_DIST_TRAIN_MEMORY_ESTIMATE_H
#define LK_DIST_TRAIN_MEMORY_ESTIMATE_H

#include "dist/api/trainer.h"
#include "lockstep/summary.h"

/* The trainer has a job and no device. Its feeds, if it has any, are open. Its progress has the
 * numbers of examples. */
lk_status lk_estimate_memory(lk_trainer *t, int ranks, int threads, lk_memory_forecast *forecast);

/* The parts of this rank alone, for a trainer that has a device and whose model is divided. Those
 * that move to a GPU mean nothing if it has one. `reserved` is the address space that threads and
 * libraries will map besides, and hardly touch. */
lk_status lk_estimate_own_memory(lk_trainer *t, lk_memory_forecast *forecast, double *reserved);

#endif
