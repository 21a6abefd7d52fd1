#include "io/dataset/data_file.h"

#include "io/dataset/read_log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock; /* over this and all files */
    void *files;          /* a tree for tsearch */
    TAILQ_HEAD(, lk_data_file) opened;
    _Atomic int64_t descriptors;
    int64_t budget, keepers;
} pool = {PTHREAD_MUTEX_INITIALIZER, NULL, TAILQ_HEAD_INITIALIZER(pool.opened), .budget = 1};

int64_t lk_data_files_budget(void)
{
    struct pollfd probes[1024];
    int64_t limit = sysconf(_SC_OPEN_MAX), probed = lk_imin(limit, LK_COUNT(probes)), used = 0;
    if (limit <= 0)
        return INT_MAX;
    for (int i = 0; i < probed; i++)
        probes[i] = (struct pollfd){.fd = i};
    poll(probes, probed, 0);
    for (int i = 0; i < probed; i++)
        used += !(probes[i].revents & POLLNVAL);
    return lk_imax((limit - lk_imax(used - pool.descriptors, 0)) / 2, 1);
}

static int compare(const void *first, const void *second)
{
    const lk_data_file *a = first, *b = second;
    int order = memcmp(&a->stamp, &b->stamp, sizeof a->stamp);
    return order ? order : strcmp(a->path, b->path);
}

static void free_if_unused(lk_data_file *f)
{
    if (f->users > 0 || f->descriptor >= 0)
        return;
    tdelete(f, &pool.files, compare);
    free(f);
}

static void close_descriptor(lk_data_file *f)
{
    close(f->descriptor);
    f->descriptor = -1;
    TAILQ_REMOVE(&pool.opened, f, link);
    pool.descriptors--;
    free_if_unused(f);
}

/* Returns false if all descriptors are being read from. */
static bool close_oldest(void)
{
    lk_data_file *f = TAILQ_FIRST(&pool.opened);
    while (f && f->readers > 0)
        f = TAILQ_NEXT(f, link);
    if (f)
        close_descriptor(f);
    return f != NULL;
}

static lk_data_file *find_or_add(const lk_data_file *key)
{
    lk_data_file **found = tfind(key, &pool.files, compare);
    if (found)
        return *found;
    size_t length = strlen(key->path) + 1;
    lk_data_file *f = lk_alloc(1, sizeof *f + length);
    if (!f)
        return NULL;
    *f = (lk_data_file){memcpy(f + 1, key->path, length), key->stamp, lk_hash_key(key->path),
                        .descriptor = -1};
    if (tsearch(f, &pool.files, compare))
        return f;
    free(f);
    return NULL;
}

lk_status lk_data_file_open(const char *path, lk_data_file **file)
{
    lk_data_file key = {path, .stamp = lk_file_stamp_of(path)};
    if (key.stamp.size < 0)
        return lk_file_error(LK_INVALID, "open", path);
    pthread_mutex_lock(&pool.lock);
    if ((*file = find_or_add(&key)))
        (*file)->users++;
    pthread_mutex_unlock(&pool.lock);
    return *file ? LK_OK : lk_fail(LK_NO_MEMORY, "out of memory for opening %s", path);
}

void lk_data_file_close(lk_data_file *f)
{
    pthread_mutex_lock(&pool.lock);
    if (--f->users == 0 && pool.keepers == 0 && f->descriptor >= 0)
        close_descriptor(f);
    else
        free_if_unused(f);
    pthread_mutex_unlock(&pool.lock);
}

/* Holds the lock, except while it waits for the file system. */
static lk_status open_descriptor(lk_data_file *f)
{
    while (f->descriptor < 0) {
        while (pool.descriptors >= pool.budget && close_oldest())
            continue;
        pthread_mutex_unlock(&pool.lock);
        int descriptor = open(f->path, O_RDONLY | O_CLOEXEC);
        pthread_mutex_lock(&pool.lock);
        if (descriptor < 0 && !((errno == EMFILE || errno == ENFILE) && close_oldest()))
            return lk_file_error(LK_INVALID, "open", f->path);
        if (descriptor < 0) {
            errno = 0; /* which would tell of a lack that is over */
        } else if (f->descriptor >= 0) {
            close(descriptor);
        } else {
            f->descriptor = descriptor;
            TAILQ_INSERT_TAIL(&pool.opened, f, link);
            pool.descriptors++;
        }
    }
    return LK_OK;
}

lk_status lk_data_file_read(lk_data_file *f, int64_t offset, void *bytes, int64_t size)
{
    lk_file_range range = {f->path_hash, f->stamp, offset, size};
    if (lk_read_log_find(&range, bytes))
        return LK_OK;
    pthread_mutex_lock(&pool.lock);
    f->readers++;
    lk_status status = open_descriptor(f);
    pthread_mutex_unlock(&pool.lock);
    if (status == LK_OK)
        status = lk_read_at(f->descriptor, offset, bytes, size, f->path);
    pthread_mutex_lock(&pool.lock);
    f->readers--;
    pthread_mutex_unlock(&pool.lock);
    return status == LK_OK ? lk_read_log_add(&range, bytes) : status;
}

void lk_data_files_keep(void)
{
    pthread_mutex_lock(&pool.lock);
    pool.budget = lk_data_files_budget();
    pool.keepers++;
    pthread_mutex_unlock(&pool.lock);
}

void lk_data_files_release(void)
{
    pthread_mutex_lock(&pool.lock);
    pool.keepers--;
    while (close_oldest())
        continue;
    pthread_mutex_unlock(&pool.lock);
}
