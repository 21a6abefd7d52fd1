/* One writer at a time for a run's directory or a file. A lock that a killed process has left is no
 * obstacle. */
#ifndef LK_IO_FS_LOCK_H
#define LK_IO_FS_LOCK_H

#include "core/base/error.h"

typedef struct lk_run_lock lk_run_lock;

/* Does nothing if *lock is set, and leaves it NULL if the directory is absent or cannot be written.
 */
lk_status lk_run_lock_take(const char *directory, lk_run_lock **lock);

/* Called again and again while another process has the lock. A failure ends the wait. */
typedef lk_status lk_waiting(void *context);

/* Waits for the right to replace `file`. `waiting` may be NULL. *lock must start as NULL, stays so
 * if the directory cannot be written, and must be released even on failure. */
lk_status lk_lock_for_update(const char *file, lk_waiting *waiting, void *context,
                             lk_run_lock **lock);

void lk_run_lock_release(lk_run_lock *lock);

#endif
