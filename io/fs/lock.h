/* One writer at a time for a run's directory or a file. It holds across nodes on any file system,
 * and a lock that a killed process or a dead node has left is no obstacle. */
#ifndef LK_IO_FS_LOCK_H
#define LK_IO_FS_LOCK_H

#include "core/base/error.h"
#include "core/base/text.h"

typedef struct lk_run_lock lk_run_lock;

/* Does nothing if *lock is set, and leaves it NULL if the directory is absent or cannot be written.
 */
lk_status lk_run_lock_take(const char *directory, lk_run_lock **lock);

/* Called again and again while another process has the lock. A failure ends the wait. */
typedef lk_status lk_waiting(void *context);

/* Waits for the right to replace `file`. `waiting` may be NULL. *lock must start as NULL, and
 * stays so if the directory cannot be written. */
lk_status lk_lock_for_update(const char *file, lk_waiting *waiting, void *context,
                             lk_run_lock **lock);

/* Call it before each write. From another node, a suspended holder looks dead, and may lose its
 * lock. It reads the file at most once a second. */
lk_status lk_run_lock_check(lk_run_lock *lock);

void lk_run_lock_release(lk_run_lock *lock);

/* For `lockstep doctor`. */
lk_text lk_run_lock_describe(void);

#endif
