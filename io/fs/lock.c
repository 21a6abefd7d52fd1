/* The kernel's lock dies with its process. Where a file system has none, the holder keeps changing
 * the file instead, and one that stays the same has been abandoned. That needs no common clock. */
#include "io/fs/lock.h"

#include "core/base/clock.h"
#include "core/base/debug.h"
#include "core/base/thread_pool.h"
#include "io/fs/file.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BEAT_SECONDS = 1, ABANDONED_SECONDS = 5, LOOK_MICROSECONDS = 200000 };

/* Zeros, or an empty file, if nobody holds it. */
typedef struct lease {
    uint64_t holder, beats;
} lease;

struct lk_run_lock {
    lk_path path;
    int file;
    lease own;
    bool is_taken, beats;
    bool is_temporary; /* its file goes with it */
    pthread_t thread;
    sem_t released;
};

/* Opening it anew makes a network file system ask its server. */
static lease read_lease(const lk_run_lock *lock)
{
    lease found = {0};
    int file = open(lock->path.text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return found;
    bool whole = read(file, &found, sizeof found) == sizeof found;
    close(file);
    return whole ? found : (lease){0};
}

static bool write_lease(const lk_run_lock *lock, lease new)
{
    return pwrite(lock->file, &new, sizeof new, 0) == sizeof new &&fdatasync(lock->file) == 0;
}

static void *beat(void *argument)
{
    lk_run_lock *lock = argument;
    for (struct timespec next;;) {
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec += BEAT_SECONDS;
        if (sem_timedwait(&lock->released, &next) == 0)
            break;
        lock->own.beats++;
        write_lease(lock, lock->own);
    }
    write_lease(lock, (lease){0});
    return NULL;
}

static bool is_held(const lk_run_lock *lock)
{
    lease first = read_lease(lock), now = first;
    for (double end = lk_now() + ABANDONED_SECONDS; now.holder && lk_now() < end;
         now = read_lease(lock)) {
        if (memcmp(&now, &first, sizeof now) != 0)
            return true;
        usleep(LOOK_MICROSECONDS);
    }
    return false;
}

static lk_status try_lease(lk_run_lock *lock)
{
    if (is_held(lock))
        return LK_OK;
    if (getentropy(&lock->own.holder, sizeof lock->own.holder) != 0 ||
        !write_lease(lock, lock->own))
        return lk_file_error(LK_FAILED, "write", lock->path.text);
    usleep(LOOK_MICROSECONDS); /* of two that start together, the later one wins */
    if (read_lease(lock).holder != lock->own.holder)
        return LK_OK;
    sem_init(&lock->released, 0, 0);
    LK_TRY(lk_thread_start(&lock->thread, beat, lock));
    lock->is_taken = lock->beats = true;
    return LK_OK;
}

/* Leaves *lock NULL if the file cannot be created. */
static lk_status try_lock(const lk_path *path, lk_run_lock **lock)
{
    int file = open(path->text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0)
        return LK_OK;
    if (!(*lock = lk_alloc(1, sizeof **lock))) {
        close(file);
        return LK_NO_MEMORY;
    }
    **lock = (lk_run_lock){.path = *path, .file = file};
    if (lk_debugging("no_flock"))
        return try_lease(*lock);
    if (flock(file, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? LK_OK : try_lease(*lock);
    struct stat locked, named; /* the last holder may have removed the file that we opened */
    (*lock)->is_taken =
        fstat(file, &locked) == 0 && stat(path->text, &named) == 0 && locked.st_ino == named.st_ino;
    return LK_OK;
}

lk_status lk_run_lock_take(const char *directory, lk_run_lock **lock)
{
    lk_path path;
    if (*lock)
        return LK_OK;
    LK_TRY(lk_path_format(&path, "%s/lock", directory));
    LK_TRY(try_lock(&path, lock));
    if (*lock && !(*lock)->is_taken)
        return lk_fail(LK_INVALID,
                       "another run is writing to %s; wait for it, or choose another --out",
                       directory);
    return LK_OK;
}

lk_status lk_lock_for_update(const char *file, lk_waiting *waiting, void *context,
                             lk_run_lock **lock)
{
    lk_path path;
    LK_TRY(lk_path_format(&path, "%s.lockstep-lock", file));
    LK_TRY(try_lock(&path, lock));
    while (*lock && !(*lock)->is_taken) {
        lk_run_lock_release(*lock);
        *lock = NULL;
        if (waiting)
            LK_TRY(waiting(context));
        usleep(LOOK_MICROSECONDS);
        LK_TRY(try_lock(&path, lock));
    }
    if (*lock)
        (*lock)->is_temporary = true;
    return LK_OK;
}

void lk_run_lock_release(lk_run_lock *lock)
{
    if (!lock)
        return;
    if (lock->is_temporary)
        unlink(lock->path.text);
    if (lock->beats) {
        sem_post(&lock->released);
        pthread_join(lock->thread, NULL);
    }
    close(lock->file);
    free(lock);
}
