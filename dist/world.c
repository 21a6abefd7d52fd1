#include "dist/world.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PIECE = 1 << 27 }; /* of a message, since MPI counts in ints */

struct lk_world {
    bool started_mpi, has_left;
    MPI_Comm all, node;
    int rank, size, node_rank, node_size;
};

static lk_status checked(int code)
{
    if (code == MPI_SUCCESS)
        return LK_OK;
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, reason, &length);
    return lk_fail(LK_FAILED, "MPI failed: %s", reason);
}

static lk_status join(lk_world *world)
{
    int running = 0, granted = 0;
    LK_TRY(checked(MPI_Initialized(&running)));
    LK_TRY(running ? LK_OK : checked(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted)));
    world->started_mpi = !running;
    LK_TRY(checked(MPI_Comm_dup(MPI_COMM_WORLD, &world->all)));
    MPI_Comm_set_errhandler(world->all, MPI_ERRORS_RETURN);
    MPI_Comm_rank(world->all, &world->rank);
    MPI_Comm_size(world->all, &world->size);
    LK_TRY(checked(
        MPI_Comm_split_type(world->all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &world->node)));
    MPI_Comm_rank(world->node, &world->node_rank);
    return checked(MPI_Comm_size(world->node, &world->node_size));
}

lk_status lk_world_open(lk_world **world)
{
    bool launched = getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK");
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    if (!launched && tasks &&
        strtol(tasks, NULL, 10) > 1) /* each would train alone, into one folder */
        return lk_fail(LK_INVALID, "srun started %s tasks without an MPI interface; add --mpi=pmix",
                       tasks);
    lk_world *new = lk_alloc(1, sizeof *new);
    if (!new)
        return LK_NO_MEMORY;
    *new = (lk_world){.all = MPI_COMM_NULL, .node = MPI_COMM_NULL, .size = 1, .node_size = 1};
    lk_status status = launched ? join(new) : LK_OK;
    if (status == LK_OK)
        *world = new;
    else
        lk_world_close(new);
    return status;
}

void lk_world_close(lk_world *world)
{
    if (!world || world->has_left) { /* MPI would wait for ranks that are waiting for this one */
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
    return world->rank;
}

int lk_world_size(const lk_world *world)
{
    return world->size;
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
    if (status == LK_OK || world->size == 1)
        return status;
    world->has_left = true;
    return lk_fail(LK_FAILED, "%s (on rank %d)", lk_error_message(), world->rank);
}

bool lk_world_has_left(const lk_world *world)
{
    return world->has_left;
}

lk_status lk_world_agree(lk_world *world, lk_status status)
{
    if (world->size == 1)
        return status;
    int culprit = status == LK_OK ? world->size : world->rank;
    LK_TRY(checked(MPI_Allreduce(MPI_IN_PLACE, &culprit, 1, MPI_INT, MPI_MIN, world->all)));
    if (culprit == world->size)
        return LK_OK;
    struct {
        lk_status status;
        char host[256], message[LK_MESSAGE_SIZE];
    } report = {.status = status};
    gethostname(report.host, sizeof report.host - 1);
    snprintf(report.message, sizeof report.message, "%s", lk_error_message());
    LK_TRY(checked(MPI_Bcast(&report, sizeof report, MPI_BYTE, culprit, world->all)));
    if (culprit == 0)
        return lk_fail(report.status, "%s", report.message);
    return lk_fail(report.status, "%s (on rank %d, host %s)", report.message, culprit, report.host);
}

void lk_world_make_progress(lk_world *world)
{
    if (world->size > 1)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world->all, &(int){0}, MPI_STATUS_IGNORE);
}

lk_status lk_world_sum(lk_world *world, void *values, lk_dtype dtype, int64_t count)
{
    for (int64_t done = 0; world->size > 1 && done < count; done += PIECE)
        LK_TRY(
            checked(MPI_Allreduce(MPI_IN_PLACE, (char *)values + done * lk_dtypes[dtype].size,
                                  (int)lk_least(PIECE, count - done),
                                  dtype == LK_F64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, world->all)));
    return LK_OK;
}

lk_status lk_world_broadcast(lk_world *world, void *bytes, int64_t size)
{
    for (int64_t done = 0; world->size > 1 && done < size; done += PIECE)
        LK_TRY(checked(MPI_Bcast((char *)bytes + done, (int)lk_least(PIECE, size - done), MPI_BYTE,
                                 0, world->all)));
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

lk_status lk_world_collect(lk_world *world, int sender, void *bytes, int64_t size)
{
    for (int64_t done = 0; sender != 0 && done < size; done += PIECE) {
        char *piece = (char *)bytes + done;
        int count = (int)lk_least(PIECE, size - done);
        LK_TRY(checked(world->rank == 0 ? MPI_Recv(piece, count, MPI_BYTE, sender, 0, world->all,
                                                   MPI_STATUS_IGNORE)
                                        : MPI_Send(piece, count, MPI_BYTE, 0, 0, world->all)));
    }
    return LK_OK;
}

lk_status lk_world_share_on_node(lk_world *world, const void *own, int size, void *all)
{
    if (world->size > 1)
        return checked(MPI_Allgather(own, size, MPI_BYTE, all, size, MPI_BYTE, world->node));
    memcpy(all, own, size);
    return LK_OK;
}

lk_text lk_world_library(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    lk_text name;
    MPI_Get_library_version(version, &(int){0});
    snprintf(name.text, sizeof name.text, "%.*s",
             (int)lk_least((int64_t)strcspn(version, ",\n"), 256), version);
    return name;
}
