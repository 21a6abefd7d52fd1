/* The decoded copy of a table, in memory or in a scratch file. Its file has no name, so that
 * nothing is left of it however the process ends. */
#ifndef LK_IO_DATASET_DECODED_CACHE_H
#define LK_IO_DATASET_DECODED_CACHE_H

#include "io/dataset/source.h"

typedef struct lk_cache_need {
    const char *name;
    int64_t bytes;
    bool is_slow;    /* its files cost much more to read in any order than in their own */
    bool is_decided; /* it has a copy, or has been refused one */
} lk_cache_need;

lk_cache_need lk_cache_need_of(const lk_data_table *table);

/* For a slow table: a clause with the command that makes its file quick, or "" if there is none. */
void lk_cache_advise(const lk_data_table *table, char *advice, size_t size);

/* These give a file with room for the copy, or -1 and a message. */
int lk_cache_create_in_memory(const lk_data_table *table);
int lk_cache_create_on_disk(const lk_data_table *table, const char *directory);

/* The table takes the descriptor over. With -1 the memory is private, or there is no scratch file.
 */
lk_status lk_cache_use_memory(lk_data_table *table, int descriptor);
void lk_cache_use_scratch(lk_data_table *table, int descriptor);

/* Leaves the table as if it had never had a copy. */
void lk_cache_drop(lk_data_table *table);

/* Whether several threads may fill copies at once. */
bool lk_cache_allows_threads(void);

/* One of the `parts` of a pass over the copy, which takes a few times `tile_bytes` of memory. */
enum { LK_CACHE_PASSES = 2 };

typedef struct lk_cache_part {
    int64_t tile_bytes;
    int pass, part, parts;
    lk_status (*check)(void *context); /* before each tile; a failure ends the part */
    void *context;
} lk_cache_part;

/* io/dataset/decoded_cache_fill.c. All parts of a pass must be done before the next one begins. */
lk_status lk_cache_fill(const lk_data_table *table, lk_cache_part work);

/* What one thread's buffers take while it fills a scratch file. */
int64_t lk_cache_buffer_bytes(const lk_data_table *table, int64_t tile_bytes);

/* Maps what other processes have filled, so that no step waits for a page fault. */
void lk_cache_touch(const lk_data_table *table);

#endif
