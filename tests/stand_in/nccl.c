/* NCCL over MPI. It insists on what the real one needs: one id, a GPU for each rank, and the same
 * sums in the same order everywhere. */
#include "tests/stand_in/stand_in.h"

#include <mpi.h>
#include <nccl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct ncclComm {
    MPI_Comm ranks;
    int rank, size;
    long sums_done;
};

typedef struct sum {
    ncclComm_t communicator;
    void *data;
    long form[2]; /* count and type */
} sum;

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

static void run_sum(void *argument)
{
    const sum *s = argument;
    if (aborted || s->communicator->size == 1)
        return;
    ncclComm_t c = s->communicator;
    is_stuck = ++c->sums_done == setting("STAND_IN_NCCL_FAILS", 0) && c->rank == c->size - 1;
    if (is_stuck)
        return;
    long roots[2] = {s->form[0], s->form[1]};
    MPI_Bcast(roots, 2, MPI_LONG, 0, c->ranks);
    REQUIRE(memcmp(roots, s->form, sizeof roots) == 0);
    MPI_Allreduce(MPI_IN_PLACE, s->data, (int)s->form[0],
                  s->form[1] == ncclFloat64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, c->ranks);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream)
{
    REQUIRE(from == to && op == ncclSum && (type == ncclFloat32 || type == ncclFloat64) &&
            !is_capturing(NULL));
    REQUIRE(is_device_memory(to, count * (type == ncclFloat64 ? 8 : 4)));
    counts.sums++;
    enqueue(stream, run_sum, &(sum){communicator, to, {(long)count, type}}, sizeof(sum));
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *state)
{
    REQUIRE(communicator);
    *state = is_stuck ? ncclRemoteError : ncclSuccess;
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
