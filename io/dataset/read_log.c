#include "io/dataset/read_log.h"

#include <search.h>
#include <string.h>

/* What does not fit is read from its file by every process. */
enum { LARGEST_READ = 1 << 20, LARGEST_LOG = 1 << 28 };

typedef struct lk_logged_read {
    lk_file_range key;
    struct lk_logged_read *previous;
    char bytes[];
} entry;

static _Thread_local lk_read_log *current;

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(lk_file_range));
}

static int64_t entry_bytes(int64_t size)
{
    return (int64_t)sizeof(entry) + lk_round_up(size, _Alignof(entry));
}

static lk_status insert(lk_read_log *log, entry *e)
{
    if (!tsearch(e, &log->index, compare))
        return lk_fail(LK_NO_MEMORY, "out of memory for the metadata of the data files");
    e->previous = log->last;
    log->last = e;
    log->bytes += entry_bytes(e->key.size);
    return LK_OK;
}

void lk_read_log_begin(lk_read_log *log)
{
    current = log;
}

void lk_read_log_end(lk_read_log *log)
{
    for (const entry *e = log->last; e; e = e->previous)
        tdelete(e, &log->index, compare);
    lk_region_free(&log->region);
    current = NULL;
}

void lk_read_log_pack(const lk_read_log *log, char *packed)
{
    for (const entry *e = log->last; e; e = e->previous)
        packed = mempcpy(packed, e, entry_bytes(e->key.size));
}

lk_status lk_read_log_unpack(lk_read_log *log, char *packed, int64_t bytes)
{
    for (int64_t done = 0; done < bytes; done += entry_bytes(log->last->key.size))
        LK_TRY(insert(log, (entry *)(packed + done)));
    return LK_OK;
}

bool lk_read_log_find(const lk_file_range *range, void *bytes)
{
    entry **found = current ? tfind(range, &current->index, compare) : NULL;
    if (found)
        memcpy(bytes, (*found)->bytes, range->size);
    return found != NULL;
}

lk_status lk_read_log_add(const lk_file_range *range, const void *bytes)
{
    if (!current || range->size > LARGEST_READ || current->bytes > LARGEST_LOG)
        return LK_OK;
    entry *e = lk_region_alloc(&current->region, 1, entry_bytes(range->size));
    if (!e)
        return LK_NO_MEMORY;
    e->key = *range;
    memcpy(e->bytes, bytes, range->size);
    return insert(current, e);
}
