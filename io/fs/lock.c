/* The lock is a lease: a file that its holder creates, changes every second, and removes. One that
 * stays the same has been abandoned, which needs no common clock to see. flock cannot decide,
 * since it may be missing, be local to a node, or outlive a dead node. It only saves the wait. */
#include "io/fs/lock.h"

#include "core/base/clock.h"
#include "core/base/debug.h"
#include "core/base/thread_pool.h"
#include "io/fs/file.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BEAT_SECONDS = 1, ABANDONED_SECONDS = 5, LOOK_MICROSECONDS = 200000 };

/* Zeros in a file that is still empty. */
typedef struct lease {
    uint64_t holder, beats; /* a random number, and a count */
    char boot_id[40];       /* of the holder's kernel */
    uint64_t pid_namespace;
    int64_t pid;
} lease;

struct lk_run_lock {
    lk_path path;
    int file;
    lease own;
    double checked_at;
    pthread_t thread;
    sem_t released;
};

static lease describe_process(void)
{
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    lease own = {.pid_namespace = namespace.st_ino, .pid = getpid()};
    lk_read_start("/proc/sys/kernel/random/boot_id", own.boot_id, sizeof own.boot_id);
    return own;
}

/* Opening it anew makes a network file system ask its server. False leaves the reason in errno. */
static bool read_lease(const lk_path *path, lease *found)
{
    *found = (lease){0};
    int file = open(path->text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool is_read = read(file, found, sizeof *found) >= 0;
    close(file);
    return is_read;
}

static bool write_lease(const lk_run_lock *lock)
{
    lease own = lock->own;
    return pwrite(lock->file, &own, sizeof own, 0) == sizeof own;
}

static void *beat(void *argument)
{
    lk_run_lock *lock = argument;
    for (struct timespec next;;) {
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec += BEAT_SECONDS;
        if (sem_timedwait(&lock->released, &next) == 0)
            return NULL;
        lock->own.beats++;
        if (write_lease(lock))
            fdatasync(lock->file);
    }
}

/* Takes the kernel's lock, and says whether another process has it instead. */
static bool is_flocked(int file)
{
    return !lk_debugging("no_flock") && flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

static bool is_gone(void)
{
    return errno == ENOENT || errno == ESTALE;
}

/* Watches a lease for so long. One that cannot be read may well be changing. */
static bool changes(const lk_path *path, const lease *found, double seconds)
{
    for (double end = lk_now() + seconds;; usleep(LOOK_MICROSECONDS)) {
        lease now;
        if (!read_lease(path, &now))
            return !is_gone();
        if (memcmp(&now, found, sizeof now) != 0)
            return true;
        if (lk_now() >= end)
            return false;
    }
}

/* A holder on this node keeps its lock even while it is suspended, and loses it as it dies. */
static bool is_held(const lk_path *path, int file)
{
    lease own = describe_process(), found;
    bool is_busy = is_flocked(file);
    read_lease(path, &found);
    bool is_here = *own.boot_id && memcmp(own.boot_id, found.boot_id, sizeof own.boot_id) == 0;
    if (is_busy && is_here)
        return true;
    bool is_dead = is_here && found.pid_namespace == own.pid_namespace &&
                   kill((pid_t)found.pid, 0) != 0 && errno == ESRCH;
    return changes(path, &found, is_dead ? 0 : ABANDONED_SECONDS) || (is_busy && !found.holder);
}

static bool names_file(const lk_path *path, int file)
{
    struct stat named, opened;
    return stat(path->text, &named) == 0 && fstat(file, &opened) == 0 &&
           named.st_ino == opened.st_ino;
}

typedef enum lock_state { GONE, HELD, UNWRITABLE } lock_state;

static lock_state remove_if_abandoned(const lk_path *path)
{
    /* NFS locks only a file that is open for writing, which another user's may not allow. */
    int file = open(path->text, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0 && (file = open(path->text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC)) < 0)
        return is_gone() ? GONE : HELD;
    lock_state state = is_held(path, file) ? HELD : GONE;
    if (state == GONE && names_file(path, file) && unlink(path->text) != 0 && errno != ENOENT)
        state = UNWRITABLE;
    close(file);
    return state;
}

static lk_status start_lease(lk_run_lock *lock)
{
    is_flocked(lock->file);
    if (getentropy(&lock->own.holder, sizeof lock->own.holder) != 0 || !write_lease(lock))
        return lk_file_error(LK_FAILED, "write", lock->path.text);
    sem_init(&lock->released, 0, 0);
    return lk_thread_start(&lock->thread, beat, lock);
}

/* Leaves *lock NULL if another process has it, or if the file cannot be created. */
static lk_status try_lock(const lk_path *path, lk_run_lock **lock, bool *is_refused)
{
    int file = -1;
    lock_state state = GONE;
    while (state == GONE &&
           (file = open(path->text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
        state = errno == EEXIST ? remove_if_abandoned(path) : UNWRITABLE;
    *is_refused = state == HELD;
    if (file < 0)
        return LK_OK;
    lk_status status = LK_NO_MEMORY;
    if ((*lock = lk_alloc(1, sizeof **lock))) {
        **lock = (lk_run_lock){.path = *path, .file = file, .own = describe_process()};
        status = start_lease(*lock);
    }
    if (status != LK_OK) {
        close(file);
        unlink(path->text);
        free(*lock);
        *lock = NULL;
    }
    return status;
}

lk_status lk_run_lock_take(const char *directory, lk_run_lock **lock)
{
    lk_path path;
    bool is_refused = false;
    if (*lock)
        return LK_OK;
    LK_TRY(lk_path_format(&path, "%s/lock", directory));
    LK_TRY(try_lock(&path, lock, &is_refused));
    if (is_refused)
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
    for (bool is_refused = false;; usleep(LOOK_MICROSECONDS)) {
        LK_TRY(try_lock(&path, lock, &is_refused));
        if (!is_refused)
            return LK_OK;
        if (waiting)
            LK_TRY(waiting(context));
    }
}

/* A file that cannot be read for the moment is no proof. */
static bool is_lost(const lk_run_lock *lock)
{
    lease found;
    return read_lease(&lock->path, &found) ? found.holder != lock->own.holder : errno == ENOENT;
}

lk_status lk_run_lock_check(lk_run_lock *lock)
{
    double now = lk_now();
    if (!lock || now - lock->checked_at < BEAT_SECONDS)
        return LK_OK;
    if (is_lost(lock))
        return lk_fail(LK_FAILED,
                       "this run has lost %s, and will write no more there; another run may have "
                       "taken over while it was suspended",
                       lock->path.text);
    lock->checked_at = now;
    return LK_OK;
}

void lk_run_lock_release(lk_run_lock *lock)
{
    if (!lock)
        return;
    sem_post(&lock->released);
    pthread_join(lock->thread, NULL);
    if (!is_lost(lock))
        unlink(lock->path.text);
    close(lock->file);
    free(lock);
}

lk_text lk_run_lock_describe(void)
{
    return lk_text_format("a lease, which needs no flock; a dead node's ends after %d s",
                          ABANDONED_SECONDS);
}
