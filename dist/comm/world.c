#include "dist/comm/world_internal.h"

#include "core/base/debug.h"
#include "dist/comm/affinity.h"
#include "dist/comm/launcher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_COUNT = 1 << 27 }; /* in one message, since MPI counts in ints */

/* Starts an operation whose last argument is `&request`, and waits for it. */
#define COMPLETE(ranks, call)                                          \
    do {                                                               \
        MPI_Request request;                                           \
        if ((ranks)->has_left)                                         \
            return LK_FAILED; /* whose message stays */                \
        LK_TRY(LK_MPI(ranks, call));                                   \
        LK_TRY(lk_wait_for((lk_wait){.world = (ranks)}, &request, 1)); \
        lk_world_beat(ranks);                                          \
    } while (0)

static lk_status checked(int code)
{
    if (code == MPI_SUCCESS)
        return LK_OK;
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, reason, &length);
    const char *last_line = strrchr(reason, '\n'); /* MPICH's stack of calls ends with the cause */
    return lk_fail(LK_FAILED, "MPI failed: %s", last_line && last_line[1] ? last_line + 1 : reason);
}

lk_status lk_mpi_unlock(lk_world *world, int code)
{
    lk_status status = checked(code);
    pthread_mutex_unlock(&world->lock);
    return status;
}

static lk_text own_host(void)
{
    lk_text host = {""};
    gethostname(host.text, HOST_NAME_MAX);
    return host;
}

static lk_status find_nodes(lk_world *world)
{
    int kind = MPI_COMM_TYPE_SHARED, lowest = world->rank;
    if (lk_debugging("two_nodes"))
        LK_TRY(checked(MPI_Comm_split(world->all, world->rank % 2, 0, &world->node)));
    else
        LK_TRY(checked(MPI_Comm_split_type(world->all, kind, 0, MPI_INFO_NULL, &world->node)));
    MPI_Comm_rank(world->node, &world->node_rank);
    MPI_Comm_size(world->node, &world->node_size);
    int *node_of = world->node_of = lk_alloc(world->size, sizeof *node_of);
    world->hosts = lk_alloc(world->size, sizeof *world->hosts);
    world->watchdog.has_answered = lk_alloc(world->size, sizeof(bool));
    LK_TRY(lk_world_agree(
        world, node_of && world->hosts && world->watchdog.has_answered ? LK_OK : LK_NO_MEMORY));
    LK_TRY(lk_world_all_gather(world, own_host().text, sizeof *world->hosts, world->hosts));
    LK_TRY(checked(MPI_Bcast(&lowest, 1, MPI_INT, 0, world->node)));
    LK_TRY(lk_world_all_gather(world, &lowest, sizeof lowest, node_of));
    world->node_count = 0;
    for (int rank = 0; node_of && rank < world->size; rank++)
        node_of[rank] = node_of[rank] == rank ? world->node_count++ : node_of[node_of[rank]];
    return LK_OK;
}

static lk_status join(lk_world *world, MPI_Comm ranks)
{
    int running = 0,
        threads = lk_debugging("no_threads") ? MPI_THREAD_FUNNELED : MPI_THREAD_SERIALIZED;
    LK_TRY(checked(MPI_Initialized(&running)));
    if (running)
        LK_TRY(checked(MPI_Query_thread(&threads)));
    else
        LK_TRY(checked(MPI_Init_thread(NULL, NULL, threads, &threads)));
    world->started_mpi = !running;
    if (world->started_mpi) { /* errors of requests and of calls without a communicator go here */
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    }
    world->has_threads = threads >= MPI_THREAD_SERIALIZED;
    LK_TRY(checked(MPI_Comm_dup(ranks, &world->all)));
    MPI_Comm_set_errhandler(world->all, MPI_ERRORS_RETURN);
    MPI_Comm_rank(world->all, &world->rank);
    MPI_Comm_size(world->all, &world->size);
    LK_TRY(find_nodes(world));
    /* A program that started MPI itself keeps its binding. */
    return world->started_mpi ? lk_world_undo_default_binding(world) : LK_OK;
}

static lk_status open_world(MPI_Comm ranks, lk_launcher launcher, lk_world **world)
{
    LK_TRY(LK_REQUIRE(world));
    lk_world *new = lk_alloc(1, sizeof *new);
    if (!new)
        return LK_NO_MEMORY;
    *new = (lk_world){.lock = PTHREAD_MUTEX_INITIALIZER,
                      .all = MPI_COMM_NULL,
                      .node = MPI_COMM_NULL,
                      .size = 1,
                      .node_size = 1,
                      .node_count = 1};
    lk_status status = ranks != MPI_COMM_NULL ? join(new, ranks) : LK_OK;
    status = status == LK_OK ? lk_launcher_check(launcher, new->size) : status;
    if (status == LK_OK)
        *world = new;
    else
        lk_world_close(new);
    return status;
}

lk_status lk_world_open(lk_world **world)
{
    lk_launcher launcher;
    LK_TRY(LK_REQUIRE(world));
    LK_TRY(lk_launcher_find(&launcher));
    return open_world(launcher.name ? MPI_COMM_WORLD : MPI_COMM_NULL, launcher, world);
}

lk_status lk_world_alone(lk_world **world)
{
    return open_world(MPI_COMM_NULL, (lk_launcher){0}, world);
}

lk_status lk_world_from_mpi(int communicator, lk_world **world)
{
    int started = 0, ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (!started || ended)
        return lk_fail(LK_INVALID, "MPI is not running; call MPI_Init first");
    MPI_Comm ranks = MPI_Comm_f2c(communicator);
    if (!ranks || ranks == MPI_COMM_NULL)
        return lk_fail(LK_INVALID, "%d is not a communicator; pass MPI_Comm_c2f(comm)",
                       communicator);
    return open_world(ranks, (lk_launcher){0}, world);
}

void lk_world_close(lk_world *world)
{
    if (!world)
        return;
    lk_world_leave_on_failure(world, lk_world_drain_notifications(world));
    free(world->node_of);
    free(world->hosts);
    free(world->watchdog.has_answered);
    if (world->has_left) { /* MPI would wait for ranks that are waiting for this one */
        free(world);
        return;
    }
    if (world->node != MPI_COMM_NULL)
        MPI_Comm_free(&world->node);
    if (world->all != MPI_COMM_NULL)
        MPI_Comm_free(&world->all);
    if (world->started_mpi)
        MPI_Finalize();
    free(world);
}

int lk_world_rank(const lk_world *world)
{
    return world ? world->rank : 0;
}

int lk_world_size(const lk_world *world)
{
    return world ? world->size : 1;
}

lk_text lk_world_name(const lk_world *world, int rank)
{
    return lk_text_format("rank %d on %.*s", rank, HOST_NAME_MAX,
                          world->hosts ? world->hosts[rank] : own_host().text);
}

int lk_world_node_count(const lk_world *world)
{
    return world->node_count;
}

int lk_world_node_size(const lk_world *world)
{
    return world->node_size;
}

int lk_world_node_rank(const lk_world *world)
{
    return world->node_rank;
}

lk_status lk_world_leave_on_failure(lk_world *world, lk_status status)
{
    if (status == LK_OK || world->size == 1 || world->has_left)
        return status;
    world->has_left = true;
    return lk_fail(LK_FAILED, "%s (on rank %d)", lk_error_message(), world->rank);
}

bool lk_world_has_left(const lk_world *world)
{
    return world && world->has_left;
}

lk_status lk_world_agree(lk_world *world, lk_status status)
{
    LK_TRY(LK_REQUIRE(world));
    status = lk_deferred_error_or(status);
    if (world->size == 1)
        return status;
    int failed_rank = status == LK_OK ? world->size : world->rank;
    COMPLETE(world,
             MPI_Iallreduce(MPI_IN_PLACE, &failed_rank, 1, MPI_INT, MPI_MIN, world->all, &request));
    if (failed_rank == world->size)
        return LK_OK;
    struct {
        lk_saved_error error;
        lk_text host;
    } report = {.host = own_host()};
    lk_save_error(&report.error, status);
    COMPLETE(world,
             MPI_Ibcast(&report, sizeof report, MPI_BYTE, failed_rank, world->all, &request));
    if (failed_rank == 0)
        return lk_restore_error(&report.error);
    return lk_fail(report.error.status, "%s (on rank %d, host %s)", report.error.message,
                   failed_rank, report.host.text);
}

void lk_world_make_progress(lk_world *world)
{
    if (world->size > 1)
        LK_MPI(world,
               MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world->all, &(int){0}, MPI_STATUS_IGNORE));
}

lk_status lk_world_all_reduce(lk_world *world, void *values, lk_dtype dtype, int64_t count)
{
    for (int64_t done = 0; world->size > 1 && done < count; done += MAX_COUNT)
        COMPLETE(world, MPI_Iallreduce(MPI_IN_PLACE, (char *)values + done * lk_dtypes[dtype].size,
                                       (int)lk_imin(MAX_COUNT, count - done),
                                       dtype == LK_F64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM,
                                       world->all, &request));
    return LK_OK;
}

lk_status lk_world_broadcast(lk_world *world, void *bytes, int64_t size)
{
    for (int64_t done = 0; world->size > 1 && done < size; done += MAX_COUNT)
        COMPLETE(world, MPI_Ibcast((char *)bytes + done, (int)lk_imin(MAX_COUNT, size - done),
                                   MPI_BYTE, 0, world->all, &request));
    return LK_OK;
}

lk_status lk_world_broadcast_text(lk_world *world, lk_region *region, char **text)
{
    int64_t size = world->rank == 0 ? (int64_t)strlen(*text) + 1 : 0;
    LK_TRY(lk_world_broadcast(world, &size, sizeof size));
    if (world->rank != 0)
        *text = lk_region_alloc(region, size, 1);
    LK_TRY(lk_world_agree(world, *text ? LK_OK : LK_NO_MEMORY));
    return lk_world_broadcast(world, *text, size);
}

lk_status lk_world_send_to_root(lk_world *world, int sender, void *bytes, int64_t size)
{
    for (int64_t done = 0; sender != 0 && done < size; done += MAX_COUNT) {
        char *chunk = (char *)bytes + done;
        int count = (int)lk_imin(MAX_COUNT, size - done);
        COMPLETE(world, world->rank == 0 ? MPI_Irecv(chunk, count, MPI_BYTE, sender, LK_TAG_TO_ROOT,
                                                     world->all, &request)
                                         : MPI_Isend(chunk, count, MPI_BYTE, 0, LK_TAG_TO_ROOT,
                                                     world->all, &request));
    }
    return LK_OK;
}

static lk_status all_gather(lk_world *world, MPI_Comm among, const void *own, int size, void *all)
{
    int count = among == world->node ? world->node_size : world->size;
    if (world->size == 1) {
        memcpy(all, own, size);
        return LK_OK;
    }
    /* In Open MPI's MPI_Iallgather, every rank sends to every other. */
    COMPLETE(world, MPI_Igather(own, size, MPI_BYTE, all, size, MPI_BYTE, 0, among, &request));
    COMPLETE(world, MPI_Ibcast(all, count * size, MPI_BYTE, 0, among, &request));
    return LK_OK;
}

lk_status lk_world_all_gather(lk_world *world, const void *own, int size, void *all)
{
    return all_gather(world, world->all, own, size, all);
}

lk_status lk_world_collect_on_node(lk_world *world, lk_region *region, const void *own, int size,
                                   void **all)
{
    *all = lk_region_alloc(region, world->node_size, size);
    LK_TRY(lk_world_agree(world, *all ? LK_OK : LK_NO_MEMORY));
    return *all ? all_gather(world, world->node, own, size, *all) : LK_NO_MEMORY;
}
