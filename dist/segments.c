#include "dist/segments.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Each segment is preceded by a page that counts the meetings which its rank has come to. */
struct lk_segments {
    lk_world *world;
    MPI_Win window;
    int64_t bytes, page;
    char *starts[]; /* by the rank on the node */
};

static _Atomic int64_t *meetings_of(const lk_segments *s, int node_rank)
{
    return (_Atomic int64_t *)(s->starts[node_rank] - s->page);
}

/* Beforehand, because MPI would hang if it found no room on one rank, or succeed and leave SIGBUS
 * for the first write. */
static lk_status check_room(const lk_world *world, int64_t bytes)
{
    enum { FOR_MPI = 4 << 20 }; /* of each rank, whose messages pass through there too */
    const char *folder = getenv("OMPI_MCA_osc_sm_backing_directory");
    folder = folder ? folder : "/dev/shm";
    struct statvfs room;
    double needed = (double)(bytes + FOR_MPI) * world->node_size;
    double available = statvfs(folder, &room) == 0 && access(folder, W_OK) == 0
                           ? (double)room.f_bavail * (double)room.f_frsize
                           : 0;
    return needed * 1.05 <= available /* Open MPI's own margin */
               ? LK_OK
               : lk_fail(LK_NO_MEMORY, "%s has %.0f MB free, but the node's ranks need %.0f MB",
                         folder, available / 1e6, needed * 1.05 / 1e6);
}

static lk_status map_window(lk_segments *s)
{
    lk_world *world = s->world;
    char *start = NULL;
    LK_TRY(LK_MPI(world, MPI_Win_allocate_shared(s->bytes + 2 * s->page, 1, MPI_INFO_NULL,
                                                 world->node, &start, &s->window)));
    for (int rank = 0; rank < world->node_size; rank++) {
        LK_TRY(LK_MPI(world,
                      MPI_Win_shared_query(s->window, rank, &(MPI_Aint){0}, &(int){0}, &start)));
        s->starts[rank] = start + -(uintptr_t)start % s->page + s->page;
    }
    /* Each rank touches its own pages first, which puts them into the memory nearest to it. */
    char *own = s->starts[world->node_rank] - s->page;
#ifdef MADV_POPULATE_WRITE
    if (madvise(own, s->page + s->bytes, MADV_POPULATE_WRITE) != 0 && errno != EINVAL)
        return lk_fail(LK_NO_MEMORY, "shared memory has run out");
#endif
    memset(own, 0, s->page + s->bytes);
    return LK_OK;
}

lk_status lk_segments_open(lk_world *world, int64_t bytes, lk_segments **opened)
{
    lk_segments *s = lk_alloc(1, sizeof *s + world->node_size * sizeof *s->starts);
    lk_status status = lk_world_agree(world, s ? check_room(world, bytes) : LK_NO_MEMORY);
    if (s) {
        int64_t page = sysconf(_SC_PAGESIZE);
        *s = (lk_segments){world, MPI_WIN_NULL, lk_round_up(bytes, page), page};
        status = status == LK_OK ? lk_world_agree(world, map_window(s)) : status;
    }
    *opened = status == LK_OK ? s : NULL;
    if (status != LK_OK)
        lk_segments_close(s);
    return status;
}

void lk_segments_close(lk_segments *s)
{
    if (s && s->window != MPI_WIN_NULL && !s->world->has_left)
        MPI_Win_free(&s->window);
    free(s);
}

void *lk_segments_own(const lk_segments *s)
{
    return s->starts[s->world->node_rank];
}

bool lk_segments_hold(const lk_segments *s, const void *address)
{
    return s && (uintptr_t)address - (uintptr_t)lk_segments_own(s) < (uintptr_t)s->bytes;
}

const void *lk_segments_twin(const lk_segments *s, const void *own, int node_rank)
{
    return s->starts[node_rank] + ((const char *)own - s->starts[s->world->node_rank]);
}

lk_status lk_segments_meet(lk_segments *s, lk_wait wait)
{
    int64_t meeting = atomic_fetch_add(meetings_of(s, s->world->node_rank), 1) + 1;
    for (int rank = 0; rank < s->world->node_size; rank++)
        while (atomic_load(meetings_of(s, rank)) < meeting) {
            lk_world_make_progress(s->world);
            LK_TRY(lk_wait_more(&wait));
        }
    return LK_OK;
}
