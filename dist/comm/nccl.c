#include "dist/comm/nccl.h"

#ifdef LK_HAVE_NCCL

#include "core/base/library.h"
#include "core/cuda/open.h"
#include "dist/comm/watchdog.h"

#include <nccl.h>
#include <sched.h>
#include <stdlib.h>

/* clang-format off */
#define FUNCTIONS(X)                                                                              \
    X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetUniqueId) X(ncclCommInitRankConfig)          \
    X(ncclAllReduce) X(ncclReduceScatter) X(ncclAllGather) X(ncclSend) X(ncclRecv)                \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclCommGetAsyncError) X(ncclCommAbort)                 \
    X(ncclCommFinalize) X(ncclCommDestroy)

static struct { FUNCTIONS(LK_FUNCTION_MEMBER) } api;
/* clang-format on */

struct lk_nccl {
    lk_world *world;
    ncclComm_t communicator; /* NULL once it is aborted */
    void *stream;
    const lk_device *device;
};

lk_status lk_nccl_load(int *version)
{
    static const char *const names[] = {FUNCTIONS(LK_FUNCTION_NAME) NULL};
    static lk_library library = {"NCCL", "libnccl.so." LK_STRING(NCCL_MAJOR), names, &api, NULL};
    LK_TRY(lk_library_load(&library));
    api.ncclGetVersion(version);
    return LK_OK;
}

/* After an error, queued operations would never finish; aborting ends them. */
static lk_status abort_after(lk_nccl *nccl, lk_status failure)
{
    if (nccl->communicator)
        api.ncclCommAbort(nccl->communicator);
    nccl->communicator = NULL;
    return failure;
}

static bool is_ok(ncclResult_t result)
{
    return result == ncclSuccess || result == ncclInProgress;
}

static lk_status checked(lk_nccl *nccl, ncclResult_t result)
{
    if (is_ok(result))
        return LK_OK;
    return abort_after(nccl, lk_fail(LK_FAILED, "NCCL failed: %s; NCCL_DEBUG=WARN tells more",
                                     api.ncclGetErrorString(result)));
}

static lk_status watch(lk_nccl *nccl, ncclResult_t *state)
{
    *state = ncclSuccess;
    if (nccl->communicator)
        LK_TRY(checked(nccl, api.ncclCommGetAsyncError(nccl->communicator, state)));
    lk_world_make_progress(nccl->world); /* a peer may be inside an MPI call that needs this rank */
    LK_TRY(checked(nccl, *state));
    return nccl->communicator && !lk_world_has_left(nccl->world) ? lk_world_watch(nccl->world)
                                                                 : LK_OK;
}

static lk_status poll(void *nccl)
{
    return watch(nccl, &(ncclResult_t){ncclSuccess});
}

/* The communicator does not block, so that the timeout covers connecting too. Until a call is
 * complete its work is not on the stream, and no other call may follow. */
static lk_status complete(lk_nccl *nccl, ncclResult_t result)
{
    LK_TRY(checked(nccl, result));
    while (result == ncclInProgress) {
        lk_status status = watch(nccl, &result);
        if (status != LK_OK)
            return abort_after(nccl, status);
        sched_yield();
    }
    return LK_OK;
}

static lk_status exchange(void *context, lk_exchange_kind kind, void *data, lk_dtype dtype,
                          int64_t count)
{
    lk_nccl *nccl = context;
    ncclComm_t ranks = nccl->communicator;
    ncclDataType_t type = dtype == LK_F64 ? ncclFloat64 : ncclFloat32;
    if ((kind & LK_ALL_REDUCE) == LK_ALL_REDUCE)
        return complete(nccl,
                        api.ncclAllReduce(data, data, count, type, ncclSum, ranks, nccl->stream));
    int64_t slice = count / lk_world_size(nccl->world);
    char *own = (char *)data + lk_world_rank(nccl->world) * slice * lk_dtypes[dtype].size;
    return complete(
        nccl, kind & LK_REDUCE_SCATTER
                  ? api.ncclReduceScatter(data, own, slice, type, ncclSum, ranks, nccl->stream)
                  : api.ncclAllGather(own, data, slice, type, ranks, nccl->stream));
}

static lk_status all_reduce(void *context, void *data, lk_dtype dtype, int64_t count)
{
    return exchange(context, LK_ALL_REDUCE, data, dtype, count);
}

static lk_status all_to_all(void *context, void *to, const void *from, int64_t bytes)
{
    lk_nccl *nccl = context;
    LK_TRY(checked(nccl, api.ncclGroupStart()));
    ncclResult_t result = ncclSuccess;
    for (int peer = 0; is_ok(result) && peer < lk_world_size(nccl->world); peer++) {
        result = api.ncclSend((const char *)from + peer * bytes, bytes, ncclUint8, peer,
                              nccl->communicator, nccl->stream);
        if (is_ok(result))
            result = api.ncclRecv((char *)to + peer * bytes, bytes, ncclUint8, peer,
                                  nccl->communicator, nccl->stream);
    }
    ncclResult_t ended = api.ncclGroupEnd();
    return complete(nccl, is_ok(result) ? ended : result);
}

lk_status lk_nccl_open(lk_world *world, lk_device *device, lk_nccl **opened)
{
    LK_ENTER_CONTEXT(device);
    ncclUniqueId id;
    ncclConfig_t configuration = NCCL_CONFIG_INITIALIZER;
    configuration.blocking = 0;
    lk_nccl *nccl = *opened = lk_alloc(1, sizeof *nccl);
    LK_TRY(lk_world_agree(world, nccl ? LK_OK : LK_NO_MEMORY));
    if (!nccl)
        return LK_NO_MEMORY;
    *nccl = (lk_nccl){world, NULL, device->collective_stream, device};
    int rank = lk_world_rank(world);
    LK_TRY(lk_world_agree(world, rank == 0 ? checked(nccl, api.ncclGetUniqueId(&id)) : LK_OK));
    LK_TRY(lk_world_broadcast(world, &id, sizeof id));
    ncclResult_t begun = api.ncclCommInitRankConfig(&nccl->communicator, lk_world_size(world), id,
                                                    rank, &configuration);
    /* The others may be waiting for this rank inside NCCL, where they cannot be told. */
    LK_TRY(lk_world_leave_on_failure(world, complete(nccl, begun)));
    device->collective = (lk_collective){all_reduce, nccl, all_to_all, exchange, NULL, poll};
    return LK_OK;
}

void lk_nccl_close(lk_nccl *nccl)
{
    if (nccl && nccl->communicator) {
        LK_ENTER_CONTEXT(nccl->device);
        lk_saved_error pending; /* which may be on its way to the caller */
        lk_save_error(&pending, LK_FAILED);
        if (lk_world_has_left(nccl->world))
            abort_after(nccl, LK_OK);
        else if (complete(nccl, api.ncclCommFinalize(nccl->communicator)) == LK_OK)
            api.ncclCommDestroy(nccl->communicator);
        lk_restore_error(&pending);
    }
    free(nccl);
}

#else

lk_status lk_nccl_load(int *version)
{
    *version = 0;
    return lk_fail(LK_INVALID, "this Lockstep was built without NCCL");
}

lk_status lk_nccl_open(lk_world *world, lk_device *device, lk_nccl **opened)
{
    (void)world;
    (void)device;
    *opened = NULL;
    return lk_nccl_load(&(int){0});
}

void lk_nccl_close(lk_nccl *nccl)
{
    (void)nccl;
}

#endif
