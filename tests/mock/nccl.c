/* NCCL over MPI. It insists on what the real one needs: one id, a GPU for each rank, and the same
 * operations in the same order everywhere. A communicator does not block: initialising, its first
 * collective and finalising are in progress until they have been polled, and nothing else may be
 * asked of it meanwhile. */
#include "tests/mock/mock.h"

#include <limits.h>
#include <mpi.h>
#include <nccl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef enum kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL } kind;

typedef struct operation {
    ncclComm_t communicator;
    const char *from;
    char *to;
    long count, type, kind; /* which all ranks must agree on */
} operation;

struct ncclComm {
    CUcontext context;
    MPI_Comm ranks;
    int rank, size;
    long sums_done;
    bool is_broken;

    int slow_calls, polls_left; /* of the one in progress */
    operation deferred;
    cudaStream_t deferred_to;
};

/* Sends and receives in a group must make up one all-to-all. */
static struct {
    bool is_open;
    operation whole;
    cudaStream_t stream;
    int sends, receives;
} group;

static bool aborted;

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    memset(id, getpid() | 1, sizeof *id);
    return ncclSuccess;
}

static ncclResult_t begin_slow_call(ncclComm_t c)
{
    bool hangs = ++c->slow_calls == setting("MOCK_NCCL_HANGS", 0);
    if (hangs && c->rank == c->size - 1)
        raise(SIGSTOP);
    c->polls_left = hangs ? INT_MAX : 3;
    return ncclInProgress;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *created, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *configuration)
{
    REQUIRE(configuration->blocking == 0);
    ncclComm_t c = *created = zeroed(sizeof *c);
    *c = (struct ncclComm){current_context(), .rank = rank, .size = size};
    if (size == 1)
        return begin_slow_call(c);
    ncclUniqueId roots = id;
    long gpu = 1L << current_gpu_identity(), gpus = 0;
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &c->ranks);
    MPI_Bcast(&roots, sizeof roots, MPI_BYTE, 0, c->ranks);
    MPI_Allreduce(&gpu, &gpus, 1, MPI_LONG, MPI_BOR, c->ranks);
    REQUIRE(memcmp(&id, &roots, sizeof id) == 0 && __builtin_popcountl(gpus) == size);
    return begin_slow_call(c);
}

static void run(void *argument)
{
    const operation *o = argument;
    if (aborted || o->communicator->size == 1)
        return;
    ncclComm_t c = o->communicator;
    bool is_last = c->rank == c->size - 1;
    c->is_broken = ++c->sums_done == setting("MOCK_NCCL_FAILS", 0) && is_last;
    is_stuck = c->is_broken || c->sums_done == setting("MOCK_NCCL_FREEZES", 0);
    if (is_stuck && is_last && !c->is_broken)
        raise(SIGSTOP);
    if (is_stuck)
        return;
    long own[] = {o->count, o->type, o->kind}, roots[] = {o->count, o->type, o->kind};
    MPI_Bcast(roots, 3, MPI_LONG, 0, c->ranks);
    REQUIRE(memcmp(roots, own, sizeof roots) == 0);
    MPI_Datatype type = o->type == ncclFloat64 ? MPI_DOUBLE : MPI_FLOAT;
    int count = (int)o->count;
    if (o->kind == ALL_REDUCE) {
        MPI_Allreduce(MPI_IN_PLACE, o->to, count, type, MPI_SUM, c->ranks);
    } else if (o->kind == REDUCE_SCATTER) {
        size_t bytes = o->count * (o->type == ncclFloat64 ? 8 : 4);
        void *sum = zeroed(bytes);
        MPI_Reduce_scatter_block(o->from, sum, count, type, MPI_SUM, c->ranks);
        memcpy(o->to, sum, bytes);
        free(sum);
    } else if (o->kind == ALL_GATHER) {
        MPI_Allgather(MPI_IN_PLACE, 0, type, o->to, count, type, c->ranks);
    } else {
        MPI_Alltoall(o->from, count, MPI_BYTE, o->to, count, MPI_BYTE, c->ranks);
    }
}

static ncclResult_t queue(operation o, cudaStream_t stream)
{
    ncclComm_t c = o.communicator;
    REQUIRE(c->context == current_context() && c->polls_left == 0);
    if (c->slow_calls == 1) {
        c->deferred = o;
        c->deferred_to = stream;
        return begin_slow_call(c);
    }
    enqueue(stream, run, &o, sizeof o);
    return ncclSuccess;
}

/* In place, which for a slice means at the rank's own place in the whole. */
static ncclResult_t queue_in_place(operation o, cudaStream_t stream)
{
    const char *whole = o.kind == ALL_GATHER ? o.to : o.from,
               *slice = o.kind == ALL_GATHER ? o.from : o.to;
    size_t bytes = o.count * (o.type == ncclFloat64 ? 8 : 4);
    bool sliced = o.kind != ALL_REDUCE;
    REQUIRE((o.type == ncclFloat32 || o.type == ncclFloat64) && !is_capturing(NULL));
    REQUIRE(slice == whole + (sliced ? o.communicator->rank * bytes : 0));
    REQUIRE(is_device_memory(whole, sliced ? o.communicator->size * bytes : bytes));
    counts.sums++;
    return queue(o, stream);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream)
{
    REQUIRE(op == ncclSum);
    return queue_in_place((operation){communicator, from, to, (long)count, type, ALL_REDUCE},
                          stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream)
{
    REQUIRE(op == ncclSum);
    return queue_in_place((operation){communicator, from, to, (long)count, type, REDUCE_SCATTER},
                          stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream)
{
    return queue_in_place((operation){communicator, from, to, (long)count, type, ALL_GATHER},
                          stream);
}

ncclResult_t ncclGroupStart(void)
{
    REQUIRE(!group.is_open && !is_capturing(NULL));
    group.is_open = true;
    group.sends = group.receives = 0;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream)
{
    if (peer == 0) {
        group.whole = (operation){communicator, from, NULL, (long)count, type, ALL_TO_ALL};
        group.stream = stream;
    }
    REQUIRE(group.is_open && peer == group.sends++ && type == ncclUint8);
    REQUIRE(from == group.whole.from + peer * count && is_device_memory(from, count));
    return ncclSuccess;
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream)
{
    group.whole.to = peer == 0 ? to : group.whole.to;
    REQUIRE(group.is_open && peer == group.receives++ && type == ncclUint8);
    REQUIRE(communicator == group.whole.communicator && stream == group.stream);
    REQUIRE(to == group.whole.to + peer * count && is_device_memory(to, count));
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    int ranks = group.whole.communicator->size;
    REQUIRE(group.is_open && group.sends == ranks && group.receives == ranks);
    group.is_open = false;
    return queue(group.whole, group.stream);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t c, ncclResult_t *state)
{
    if (c->polls_left > 0 && --c->polls_left == 0 && c->deferred_to) {
        enqueue(c->deferred_to, run, &c->deferred, sizeof c->deferred);
        c->deferred_to = NULL;
    }
    *state = c->is_broken ? ncclRemoteError : c->polls_left > 0 ? ncclInProgress : ncclSuccess;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator)
{
    REQUIRE(communicator->context == current_context() && communicator->polls_left == 0);
    return begin_slow_call(communicator);
}

ncclResult_t ncclCommAbort(ncclComm_t communicator)
{
    REQUIRE(communicator->context == current_context());
    aborted = true;
    is_stuck = false;
    free(communicator);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator)
{
    REQUIRE(communicator->context == current_context() && communicator->polls_left == 0);
    if (communicator->size > 1)
        MPI_Comm_free(&communicator->ranks);
    free(communicator);
    return ncclSuccess;
}
