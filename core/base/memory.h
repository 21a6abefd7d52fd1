/* Host memory. Whatever allocates returns NULL on failure, with the message set. */
#ifndef LK_CORE_BASE_MEMORY_H
#define LK_CORE_BASE_MEMORY_H

#include "core/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* Zeroed; release with free(). */
void *lk_alloc(size_t count, size_t size);

/* Many small objects that die together. A zeroed region is empty. */
typedef struct lk_region {
    struct lk_chunk *chunks;
    struct lk_chunk **spares; /* optional: where its memory comes from first, and goes back to */
} lk_region;

void *lk_region_alloc(lk_region *region, size_t count, size_t size);
void *lk_region_copy(lk_region *region, const void *items, size_t count, size_t size);
char *lk_region_format(lk_region *region, const char *format, ...) LK_PRINTF(2);
int64_t lk_region_bytes(const lk_region *region); /* that it has given out */
void lk_region_free(lk_region *region);

/* The type of a local region that is freed when it goes out of scope. */
#define lk_scoped_region __attribute__((cleanup(lk_region_free))) lk_region

/* Returns `items` with room for one more than `count`. The array must have grown only this way. */
void *lk_region_grow(lk_region *region, void *items, size_t count, size_t size);

/* Adds an item to such an array, and counts it. Gives a status, and on failure changes nothing. */
#define LK_APPEND(region, items, count, ...)                                    \
    __extension__({                                                             \
        __typeof__(items) grown_ =                                              \
            lk_region_grow(region, items, count, sizeof(__typeof__(*(items)))); \
        if (grown_)                                                             \
            grown_[count] = (__VA_ARGS__), (items) = grown_, (count)++;         \
        grown_ ? LK_OK : LK_NO_MEMORY;                                          \
    })

/* Room that grows on demand, and does not keep its content when it does. */
typedef struct lk_buffer {
    char *bytes;
    int64_t room;
} lk_buffer;

lk_status lk_buffer_reserve(lk_buffer *buffer, int64_t size);

/* Points `item` at each element of an array that may be NULL, to which C lets nothing be added. */
#define LK_EACH(item, items, count) \
    for (__typeof__(*(items)) *(item) = (items); (item) && (item) != (items) + (count); (item)++)

static inline int64_t lk_imin(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t lk_imax(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t lk_ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

/* For qsort and bsearch: compares two int64_t, or two structs that begin with one. */
static inline int lk_compare_integers(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

/* How many numbers of an ascending array are below `bound`. */
static inline int64_t lk_count_below(const int64_t *sorted, int64_t count, int64_t bound)
{
    int64_t low = 0;
    while (low < count) {
        int64_t middle = low + (count - low) / 2;
        if (sorted[middle] < bound)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static inline int64_t lk_round_up(int64_t a, int64_t multiple)
{
    return lk_ceil_div(a, multiple) * multiple;
}

#endif
