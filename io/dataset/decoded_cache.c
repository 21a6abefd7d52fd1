#include "io/dataset/decoded_cache.h"

#include "io/dataset/table.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

lk_cache_need lk_cache_need_of(const lk_data_table *t)
{
    return (lk_cache_need){t->name, t->bytes, lk_table_find_slow(t) != NULL, t->is_decided};
}

bool lk_cache_allows_threads(void)
{
    return lk_hdf5_is_threadsafe();
}

void lk_cache_advise(const lk_data_table *t, char *advice, size_t size)
{
    const lk_shard *slow = lk_table_find_slow(t);
    *advice = '\0';
    if (slow && !lk_shard_is_transposed(slow) && !slow->array.sources && !slow->array.offsets)
        snprintf(advice, size,
                 "; without its chunks of %s it would be read in place: `h5repack -f NONE -l CONTI "
                 "%s new.h5`",
                 lk_shape_text(slow->array.chunk).text, lk_shell_word(slow->array.home).text);
}

static int give_up(int descriptor, const char *location)
{
    lk_set_message("no scratch file can be made in %s: %s", location, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

int lk_cache_create_in_memory(const lk_data_table *t)
{
    int descriptor = memfd_create("lockstep-cache", MFD_CLOEXEC);
    return descriptor >= 0 && ftruncate(descriptor, t->bytes) == 0 ? descriptor
                                                                   : give_up(descriptor, "memory");
}

int lk_cache_create_on_disk(const lk_data_table *t, const char *directory)
{
    struct statvfs disk;
    int descriptor = -1;
    if (lk_make_directories(directory) != LK_OK ||
        lk_open_nameless(directory, &descriptor) != LK_OK)
        return -1;
    if (fstatvfs(descriptor, &disk) != 0)
        return give_up(descriptor, directory);
    errno = ENOSPC; /* asking for too much would fill the disk for a moment */
    bool fits = (double)disk.f_bavail * (double)disk.f_frsize > (double)t->bytes &&
                (fallocate(descriptor, 0, 0, t->bytes) == 0 || errno == EOPNOTSUPP);
    return fits ? descriptor : give_up(descriptor, directory);
}

lk_status lk_cache_use_memory(lk_data_table *t, int descriptor)
{
    int kind = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *memory = mmap(NULL, t->bytes, PROT_READ | PROT_WRITE, kind, descriptor, 0);
    if (descriptor >= 0)
        close(descriptor);
    if (memory == MAP_FAILED)
        return lk_fail(LK_NO_MEMORY, "out of memory: cannot hold %s; lower distributed.cache",
                       t->name);
    madvise(memory, t->bytes, MADV_HUGEPAGE); /* shuffled reads would each miss the TLB */
    t->memory = memory;
    t->is_decided = true;
    return LK_OK;
}

void lk_cache_use_scratch(lk_data_table *t, int descriptor)
{
    t->scratch = descriptor;
    t->is_decided = true;
}

void lk_cache_drop(lk_data_table *t)
{
    if (t->memory)
        munmap(t->memory, t->bytes);
    if (t->scratch >= 0)
        close(t->scratch);
    t->memory = NULL;
    t->scratch = -1;
    t->is_decided = false;
}

void lk_cache_touch(const lk_data_table *t)
{
    for (int64_t at = 0, page = sysconf(_SC_PAGESIZE); at < t->bytes; at += page)
        (void)*(volatile const char *)(t->memory + at);
}
