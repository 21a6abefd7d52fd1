#include "dist/nccl.h"

#ifdef LK_HAVE_NCCL

#include "core/library.h"

#include <nccl.h>
#include <stdlib.h>

/* clang-format off */
#define FUNCTIONS(X)                                                                              \
    X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetUniqueId) X(ncclCommInitRank)                \
    X(ncclAllReduce) X(ncclReduceScatter) X(ncclAllGather) X(ncclSend) X(ncclRecv)                \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclCommGetAsyncError) X(ncclCommAbort) X(ncclCommDestroy)

static struct { FUNCTIONS(LK_FUNCTION_MEMBER) } api;
/* clang-format on */

struct lk_nccl {
    lk_world *world;
    ncclComm_t communicator; /* NULL once it is aborted */
    void *stream;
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
static lk_status checked(lk_nccl *nccl, ncclResult_t result)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return LK_OK;
    if (nccl->communicator)
        api.ncclCommAbort(nccl->communicator);
    nccl->communicator = NULL;
    return lk_fail(LK_FAILED, "NCCL failed: %s; NCCL_DEBUG=WARN tells more",
                   api.ncclGetErrorString(result));
}

static lk_status exchange(void *context, lk_exchange_kind kind, void *data, lk_dtype dtype,
                          int64_t count)
{
    lk_nccl *nccl = context;
    ncclComm_t ranks = nccl->communicator;
    ncclDataType_t type = dtype == LK_F64 ? ncclFloat64 : ncclFloat32;
    if ((kind & LK_SUM) == LK_SUM)
        return checked(nccl,
                       api.ncclAllReduce(data, data, count, type, ncclSum, ranks, nccl->stream));
    int64_t slice = count / lk_world_size(nccl->world);
    char *own = (char *)data + lk_world_rank(nccl->world) * slice * lk_dtypes[dtype].size;
    return checked(nccl,
                   kind & LK_REDUCE
                       ? api.ncclReduceScatter(data, own, slice, type, ncclSum, ranks, nccl->stream)
                       : api.ncclAllGather(own, data, slice, type, ranks, nccl->stream));
}

static lk_status sum(void *context, void *data, lk_dtype dtype, int64_t count)
{
    return exchange(context, LK_SUM, data, dtype, count);
}

static lk_status all_to_all(void *context, void *to, const void *from, int64_t bytes)
{
    lk_nccl *nccl = context;
    LK_TRY(checked(nccl, api.ncclGroupStart()));
    ncclResult_t result = ncclSuccess;
    for (int peer = 0; result == ncclSuccess && peer < lk_world_size(nccl->world); peer++) {
        result = api.ncclSend((const char *)from + peer * bytes, bytes, ncclUint8, peer,
                              nccl->communicator, nccl->stream);
        if (result == ncclSuccess)
            result = api.ncclRecv((char *)to + peer * bytes, bytes, ncclUint8, peer,
                                  nccl->communicator, nccl->stream);
    }
    ncclResult_t ended = api.ncclGroupEnd();
    return checked(nccl, result == ncclSuccess ? ended : result);
}

static lk_status poll(void *context)
{
    lk_nccl *nccl = context;
    ncclResult_t state = ncclSuccess;
    if (nccl->communicator)
        LK_TRY(checked(nccl, api.ncclCommGetAsyncError(nccl->communicator, &state)));
    lk_world_make_progress(nccl->world); /* a peer may be inside an MPI call that needs this rank */
    LK_TRY(checked(nccl, state));
    return nccl->communicator && !lk_world_has_left(nccl->world) ? lk_world_watch(nccl->world)
                                                                 : LK_OK;
}

lk_status lk_nccl_open(lk_world *world, lk_device *device, lk_nccl **opened)
{
    ncclUniqueId id;
    ncclComm_t communicator = NULL;
    lk_nccl *nccl = *opened = lk_alloc(1, sizeof *nccl);
    lk_status status = nccl ? LK_OK : LK_NO_MEMORY;
    if (nccl && lk_world_rank(world) == 0)
        status = checked(nccl, api.ncclGetUniqueId(&id));
    LK_TRY(lk_world_agree(world, status));
    if (!nccl)
        return LK_NO_MEMORY;
    LK_TRY(lk_world_broadcast(world, &id, sizeof id));
    status = checked(
        nccl, api.ncclCommInitRank(&communicator, lk_world_size(world), id, lk_world_rank(world)));
    *nccl = (lk_nccl){world, status == LK_OK ? communicator : NULL, device->collective_stream};
    LK_TRY(lk_world_agree(world, status));
    device->collective = (lk_collective){sum, nccl, all_to_all, exchange, NULL, poll};
    return LK_OK;
}

void lk_nccl_close(lk_nccl *nccl)
{
    if (nccl && nccl->communicator)
        (lk_world_has_left(nccl->world) ? api.ncclCommAbort
                                        : api.ncclCommDestroy)(nccl->communicator);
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
