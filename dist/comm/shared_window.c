#include "dist/comm/shared_window.h"

#include "dist/comm/huge_pages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Each segment is followed by a page that counts the barriers which its rank has reached. The
 * common segment comes last. */
struct lk_shared_window {
    lk_world *world;
    MPI_Win handle;
    int64_t bytes, stride, common_bytes;
    char *first;
    lk_alias alias;
};

static char *segment_of(const lk_shared_window *window, int node_rank)
{
    return window->first + node_rank * window->stride;
}

static _Atomic int64_t *barrier_count_of(const lk_shared_window *window, int node_rank)
{
    return (_Atomic int64_t *)(segment_of(window, node_rank) + window->bytes);
}

/* Beforehand, because MPI would hang if it found no room on one rank, or succeed and leave SIGBUS
 * for the first write. */
static lk_status check_room(const lk_world *world, lk_window_size size)
{
    enum { FOR_MPI = 4 << 20 }; /* of each rank, whose messages pass through there too */
    const char *directory = getenv("OMPI_MCA_osc_sm_backing_directory");
    directory = directory ? directory : "/dev/shm";
    struct statvfs room;
    double needed = (double)(size.own + FOR_MPI) * world->node_size + (double)size.common;
    double available = statvfs(directory, &room) == 0 && access(directory, W_OK) == 0
                           ? (double)room.f_bavail * (double)room.f_frsize
                           : 0;
    return needed * 1.05 <= available /* Open MPI's own margin */
               ? LK_OK
               : lk_fail(LK_NO_MEMORY, "%s has %.0f MB free, but the node's ranks need %.0f MB",
                         directory, available / 1e6, needed * 1.05 / 1e6);
}

static int64_t total_bytes(const lk_shared_window *window)
{
    return window->world->node_size * window->stride + window->common_bytes;
}

static lk_status populate(char *start, int64_t bytes)
{
#ifdef MADV_POPULATE_WRITE
    if (madvise(start, bytes, MADV_POPULATE_WRITE) != 0 && errno != EINVAL)
        return lk_fail(LK_NO_MEMORY, "shared memory has run out");
#endif
    memset(start, 0, bytes);
    lk_ask_for_huge_pages(start, bytes);
    return LK_OK;
}

static lk_status map_window(lk_shared_window *window, int64_t page)
{
    lk_world *world = window->world;
    char *start = NULL;
    int64_t spare = world->node_rank == 0 ? page + window->common_bytes : 0; /* a page aligns */
    LK_TRY(LK_MPI(world, MPI_Win_allocate_shared(window->stride + spare, 1, MPI_INFO_NULL,
                                                 world->node, &start, &window->handle)));
    LK_TRY(LK_MPI(world, MPI_Win_set_errhandler(window->handle, MPI_ERRORS_RETURN)));
    LK_TRY(
        LK_MPI(world, MPI_Win_shared_query(window->handle, 0, &(MPI_Aint){0}, &(int){0}, &start)));
    window->first =
        lk_alias_create(start + -(uintptr_t)start % page, total_bytes(window), &window->alias);

    /* Each rank touches its own pages first, which puts them into the memory nearest to it. The
     * common ones are spread over all. */
    int64_t part = window->common_bytes / world->node_size;
    LK_TRY(populate(lk_shared_window_own(window), window->stride));
    return populate((char *)lk_shared_window_common(window) + world->node_rank * part, part);
}

lk_status lk_shared_window_open(lk_world *world, lk_window_size size, lk_shared_window **opened)
{
    lk_shared_window *window = lk_alloc(1, sizeof *window);
    lk_status status = lk_world_agree(world, window ? check_room(world, size) : LK_NO_MEMORY);
    if (window) {
        int64_t page = sysconf(_SC_PAGESIZE);
        int64_t bytes = lk_round_up(size.own, page);
        *window =
            (lk_shared_window){world, MPI_WIN_NULL, bytes, bytes + page,
                               .common_bytes = lk_round_up(size.common, page * world->node_size)};
        status = status == LK_OK ? lk_world_agree(world, map_window(window, page)) : status;
    }
    *opened = status == LK_OK ? window : NULL;
    if (*opened)
        lk_ask_for_huge_pages(window->first, total_bytes(window));
    else
        lk_shared_window_close(window);
    return status;
}

void lk_shared_window_close(lk_shared_window *window)
{
    if (!window)
        return;
    lk_alias_free(&window->alias);
    if (window->handle != MPI_WIN_NULL && !window->world->has_left)
        LK_MPI(window->world, MPI_Win_free(&window->handle));
    free(window);
}

void *lk_shared_window_own(const lk_shared_window *window)
{
    return segment_of(window, window->world->node_rank);
}

void *lk_shared_window_common(const lk_shared_window *window)
{
    return segment_of(window, window->world->node_size);
}

bool lk_shared_window_contains(const lk_shared_window *window, const void *address)
{
    return window && (uintptr_t)address - (uintptr_t)window->first < (uintptr_t)total_bytes(window);
}

const void *lk_shared_window_peer_address(const lk_shared_window *window, const void *own,
                                          int node_rank)
{
    if (own >= lk_shared_window_common(window))
        return own;
    return (const char *)own + (node_rank - window->world->node_rank) * window->stride;
}

lk_status lk_shared_window_barrier(lk_shared_window *window, lk_wait wait)
{
    int64_t barrier = atomic_fetch_add(barrier_count_of(window, window->world->node_rank), 1) + 1;
    for (int rank = 0; rank < window->world->node_size; rank++)
        while (atomic_load(barrier_count_of(window, rank)) < barrier) {
            lk_world_make_progress(window->world);
            LK_TRY(lk_wait_more(&wait));
        }
    return LK_OK;
}
