#include "dist/data/cache.h"

#include "core/base/thread_pool.h"
#include "dist/api/trainer.h"
#include "io/dataset/decoded_cache.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SMALLEST_TILE_BYTES = 2 << 20, BUFFERS_OF_A_TILE = 4 };

typedef struct filling {
    lk_trainer *t;
    lk_data_table *table;
    lk_copy_need need;
    int threads;
    lk_copy_share share; /* the first thread's; each thread of each rank fills a part */
    struct outcome {
        lk_status status;
        char message[LK_MESSAGE_SIZE];
    } * outcomes;
} filling;

/* A file without a name, which vanishes with the last process that has it open. */
typedef struct offer {
    pid_t process;
    int descriptor;
    dev_t device;
    ino_t inode;
} offer;

static offer offer_of(int descriptor)
{
    struct stat file;
    return descriptor >= 0 && fstat(descriptor, &file) == 0
               ? (offer){getpid(), descriptor, file.st_dev, file.st_ino}
               : (offer){.descriptor = -1};
}

/* Ranks in containers of their own may see another process under that number, or none. */
static int accept_offer(const offer *theirs)
{
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)theirs->process, theirs->descriptor);
    bool is_it = theirs->descriptor >= 0 && stat(path, &file) == 0 &&
                 file.st_dev == theirs->device && file.st_ino == theirs->inode;
    return is_it ? open(path, O_RDWR | O_CLOEXEC) : -1;
}

/* Gives the file of a node's first rank to the others. If one cannot have it, none keeps it. */
static lk_status share_on_node(lk_world *world, int *descriptor)
{
    int ranks = lk_world_node_size(world);
    bool was_made = *descriptor >= 0, all_have_it = true;
    offer *offers = lk_alloc(ranks, sizeof *offers);
    lk_status status = lk_world_agree(world, offers ? LK_OK : LK_NO_MEMORY);
    for (int round = 0; offers && status == LK_OK && round < 2; round++) {
        offer own = offer_of(*descriptor);
        status = lk_world_all_gather_on_node(world, &own, sizeof own, offers);
        if (round == 0 && lk_world_node_rank(world) > 0)
            *descriptor = accept_offer(offers);
    }
    for (int rank = 0; offers && rank < ranks; rank++)
        all_have_it &= offers[rank].descriptor >= 0;
    free(offers);
    if (*descriptor >= 0 && (status != LK_OK || !all_have_it)) {
        close(*descriptor);
        *descriptor = -1;
    }
    if (status == LK_OK && was_made && !all_have_it)
        lk_set_message("the ranks of a node cannot share a file through /proc");
    return status;
}

static void do_nothing(void)
{
}

static void decode_part(const void *context, int64_t task, int thread)
{
    const filling *f = context;
    struct outcome *outcome = &f->outcomes[task];
    lk_copy_share share = f->share;
    (void)thread;
    share.part += (int)task;
    outcome->status = lk_copy_fill(f->table, share);
    snprintf(outcome->message, sizeof outcome->message, "%s", lk_error_message());
}

static lk_status run_pass(filling *f)
{
    lk_thread_pool *team = NULL;
    f->outcomes = lk_alloc(f->threads, sizeof *f->outcomes);
    lk_status status =
        f->outcomes ? lk_thread_pool_create(f->threads, do_nothing, &team) : LK_NO_MEMORY;
    if (status == LK_OK)
        lk_thread_pool_run(team, f->threads, decode_part, f);
    for (int i = 0; status == LK_OK && i < f->threads; i++)
        if (f->outcomes[i].status != LK_OK)
            status = lk_fail(f->outcomes[i].status, "%s", f->outcomes[i].message);
    lk_thread_pool_free(team);
    free(f->outcomes);
    return status;
}

/* Collective, also for a rank that has nothing to fill. */
static lk_status fill(filling f, bool has_copy)
{
    for (; f.share.pass < LK_COPY_PASSES; f.share.pass++)
        LK_TRY(lk_world_agree(f.t->world, has_copy ? run_pass(&f) : LK_OK));
    return LK_OK;
}

static lk_status copy_to_memory(filling f)
{
    bool has_company = lk_world_node_size(f.t->world) > 1;
    int file = has_company && f.share.part == 0 ? lk_copy_create_in_memory(f.table) : -1;
    LK_TRY(share_on_node(f.t->world, &file));
    if (file < 0 && has_company) {
        lk_warn(f.t, "each rank holds its own copy of %s, since %s", f.need.name,
                lk_error_message());
        f.share.part = 0;
        f.share.parts = f.threads;
    }
    LK_TRY(lk_world_agree(f.t->world, lk_copy_use_memory(f.table, file)));
    LK_TRY(fill(f, true));
    lk_copy_touch(f.table);
    return LK_OK;
}

static const char *scratch_folder(const lk_settings *settings)
{
    const char *usual = getenv("TMPDIR"); /* and not /tmp, which is often memory */
    return *settings->scratch ? settings->scratch : usual && *usual ? usual : "/var/tmp";
}

static void advise(const filling *f, const char *folder, bool has_scratch)
{
    char advice[LK_MESSAGE_SIZE];
    lk_copy_advise(f->table, advice, sizeof advice);
    if (has_scratch)
        lk_warn(f->t, "decoding %s into %s, since its %.1f MB do not fit distributed.cache%s",
                f->need.name, folder, 1e-6 * (double)f->need.bytes, advice);
    else
        lk_warn(f->t, "reading %s will be slow, since it does not fit distributed.cache and %s%s",
                f->need.name, lk_error_message(), advice);
    f->t->has_advised = true;
}

/* Whatever is wrong with the folder, the data can still be read from its own files. */
static lk_status copy_to_scratch(filling f, bool is_trained_on)
{
    const char *folder = scratch_folder(&f.t->job.settings);
    int file = -1;
    if (strcmp(folder, "none") == 0)
        lk_set_message("distributed.scratch is none");
    else if (f.share.part == 0)
        file = lk_copy_create_in_folder(f.table, folder);
    LK_TRY(share_on_node(f.t->world, &file));
    lk_copy_use_scratch(f.table, file);
    if (is_trained_on && !f.t->has_advised && (file >= 0 || f.t->job.settings.shuffle_block == 1))
        advise(&f, folder, file >= 0);
    return fill(f, file >= 0);
}

static int64_t count_room(const lk_loader *feed)
{
    const lk_trainer *t = feed->trainer;
    const lk_loader *feeds[] = {t->train, t->validation};
    int64_t room = t->job.settings.cache_bytes - feed->cached_bytes;
    for (int i = 0; i < LK_COUNT(feeds); i++)
        room -= feeds[i] && feeds[i] != feed ? feeds[i]->cached_bytes : 0;
    return room;
}

typedef enum home { AS_IT_IS, MEMORY, SCRATCH } home;

/* Data that is read only once needs no copy, unless its files are slow. */
static home choose_home(const lk_loader *feed, const lk_copy_need *need)
{
    bool is_reread = feed == feed->trainer->train || feed == feed->trainer->validation;
    if (need->is_settled)
        return AS_IT_IS;
    if (need->bytes <= count_room(feed) && (is_reread || need->is_slow))
        return MEMORY;
    return need->is_slow ? SCRATCH : AS_IT_IS;
}

/* A program may run its trainer again, which must not find a copy with holes. */
static lk_status drop_on_failure(lk_data_table *table, lk_status status)
{
    if (status != LK_OK)
        lk_copy_drop(table);
    return status;
}

/* The cache is idle, and larger tiles make longer writes. */
int64_t lk_scratch_tile_bytes(int64_t room, int64_t threads)
{
    return lk_imax(SMALLEST_TILE_BYTES, room / (BUFFERS_OF_A_TILE * threads));
}

static lk_status cache_table(lk_loader *feed, filling f)
{
    home choice = choose_home(feed, &f.need); /* rank 0's counts, as each way has its collectives */
    LK_TRY(lk_world_broadcast(f.t->world, &choice, sizeof choice));
    if (choice == MEMORY) {
        LK_TRY(drop_on_failure(f.table, copy_to_memory(f)));
        feed->cached_bytes += f.need.bytes;
        return LK_OK;
    }
    f.share.tile_bytes = lk_scratch_tile_bytes(count_room(feed), f.share.parts);
    return choice == SCRATCH ? drop_on_failure(f.table, copy_to_scratch(f, feed == f.t->train))
                             : LK_OK;
}

static lk_status divide_work(filling *f)
{
    lk_world *world = f->t->world;
    int ranks = lk_world_node_size(world), *threads = lk_alloc(ranks, sizeof *threads);
    lk_status status = lk_world_agree(world, threads ? LK_OK : LK_NO_MEMORY);
    if (status == LK_OK)
        status = lk_world_count_threads(world, &f->threads, &(lk_text){""});
    f->threads = !lk_copy_allows_threads() ? 1 : f->t->threads ? f->t->threads : f->threads;
    f->threads = (int)lk_imin(f->threads, lk_imax(lk_reader_file_budget() / 2, 1));
    if (status == LK_OK)
        status = lk_world_all_gather_on_node(world, &f->threads, sizeof f->threads, threads);
    for (int rank = 0; threads && rank < ranks; f->share.parts += threads[rank++])
        f->share.part += rank < lk_world_node_rank(world) ? threads[rank] : 0;
    free(threads);
    return status;
}

static lk_status check_alarm(void *world)
{
    return lk_world_check_cancelled(world);
}

lk_status lk_loader_cache(lk_loader *feed)
{
    filling f = {feed->trainer, .share = {SMALLEST_TILE_BYTES, .check = check_alarm,
                                          .context = feed->trainer->world}};
    LK_TRY(divide_work(&f));
    for (int field = 0; field < feed->data.count; field++)
        if ((f.table = feed->data.sources[field].table)) {
            f.need = lk_copy_need_of(f.table);
            LK_TRY(cache_table(feed, f));
        }
    return LK_OK;
}
