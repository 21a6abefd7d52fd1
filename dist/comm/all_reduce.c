/* A hierarchical all-reduce: through shared memory within a node, and by messages between nodes.
 * Each rank owns a slice of the array, and has a proxy for it on every node. On its own node it is
 * its own proxy.
 *
 *   Reduce-scatter: each proxy adds up its node's copies of the slice, and sends that to the owner.
 *   All-gather:     the owner sends the slice to its proxies, and their nodes copy it from them.
 *
 * So a node sends each number once in each half, however many ranks it has, and compression rounds
 * once in each half, however many nodes there are. */
#include "dist/comm/all_reduce.h"

#include "core/base/half.h"

#include <stdlib.h>
#include <string.h>

/* In elements: what a rank has under way at once, and the least that is worth a message. */
enum { ROUND = 1 << 20, SMALLEST_CHUNK = 1 << 12 };

typedef struct topology {
    int count;
    int *node_of, *position_of; /* by rank; a position is in `ranks` */
    int *ranks, *first;         /* the ranks node by node, and where each node starts */
} topology;

struct lk_all_reducer {
    lk_world *world;
    lk_shared_window *window;
    bool compresses;
    lk_region region;
    topology by_node, flat;             /* `flat` is for arrays outside the window */
    int64_t chunk_length;               /* of each slice, in one round of messages */
    char *receive_buffer, *send_buffer; /* a chunk for each rank */
    MPI_Request *requests;
};

/* One exchange in progress. */
typedef struct transfer {
    lk_all_reducer *r;
    lk_exchange_request request;
    lk_wait wait;
    const topology *topo;
    int rank, ranks, own_node;
    bool is_compressed; /* messages are in bf16 */
    int64_t slice, done;
    int request_count;
} transfer;

typedef struct chunk {
    void *data;
    int count;
} chunk;

/* Without `node_of`, each rank is a node. */
static bool build_topology(lk_region *region, int ranks, const int *node_of, topology *topo)
{
    int *tables = lk_region_alloc(region, 4 * (size_t)ranks + 1, sizeof *tables);
    if (!tables)
        return false;
    *topo = (topology){0, tables, tables + ranks, tables + 2 * ranks, tables + 3 * ranks};
    for (int position = 0; position < ranks; topo->first[++topo->count] = position)
        for (int rank = topo->count; rank < ranks; rank++)
            if ((node_of ? node_of[rank] : rank) == topo->count) {
                topo->node_of[rank] = topo->count;
                topo->position_of[rank] = position;
                topo->ranks[position++] = rank;
            }
    return true;
}

static int node_size(const topology *topo, int node)
{
    return topo->first[node + 1] - topo->first[node];
}

static int proxy_node_rank(const topology *topo, int node, int owner)
{
    int position = topo->position_of[owner];
    return topo->node_of[owner] == node ? position - topo->first[node]
                                        : position % node_size(topo, node);
}

static int proxy(const topology *topo, int node, int owner)
{
    return topo->ranks[topo->first[node] + proxy_node_rank(topo, node, owner)];
}

static bool is_proxy_for(const transfer *t, int owner)
{
    return proxy(t->topo, t->own_node, owner) == t->rank;
}

/* What this round has of the owner's slice. */
static chunk chunk_of(const transfer *t, int owner)
{
    int64_t start = lk_imin(owner * t->slice + t->done, t->request.count);
    int64_t count =
        lk_imin(lk_imin(t->r->chunk_length, t->slice - t->done), t->request.count - start);
    return (chunk){t->request.data + start * lk_dtypes[t->request.dtype].size, (int)count};
}

static MPI_Datatype type_of(const transfer *t)
{
    return t->request.dtype == LK_F64 ? MPI_DOUBLE : MPI_FLOAT;
}

static void *receive_buffer(const transfer *t, int index)
{
    return t->r->receive_buffer + index * t->r->chunk_length * sizeof(double);
}

static void compress(uint16_t *restrict to, const float *restrict from, int count)
{
    for (int i = 0; i < count; i++)
        to[i] = lk_to_bf16(from[i]);
}

static void decompress(float *restrict to, const uint16_t *restrict from, int count, bool adds)
{
    for (int i = 0; i < count; i++)
        to[i] = lk_from_bf16(from[i]) + (adds ? to[i] : 0);
}

/* The owner's chunk as it is sent. */
static chunk packed(const transfer *t, int owner)
{
    chunk c = chunk_of(t, owner);
    void *buffer = t->r->send_buffer + owner * t->r->chunk_length * sizeof(uint16_t);
    if (t->is_compressed)
        compress(buffer, c.data, c.count);
    return (chunk){t->is_compressed ? buffer : c.data, c.count};
}

static MPI_Datatype message_type(const transfer *t)
{
    return t->is_compressed ? MPI_UINT16_T : type_of(t);
}

static lk_status send(transfer *t, chunk c, int to)
{
    if (c.count == 0)
        return LK_OK;
    lk_world *world = t->r->world;
    return LK_MPI(world, MPI_Isend(c.data, c.count, message_type(t), to, LK_TAG_EXCHANGE,
                                   world->all, &t->r->requests[t->request_count++]));
}

static lk_status receive(transfer *t, chunk c, int from)
{
    if (c.count == 0)
        return LK_OK;
    lk_world *world = t->r->world;
    return LK_MPI(world, MPI_Irecv(c.data, c.count, message_type(t), from, LK_TAG_EXCHANGE,
                                   world->all, &t->r->requests[t->request_count++]));
}

static lk_status await_messages(transfer *t)
{
    int count = t->request_count;
    t->request_count = 0;
    return count ? lk_wait_for(t->wait, t->r->requests, count) : LK_OK;
}

static lk_status add(const transfer *t, chunk sum, const void *term)
{
    return LK_MPI(t->r->world, MPI_Reduce_local(term, sum.data, sum.count, type_of(t), MPI_SUM));
}

static lk_status add_node_peers(const transfer *t, chunk sum)
{
    for (int peer = 0; peer < node_size(t->topo, t->own_node); peer++)
        if (t->topo->ranks[t->topo->first[t->own_node] + peer] != t->rank)
            LK_TRY(add(t, sum, lk_shared_window_peer_address(t->r->window, sum.data, peer)));
    return LK_OK;
}

/* Here and below, each rank starts with its successor, so that not all send to one at once. */
static lk_status reduce_scatter_round(transfer *t)
{
    chunk own = chunk_of(t, t->rank);
    for (int offset = 1; offset <= t->ranks; offset++) {
        int owner = (t->rank + offset) % t->ranks;
        if (!is_proxy_for(t, owner))
            continue;
        LK_TRY(add_node_peers(t, chunk_of(t, owner)));
        if (owner != t->rank)
            LK_TRY(send(t, packed(t, owner), owner));
    }
    for (int node = 0; node < t->topo->count; node++)
        if (node != t->own_node)
            LK_TRY(receive(t, (chunk){receive_buffer(t, node), own.count},
                           proxy(t->topo, node, t->rank)));
    LK_TRY(await_messages(t));
    for (int node = 0; node < t->topo->count; node++)
        if (node != t->own_node && t->is_compressed)
            decompress(own.data, receive_buffer(t, node), own.count, true);
        else if (node != t->own_node)
            LK_TRY(add(t, own, receive_buffer(t, node)));
    return LK_OK;
}

static lk_status all_gather_round(transfer *t)
{
    chunk own = packed(t, t->rank);
    for (int offset = 1; offset < t->topo->count; offset++)
        LK_TRY(send(t, own, proxy(t->topo, (t->own_node + offset) % t->topo->count, t->rank)));
    for (int owner = 0; owner < t->ranks; owner++) {
        chunk c = chunk_of(t, owner);
        if (owner != t->rank && is_proxy_for(t, owner))
            LK_TRY(receive(
                t, (chunk){t->is_compressed ? receive_buffer(t, owner) : c.data, c.count}, owner));
    }
    LK_TRY(await_messages(t));
    for (int owner = 0; t->is_compressed && owner < t->ranks; owner++) {
        chunk c = chunk_of(t, owner);
        if (is_proxy_for(t, owner)) /* the owner too, so that all hold the same */
            decompress(c.data, owner == t->rank ? own.data : receive_buffer(t, owner), c.count,
                       false);
    }
    return LK_OK;
}

static lk_status copy_round(transfer *t)
{
    for (int offset = 1; offset < t->ranks; offset++) {
        int owner = (t->rank + offset) % t->ranks;
        chunk c = chunk_of(t, owner);
        if (!is_proxy_for(t, owner))
            memcpy(c.data,
                   lk_shared_window_peer_address(t->r->window, c.data,
                                                 proxy_node_rank(t->topo, t->own_node, owner)),
                   c.count * lk_dtypes[t->request.dtype].size);
    }
    return LK_OK;
}

static lk_status in_rounds(transfer *t, lk_status (*round)(transfer *t))
{
    for (t->done = 0; t->done < t->slice; t->done += t->r->chunk_length)
        LK_TRY(round(t));
    return LK_OK;
}

static lk_status node_barrier(const transfer *t)
{
    return node_size(t->topo, t->own_node) > 1 ? lk_shared_window_barrier(t->r->window, t->wait)
                                               : LK_OK;
}

lk_status lk_all_reducer_run(lk_all_reducer *r, lk_exchange_request request, lk_wait wait)
{
    const topology *topo =
        lk_shared_window_contains(r->window, request.data) ? &r->by_node : &r->flat;
    transfer t = {r,
                  request,
                  wait,
                  topo,
                  r->world->rank,
                  r->world->size,
                  topo->node_of[r->world->rank],
                  .is_compressed =
                      r->compresses && (request.kind & LK_LOSSY) && request.dtype == LK_F32,
                  .slice = lk_ceil_div(request.count, r->world->size)};
    if (request.kind & LK_REDUCE_SCATTER) {
        LK_TRY(node_barrier(&t));
        LK_TRY(in_rounds(&t, reduce_scatter_round));
    }
    if (request.kind & LK_ALL_GATHER) {
        LK_TRY(in_rounds(&t, all_gather_round));
        LK_TRY(node_barrier(&t));
        LK_TRY(in_rounds(&t, copy_round));
    }
    return node_barrier(&t); /* until then, its peers may be reading this rank's array */
}

lk_status lk_all_reducer_create(lk_world *world, lk_shared_window *window, bool compresses,
                                lk_all_reducer **reducer)
{
    lk_all_reducer *r = *reducer = lk_alloc(1, sizeof *r);
    if (!r)
        return LK_NO_MEMORY;
    int ranks = world->size;
    *r = (lk_all_reducer){world, window, compresses,
                          .chunk_length = lk_imax(ROUND / ranks, SMALLEST_CHUNK)};
    r->receive_buffer = lk_region_alloc(&r->region, ranks * r->chunk_length, sizeof(double));
    r->send_buffer = lk_region_alloc(&r->region, ranks * r->chunk_length, sizeof(uint16_t));
    r->requests = lk_region_alloc(&r->region, 2 * (size_t)ranks, sizeof(MPI_Request));
    if (!r->receive_buffer || !r->send_buffer || !r->requests ||
        !build_topology(&r->region, ranks, world->node_of, &r->by_node) ||
        !build_topology(&r->region, ranks, NULL, &r->flat))
        return LK_NO_MEMORY;
    return LK_OK;
}

void lk_all_reducer_free(lk_all_reducer *r)
{
    if (r)
        lk_region_free(&r->region);
    free(r);
}
