/* Cancels long work on all ranks soon after one of them has a cause. */
#ifndef LK_DIST_COMM_CANCEL_H
#define LK_DIST_COMM_CANCEL_H

#include "dist/comm/world.h"

#include <signal.h>

typedef struct lk_stop_cause {
    const volatile sig_atomic_t *flag; /* optional */
    double deadline;                   /* by lk_now */
    double grace;                      /* seconds in which the work may yet end by itself */
} lk_stop_cause;

/* All ranks arm it together. */
void lk_world_arm_cancel(lk_world *world, lk_stop_cause cause);
void lk_world_disarm_cancel(lk_world *world);
bool lk_world_is_stopping(lk_world *world);

/* For long loops, on any thread. Fails with LK_STOPPED, which must still be agreed on. */
lk_status lk_world_check_cancelled(lk_world *world);

#endif
