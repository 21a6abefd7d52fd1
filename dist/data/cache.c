#include "dist/data/cache.h"

#include "core/base/thread_pool.h"

#include "dist/comm/affinity.h"
#include "dist/comm/cancel.h"
#include "dist/comm/memory_limits.h"
#include "dist/comm/shared_file.h"
#include "io/dataset/data_file.h"
#include "io/dataset/decoded_cache.h"
#include "io/fs/file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define USUAL_CACHE_BYTES 4e9

enum { MIN_TILE_BYTES = 2 << 20, BUFFERS_OF_A_TILE = 4 };

typedef struct cache_fill {
    const lk_runtime *runtime;
    lk_cache_budget *budget;
    lk_data_table *table;
    lk_cache_need need;
    int threads, idle_threads; /* which HDF5 does not allow to decode */
    int copies;                /* on a node: 1, unless its ranks cannot share */
    lk_cache_part work;        /* the first thread's; each thread of each rank fills a part */
    lk_saved_error *errors;    /* of each thread */
} cache_fill;

static void decode_part(const void *context, int64_t task, int thread)
{
    const cache_fill *f = context;

    lk_cache_part work = f->work;
    (void)thread;
    work.part += (int)task;
    lk_save_error(&f->errors[task], lk_cache_fill(f->table, work));
}

static lk_status run_pass(cache_fill *f)
{
    lk_thread_pool *pool = NULL;
    f->errors = lk_alloc(f->threads, sizeof *f->errors);
    lk_status status = f->errors ? lk_thread_pool_create(f->threads, NULL, &pool) : LK_NO_MEMORY;
    if (status == LK_OK)
        lk_thread_pool_run(pool, f->threads, decode_part, f);
    for (int i = 0; status == LK_OK && i < f->threads; i++)
        status = lk_restore_error(&f->errors[i]);
    lk_thread_pool_free(pool);
    free(f->errors);
    return status;
}

/* Collective, also for a rank that has nothing to fill. */
static lk_status fill(cache_fill f, bool has_copy)
{
    for (; f.work.pass < LK_CACHE_PASSES; f.work.pass++)
        LK_TRY(lk_world_agree(f.runtime->world, has_copy ? run_pass(&f) : LK_OK));
    return LK_OK;
}

static lk_status copy_to_memory(cache_fill f)
{
    bool is_shared = lk_world_node_size(f.runtime->world) > 1;
    int file = is_shared && f.work.part == 0 ? lk_cache_create_in_memory(f.table) : -1;
    LK_TRY(lk_world_share_file(f.runtime->world, &file));
    if (file < 0 && is_shared) {
        lk_warn(f.runtime, "each rank holds its own copy of %s, since %s", f.need.name,
                lk_error_message());
        f.work.part = 0;
        f.work.parts = f.threads;
    }
    LK_TRY(lk_world_agree(f.runtime->world, lk_cache_use_memory(f.table, file)));
    LK_TRY(fill(f, true));
    lk_cache_touch(f.table);
    return LK_OK;
}

/* NULL leaves a message. What did not fit in memory goes to a tmpfs only if the job names it. */
static const char *scratch_directory(const lk_settings *settings)
{
    const char *usual = lk_temporary_directory();
    if (strcmp(settings->scratch, "none") == 0)
        lk_set_message("distributed.scratch is none");
    else if (*settings->scratch)
        return settings->scratch;
    else if (lk_is_in_memory(usual))
        lk_set_message("%s is in memory (name a disk in distributed.scratch)", usual);
    else
        return usual;
    return NULL;
}

static void advise(const cache_fill *f, const char *directory, bool has_scratch)
{
    char advice[LK_MESSAGE_SIZE];
    lk_cache_advise(f->table, advice, sizeof advice);
    if (has_scratch)
        lk_warn(f->runtime,
                "decoding %s into %s%s, since its %.1f MB do not fit distributed.cache%s",
                f->need.name, directory, lk_is_in_memory(directory) ? ", which is in memory" : "",
                1e-6 * (double)f->need.bytes, advice);
    else
        lk_warn(f->runtime,
                "reading %s will be slow, since it does not fit distributed.cache and %s%s",
                f->need.name, lk_error_message(), advice);
    f->budget->has_warned = true;
}

/* Whatever is wrong with the directory, the data can still be read from its own files. */
static lk_status copy_to_scratch(cache_fill f, bool is_trained_on)
{
    const char *directory = scratch_directory(f.budget->settings);
    int file = -1;
    if (directory && f.work.part == 0)
        file = lk_cache_create_on_disk(f.table, directory);
    LK_TRY(lk_world_share_file(f.runtime->world, &file));
    lk_cache_use_scratch(f.table, file);
    if (is_trained_on && !f.budget->has_warned &&
        (file >= 0 || f.budget->settings->shuffle_block == 1))
        advise(&f, directory, file >= 0);
    return fill(f, file >= 0);
}

int64_t lk_cache_bytes(const lk_settings *settings)
{
    return settings->cache_bytes >= 0 ? settings->cache_bytes
                                      : (int64_t)fmin(USUAL_CACHE_BYTES, lk_usable_memory() / 2);
}

static int64_t count_room(const lk_cache_budget *budget)
{
    return lk_cache_bytes(budget->settings) - budget->used_bytes;
}

typedef enum storage { AS_IT_IS, MEMORY, SCRATCH } storage;

/* Data that is read only once needs no copy, unless its files are slow. */
static storage choose_storage(const lk_loader *loader, const lk_cache_need *need, int copies)
{
    bool is_reread = loader->kind != LK_LOADS_FILES_ONCE;
    if (need->is_decided)
        return AS_IT_IS;
    if (need->bytes <= count_room(loader->budget) / copies && (is_reread || need->is_slow))
        return MEMORY;
    return need->is_slow ? SCRATCH : AS_IT_IS;
}

/* A program may start its run again, which must not find a copy with holes. */
static lk_status drop_on_failure(lk_data_table *table, lk_status status)
{
    if (status != LK_OK)
        lk_cache_drop(table);
    return status;
}

/* The cache is idle, and larger tiles make longer writes. */
int64_t lk_scratch_tile_bytes(int64_t room, int64_t threads)
{
    return lk_imax(MIN_TILE_BYTES, room / (BUFFERS_OF_A_TILE * lk_imax(threads, 1)));
}

static void warn_of_idle_threads(const cache_fill *f)
{
    if (!f->idle_threads || !f->need.is_slow || f->budget->has_warned_of_threads)
        return;
    lk_warn(f->runtime,
            "each rank decodes %s on one thread, since this HDF5 is not thread-safe; more ranks on "
            "a node would be faster",
            f->need.name);
    f->budget->has_warned_of_threads = true;
}

static lk_status cache_table(lk_loader *loader, cache_fill f)
{
    storage choice = choose_storage(loader, &f.need, f.copies);
    /* Rank 0's counts, as each way has its collectives. */
    LK_TRY(lk_world_broadcast(f.runtime->world, &choice, sizeof choice));
    if (choice != AS_IT_IS)
        warn_of_idle_threads(&f);
    if (choice == MEMORY) {
        LK_TRY(drop_on_failure(f.table, copy_to_memory(f)));
        loader->cached_bytes += f.need.bytes * f.copies;
        f.budget->used_bytes += f.need.bytes * f.copies;
        return LK_OK;
    }
    f.work.tile_bytes = lk_scratch_tile_bytes(count_room(loader->budget), f.work.parts);
    return choice == SCRATCH
               ? drop_on_failure(f.table, copy_to_scratch(f, loader->kind == LK_LOADS_TRAINING_SET))
               : LK_OK;
}

static lk_status divide_work(cache_fill *f)
{
    lk_world *world = f->runtime->world;
    lk_scoped_region region = {0};
    int *threads = NULL;
    lk_core_share cores;
    LK_TRY(lk_world_divide_cores(world, &cores));
    f->threads = f->runtime->threads ? f->runtime->threads : cores.threads;
    f->idle_threads = lk_cache_allows_threads() ? 0 : f->threads - 1;
    f->threads -= f->idle_threads;
    f->threads = (int)lk_imin(f->threads, lk_imax(lk_data_files_budget() / 2, 1));
    LK_TRY(lk_world_collect_on_node(world, &region, &f->threads, sizeof f->threads,
                                    (void **)&threads));
    for (int rank = 0; rank < lk_world_node_size(world); f->work.parts += threads[rank++])
        f->work.part += rank < lk_world_node_rank(world) ? threads[rank] : 0;
    return LK_OK;
}

static lk_status check_cancelled(void *world)
{
    return lk_world_check_cancelled(world);
}

lk_status lk_loader_cache(lk_loader *loader)
{
    cache_fill f = {
        loader->runtime, loader->budget,
        .work = {MIN_TILE_BYTES, .check = check_cancelled, .context = loader->runtime->world}};
    bool can_share = false;
    LK_TRY(divide_work(&f));
    LK_TRY(lk_world_can_share_files(f.runtime->world, &can_share));
    f.copies = can_share ? 1 : lk_world_node_size(f.runtime->world);
    for (int field = 0; field < loader->data.count; field++)
        if ((f.table = loader->data.sources[field].table) &&
            !lk_source_is_constant(&loader->data.sources[field])) {
            f.need = lk_cache_need_of(f.table);
            LK_TRY(cache_table(loader, f));
        }
    return LK_OK;
}
