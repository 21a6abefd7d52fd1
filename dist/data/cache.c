#include "dist/data/cache.h"

#include "core/base/thread_pool.h"

#include "dist/comm/affinity.h"
#include "dist/comm/cancel.h"
#include "io/dataset/data_file.h"
#include "io/dataset/decoded_cache.h"
#include "io/fs/file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MIN_TILE_BYTES = 2 << 20, BUFFERS_OF_A_TILE = 4 };

typedef struct cache_fill {
    const lk_runtime *runtime;
    lk_cache_budget *budget;
    lk_data_table *table;
    lk_cache_need need;
    int threads;
    lk_cache_part work;     /* the first thread's; each thread of each rank fills a part */
    lk_saved_error *errors; /* of each thread */
} cache_fill;

/* A file without a name, which vanishes with the last process that has it open. */
typedef struct shared_file {
    pid_t process;
    int descriptor;
    dev_t device;
    ino_t inode;
} shared_file;

static shared_file describe_file(int descriptor)
{
    struct stat file;
    return descriptor >= 0 && fstat(descriptor, &file) == 0
               ? (shared_file){getpid(), descriptor, file.st_dev, file.st_ino}
               : (shared_file){.descriptor = -1};
}

/* Ranks in containers of their own may see another process under that number, or none. */
static int open_shared_file(const shared_file *theirs)
{
    struct stat file;
    lk_text path = lk_text_format("/proc/%d/fd/%d", (int)theirs->process, theirs->descriptor);
    bool is_it = theirs->descriptor >= 0 && stat(path.text, &file) == 0 &&
                 file.st_dev == theirs->device && file.st_ino == theirs->inode;
    return is_it ? open(path.text, O_RDWR | O_CLOEXEC) : -1;
}

/* Gives the file of a node's first rank to the others. If one cannot have it, none keeps it. */
static lk_status share_on_node(lk_world *world, int *descriptor)
{
    int ranks = lk_world_node_size(world);
    bool was_made = *descriptor >= 0, all_have_it = true;
    lk_scoped_region region = {0};
    shared_file own = describe_file(*descriptor), *files = NULL;
    lk_status status = lk_world_collect_on_node(world, &region, &own, sizeof own, (void **)&files);
    if (status == LK_OK && lk_world_node_rank(world) > 0)
        own = describe_file(*descriptor = open_shared_file(files));
    if (status == LK_OK)
        status = lk_world_all_gather_on_node(world, &own, sizeof own, files);
    for (int rank = 0; status == LK_OK && rank < ranks; rank++)
        all_have_it &= files[rank].descriptor >= 0;
    if (*descriptor >= 0 && (status != LK_OK || !all_have_it)) {
        close(*descriptor);
        *descriptor = -1;
    }
    if (status == LK_OK && was_made && !all_have_it)
        lk_set_message("the ranks of a node cannot share a file through /proc");
    return status;
}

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
    LK_TRY(share_on_node(f.runtime->world, &file));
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

static const char *scratch_directory(const lk_settings *settings)
{
    return *settings->scratch ? settings->scratch : lk_temporary_directory();
}

static void advise(const cache_fill *f, const char *directory, bool has_scratch)
{
    char advice[LK_MESSAGE_SIZE];
    lk_cache_advise(f->table, advice, sizeof advice);
    if (has_scratch)
        lk_warn(f->runtime, "decoding %s into %s, since its %.1f MB do not fit distributed.cache%s",
                f->need.name, directory, 1e-6 * (double)f->need.bytes, advice);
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
    if (strcmp(directory, "none") == 0)
        lk_set_message("distributed.scratch is none");
    else if (f.work.part == 0)
        file = lk_cache_create_on_disk(f.table, directory);
    LK_TRY(share_on_node(f.runtime->world, &file));
    lk_cache_use_scratch(f.table, file);
    if (is_trained_on && !f.budget->has_warned &&
        (file >= 0 || f.budget->settings->shuffle_block == 1))
        advise(&f, directory, file >= 0);
    return fill(f, file >= 0);
}

static int64_t count_room(const lk_cache_budget *budget)
{
    return budget->settings->cache_bytes - budget->used_bytes;
}

typedef enum storage { AS_IT_IS, MEMORY, SCRATCH } storage;

/* Data that is read only once needs no copy, unless its files are slow. */
static storage choose_storage(const lk_loader *loader, const lk_cache_need *need)
{
    bool is_reread = loader->kind != LK_LOADS_FILES_ONCE;
    if (need->is_decided)
        return AS_IT_IS;
    if (need->bytes <= count_room(loader->budget) && (is_reread || need->is_slow))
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
    return lk_imax(MIN_TILE_BYTES, room / (BUFFERS_OF_A_TILE * threads));
}

static lk_status cache_table(lk_loader *loader, cache_fill f)
{
    storage choice =
        choose_storage(loader, &f.need); /* rank 0's counts, as each way has its collectives */
    LK_TRY(lk_world_broadcast(f.runtime->world, &choice, sizeof choice));
    if (choice == MEMORY) {
        LK_TRY(drop_on_failure(f.table, copy_to_memory(f)));
        loader->cached_bytes += f.need.bytes;
        f.budget->used_bytes += f.need.bytes;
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
    f->threads = cores.threads;
    f->threads = !lk_cache_allows_threads() ? 1
                 : f->runtime->threads      ? f->runtime->threads
                                            : f->threads;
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
    LK_TRY(divide_work(&f));
    for (int field = 0; field < loader->data.count; field++)
        if ((f.table = loader->data.sources[field].table) &&
            !lk_source_is_constant(&loader->data.sources[field])) {
            f.need = lk_cache_need_of(f.table);
            LK_TRY(cache_table(loader, f));
        }
    return LK_OK;
}
