/* Empty messages that nobody waits for: heartbeats, stops and the roll call. News for all ranks
 * goes by way of rank 0, so that it takes two messages for each rank, however many of them have it.
 */
#include "dist/comm/world_internal.h"

void lk_world_notify(lk_world *world, int rank, int tag)
{
    MPI_Request request;
    if (rank == world->rank ||
        LK_MPI(world, MPI_Isend(NULL, 0, MPI_BYTE, rank, tag, world->all, &request)) != LK_OK)
        return;
    LK_MPI(world, MPI_Request_free(&request));
}

void lk_world_announce(lk_world *world, int tag)
{
    atomic_fetch_add(&world->notifications.announced, 1);
    if (world->rank != 0)
        lk_world_notify(world, 0, tag);
    for (int rank = 1; world->rank == 0 && rank < world->size; rank++)
        lk_world_notify(world, rank, tag);
}

/* Both calls are under one lock, so that no other thread takes the message between them. */
static int receive_if_any(lk_world *world, int tag, int *sender)
{
    int found = 0;
    MPI_Status status;
    int code = MPI_Iprobe(MPI_ANY_SOURCE, tag, world->all, &found, &status);
    if (code != MPI_SUCCESS || !found)
        return code;
    *sender = status.MPI_SOURCE;
    world->notifications.received++;
    return MPI_Recv(NULL, 0, MPI_BYTE, *sender, status.MPI_TAG, world->all, MPI_STATUS_IGNORE);
}

int lk_world_poll_notification(lk_world *world, int tag)
{
    int sender = -1;
    LK_MPI(world, receive_if_any(world, tag, &sender));
    return sender;
}

bool lk_world_take_notifications(lk_world *world, int tag)
{
    bool has_any = false;
    while (lk_world_poll_notification(world, tag) >= 0)
        has_any = true;
    return has_any;
}

/* The roll call needs no count, because every rank that takes part in it leaves the world. */
lk_status lk_world_drain_notifications(lk_world *world)
{
    enum { FROM_ROOT, TO_ROOT };
    double sent[2] = {0};
    lk_world_set_timeout(world, 0);
    sent[world->rank == 0 ? FROM_ROOT : TO_ROOT] = (double)world->notifications.announced;
    LK_TRY(lk_world_all_reduce(world, sent, LK_F64, LK_COUNT(sent)));
    int64_t expected = (int64_t)sent[world->rank == 0 ? TO_ROOT : FROM_ROOT];
    for (; world->size > 1 && world->notifications.received < expected;
         world->notifications.received++) {
        MPI_Request request;
        LK_TRY(LK_MPI(world, MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, world->all,
                                       &request)));
        LK_TRY(lk_wait_for((lk_wait){.world = world}, &request, 1));
    }
    return LK_OK;
}
