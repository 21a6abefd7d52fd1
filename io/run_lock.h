/* One folder, one run. A lock that a killed run has left is no obstacle. */
#ifndef LK_IO_RUN_LOCK_H
#define LK_IO_RUN_LOCK_H

#include "core/error.h"

typedef struct lk_run_lock lk_run_lock;

/* Does nothing if *lock is set, and leaves it NULL if the folder is absent or cannot be written. */
lk_status lk_run_lock_take(const char *folder, lk_run_lock **lock);
void lk_run_lock_release(lk_run_lock *lock);

#endif
