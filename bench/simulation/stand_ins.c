/* What the collectives call, as simulated time. bench/simulate.py compiles dist/comm with the
 * simulated_ functions in the place of SMPI's and the C library's. */
#include "bench/simulation/rank.h"
#include "dist/comm/sums.h"

#include <math.h>
#include <simgrid/actor.h>
#include <simgrid/engine.h>

#define POLL_SECONDS 1e-5 /* far longer than a real one, which would take hours to simulate */
#define WAKE_SECONDS 1e-5 /* that a nap lasts longer than it asks for */

/* The processes share these. */
static int64_t *barrier_counts;
static void *payload; /* which SMPI does not copy */

static rank *self(void)
{
    return smpi_process_get_user_data();
}

void start_rank(rank *r, int64_t bytes)
{
    smpi_process_set_user_data(r);
    if (!payload) {
        payload = SMPI_SHARED_MALLOC(bytes);
        barrier_counts = calloc(r->world.size, sizeof *barrier_counts);
    }
}

static void pass_time(rank *r, double seconds)
{
    seconds += r->owed_seconds;
    /* Ranks wake at multiples of a poll, because SimGrid's work grows with the distinct times. */
    double now = simgrid_get_clock(), end = round((now + seconds) / POLL_SECONDS) * POLL_SECONDS;
    if (end - now > POLL_SECONDS / 2)
        sg_actor_sleep_for(end - now);
    r->owed_seconds = seconds > 0 ? now + seconds - simgrid_get_clock() : 0;
    r->is_early = simgrid_get_clock() + POLL_SECONDS < r->computed_at;
}

void sleep_until(rank *r, const double *time, double offset)
{
    pass_time(r, 0);
    pass_time(r, *time + offset - simgrid_get_clock());
}

int simulated_smpi_nanosleep(const struct timespec *time, struct timespec *left)
{
    (void)left;
    pass_time(self(), (1e-9 * (double)time->tv_nsec + WAKE_SECONDS) * self()->nap_factor);
    return 0;
}

/* No poll moves data, so none takes processor time. */
int simulated_smpi_clock_gettime(clockid_t clock, struct timespec *time)
{
    double now = clock == CLOCK_MONOTONIC ? simgrid_get_clock() : 0;
    *time = (struct timespec){(time_t)now, (long)(1e9 * (now - (double)(time_t)now))};
    return 0;
}

int simulated_sched_yield(void)
{
    return 0;
}

static void work_for(rank *r, double seconds)
{
    r->owed_seconds += seconds;
    if (r->shares_core && simgrid_get_clock() < r->computed_at)
        r->computed_at += seconds;
}

static void work_on(int64_t bytes)
{
    work_for(self(), (double)bytes / self()->memory_rate);
}

void *simulated_memcpy(void *to, const void *from, size_t bytes)
{
    (void)from;
    work_on((int64_t)bytes);
    return to;
}

void lk_add_to(void *sum, const void *term, lk_dtype dtype, int64_t count)
{
    (void)sum, (void)term;
    work_on(count * lk_dtypes[dtype].size);
}

void lk_compress(uint16_t *to, const float *from, int64_t count)
{
    lk_add_to(to, from, LK_F32, count);
}

void lk_decompress(float *to, const uint16_t *from, int64_t count)
{
    lk_add_to(to, from, LK_F32, count);
}

void lk_add_compressed(float *sum, const uint16_t *term, int64_t count)
{
    lk_add_to(sum, term, LK_F32, count);
}

/* The work before a round's first message delays that. What its messages cost delays its end. */
static void begin_message(rank *r)
{
    if (r->owed_seconds > POLL_SECONDS)
        pass_time(r, 0);
    work_for(r, r->message_seconds);
}

int simulated_MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag,
                        MPI_Comm all, MPI_Request *request)
{
    int size = 0;
    (void)data;
    MPI_Type_size(type, &size);
    begin_message(self());
    self()->messages++;
    self()->bytes_sent += (int64_t)count * size;
    return PMPI_Isend(payload, count, type, to, tag, all, request);
}

int simulated_MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm all,
                        MPI_Request *request)
{
    (void)data;
    begin_message(self());
    return PMPI_Irecv(payload, count, type, from, tag, all, request);
}

/* It looks at the first request only, which is all the same to a caller that wants them all. */
int simulated_MPI_Testany(int count, MPI_Request *requests, int *index, int *done,
                          MPI_Status *status)
{
    pass_time(self(), 0);
    for (*index = 0; *index < count; ++*index)
        if (requests[*index] != MPI_REQUEST_NULL) {
            int code = PMPI_Test(&requests[*index], done, status);
            pass_time(self(), *done ? 0 : POLL_SECONDS);
            return code;
        }
    *index = MPI_UNDEFINED;
    *done = true;
    return MPI_SUCCESS;
}

bool lk_shared_window_contains(const lk_shared_window *window, const void *address)
{
    (void)window, (void)address;
    return true;
}

const void *lk_shared_window_peer_address(const lk_shared_window *window, const void *own,
                                          int node_rank)
{
    (void)window;
    return (const char *)own + 1 + node_rank;
}

lk_status lk_shared_window_barrier(lk_shared_window *window, lk_wait wait)
{
    const lk_world *world = wait.world;
    int64_t *counts = barrier_counts + world->rank - world->node_rank;
    (void)window;
    pass_time(self(), 0);
    int64_t barrier = ++counts[world->node_rank];
    for (int peer = 0; peer < world->node_size; peer++)
        while (counts[peer] < barrier) {
            pass_time(self(), POLL_SECONDS);
            if (counts[peer] < barrier)
                LK_TRY(lk_wait_more(&wait));
        }
    return LK_OK;
}

lk_status lk_mpi_unlock(lk_world *world, int code)
{
    pthread_mutex_unlock(&world->lock);
    return code == MPI_SUCCESS ? LK_OK : lk_fail(LK_FAILED, "MPI failed");
}

lk_status lk_world_watch(lk_world *world)
{
    (void)world;
    return LK_OK;
}

lk_status lk_world_leave_on_failure(lk_world *world, lk_status status)
{
    (void)world;
    return status;
}
