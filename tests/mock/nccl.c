/* NCCL over MPI. It insists on what the real one needs: one id, a GPU for each rank, and the same
 * operations in the same order everywhere. */
#include "tests/mock/mock.h"

#include <mpi.h>
#include <nccl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct ncclComm {
    MPI_Comm ranks;
    int rank, size;
    long sums_done;
    bool is_broken;
};

typedef enum kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL } kind;

typedef struct operation {
    ncclComm_t communicator;
    const char *from;
    char *to;
    long count, type, kind; /* which all ranks must agree on */
} operation;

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

ncclResult_t ncclCommInitRank(ncclComm_t *created, int size, ncclUniqueId id, int rank)
{
    ncclComm_t c = *created = zeroed(sizeof *c);
    *c = (struct ncclComm){.rank = rank, .size = size};
    if (size == 1)
        return ncclSuccess;
    ncclUniqueId roots = id;
    long gpu = 1L << current_gpu_identity(), gpus = 0;
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &c->ranks);
    MPI_Bcast(&roots, sizeof roots, MPI_BYTE, 0, c->ranks);
    MPI_Allreduce(&gpu, &gpus, 1, MPI_LONG, MPI_BOR, c->ranks);
    REQUIRE(memcmp(&id, &roots, sizeof id) == 0 && __builtin_popcountl(gpus) == size);
    return ncclSuccess;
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
    enqueue(stream, run, &o, sizeof o);
    return ncclSuccess;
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
    enqueue(group.stream, run, &group.whole, sizeof group.whole);
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *state)
{
    REQUIRE(communicator);
    *state = communicator->is_broken ? ncclRemoteError : ncclSuccess;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator)
{
    aborted = true;
    is_stuck = false;
    free(communicator);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator)
{
    if (communicator->size > 1)
        MPI_Comm_free(&communicator->ranks);
    free(communicator);
    return ncclSuccess;
}
