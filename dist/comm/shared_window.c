#include "dist/comm/shared_window.h"

#include "dist/comm/huge_pages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Each segment is followed by a page that counts the barriers which its rank has reached. */
struct lk_shared_window {
    lk_world *world;
    MPI_Win window;
    int64_t bytes, stride;
    char *first;
    lk_alias alias;
};

static char *segment_of(const lk_shared_window *s, int node_rank)
{
    return s->first + node_rank * s->stride;
}

static _Atomic int64_t *barrier_count_of(const lk_shared_window *s, int node_rank)
{
    return (_Atomic int64_t *)(segment_of(s, node_rank) + s->bytes);
}

/* Beforehand, because MPI would hang if it found no room on one rank, or succeed and leave SIGBUS
 * for the first write. */
static lk_status check_room(const lk_world *world, int64_t bytes)
{
    enum { FOR_MPI = 4 << 20 }; /* of each rank, whose messages pass through there too */
    const char *directory = getenv("OMPI_MCA_osc_sm_backing_directory");
    directory = directory ? directory : "/dev/shm";
    struct statvfs room;
    double needed = (double)(bytes + FOR_MPI) * world->node_size;
    double available = statvfs(directory, &room) == 0 && access(directory, W_OK) == 0
                           ? (double)room.f_bavail * (double)room.f_frsize
                           : 0;
    return needed * 1.05 <= available /* Open MPI's own margin */
               ? LK_OK
               : lk_fail(LK_NO_MEMORY, "%s has %.0f MB free, but the node's ranks need %.0f MB",
                         directory, available / 1e6, needed * 1.05 / 1e6);
}

static lk_status map_window(lk_shared_window *s, int64_t page)
{
    lk_world *world = s->world;
    char *start = NULL;
    int64_t spare = world->node_rank == 0 ? page : 0; /* for aligning */
    LK_TRY(LK_MPI(world, MPI_Win_allocate_shared(s->stride + spare, 1, MPI_INFO_NULL, world->node,
                                                 &start, &s->window)));
    LK_TRY(LK_MPI(world, MPI_Win_shared_query(s->window, 0, &(MPI_Aint){0}, &(int){0}, &start)));
    s->first =
        lk_alias_create(start + -(uintptr_t)start % page, world->node_size * s->stride, &s->alias);

    /* Each rank touches its own pages first, which puts them into the memory nearest to it. */
    char *own = lk_shared_window_own(s);
#ifdef MADV_POPULATE_WRITE
    if (madvise(own, s->stride, MADV_POPULATE_WRITE) != 0 && errno != EINVAL)
        return lk_fail(LK_NO_MEMORY, "shared memory has run out");
#endif
    memset(own, 0, s->stride);
    lk_ask_for_huge_pages(own, s->stride);
    return LK_OK;
}

lk_status lk_shared_window_open(lk_world *world, int64_t bytes, lk_shared_window **opened)
{
    lk_shared_window *s = lk_alloc(1, sizeof *s);
    lk_status status = lk_world_agree(world, s ? check_room(world, bytes) : LK_NO_MEMORY);
    if (s) {
        int64_t page = sysconf(_SC_PAGESIZE);
        bytes = lk_round_up(bytes, page);
        *s = (lk_shared_window){world, MPI_WIN_NULL, bytes, .stride = bytes + page};
        status = status == LK_OK ? lk_world_agree(world, map_window(s, page)) : status;
    }
    *opened = status == LK_OK ? s : NULL;
    if (*opened)
        lk_ask_for_huge_pages(s->first, world->node_size * s->stride);
    else
        lk_shared_window_close(s);
    return status;
}

void lk_shared_window_close(lk_shared_window *s)
{
    if (!s)
        return;
    lk_alias_free(&s->alias);
    if (s->window != MPI_WIN_NULL && !s->world->has_left)
        LK_MPI(s->world, MPI_Win_free(&s->window));
    free(s);
}

void *lk_shared_window_own(const lk_shared_window *s)
{
    return segment_of(s, s->world->node_rank);
}

bool lk_shared_window_contains(const lk_shared_window *s, const void *address)
{
    return s && (uintptr_t)address - (uintptr_t)lk_shared_window_own(s) < (uintptr_t)s->bytes;
}

const void *lk_shared_window_peer_address(const lk_shared_window *s, const void *own, int node_rank)
{
    return (const char *)own + (node_rank - s->world->node_rank) * s->stride;
}

lk_status lk_shared_window_barrier(lk_shared_window *s, lk_wait wait)
{
    int64_t barrier = atomic_fetch_add(barrier_count_of(s, s->world->node_rank), 1) + 1;
    for (int rank = 0; rank < s->world->node_size; rank++)
        while (atomic_load(barrier_count_of(s, rank)) < barrier) {
            lk_world_make_progress(s->world);
            LK_TRY(lk_wait_more(&wait));
        }
    return LK_OK;
}
