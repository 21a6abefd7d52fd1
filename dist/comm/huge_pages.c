#include "dist/comm/huge_pages.h"

#include "io/fs/file.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif

enum { HUGE_PAGE = 2 << 20 };

/* Where in its file a range lies, or -1 unless one shared mapping has all of it. */
static int64_t file_offset(uintptr_t start, size_t bytes)
{
    int64_t found = -1;
    lk_scoped_file *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    for (size_t capacity = 0; maps && found < 0 && getline(&line, &capacity, maps) > 0;) {
        char *rest = NULL; /* of "first-end rw-s offset ..." */
        uintptr_t first = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (first <= start && start + bytes <= end && rest[4] == 's')
            found = (int64_t)(strtoull(rest + 5, NULL, 16) + start - first);
    }
    free(line);
    return found;
}

static size_t past_page(const char *address)
{
    return (uintptr_t)address % sysconf(_SC_PAGESIZE);
}

char *lk_alias_create(char *start, size_t bytes, lk_alias *alias)
{
    size_t lead = past_page(start), size = lead + bytes + HUGE_PAGE;
    int64_t offset = bytes < HUGE_PAGE ? -1 : file_offset((uintptr_t)start - lead, lead + bytes);
    char *reserved =
        offset < 0 ? MAP_FAILED : mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (reserved == MAP_FAILED)
        return start;
    *alias = (lk_alias){reserved, size};
    char *aligned = reserved + ((uintptr_t)offset - (uintptr_t)reserved) % HUGE_PAGE;
    void *copy = mremap(start - lead, 0, lead + bytes, MREMAP_MAYMOVE | MREMAP_FIXED, aligned);
    return copy == MAP_FAILED ? start : aligned + lead;
}

void lk_alias_free(lk_alias *alias)
{
    if (alias->reserved)
        munmap(alias->reserved, alias->size);
}

void lk_ask_for_huge_pages(char *start, size_t bytes)
{
    madvise(start - past_page(start), bytes, MADV_COLLAPSE);
}
