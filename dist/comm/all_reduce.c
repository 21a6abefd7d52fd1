/* Ranks that share memory form an island. Each rank owns a slice of the array, and has a deputy for
 * it on every island; on its own that is the rank itself.
 *
 *   To reduce, each deputy adds up its island's copies of the slice, and sends the sum to the
 * owner. To gather, the owner sends the slice to its deputies, from whom their islands copy it.
 *
 * So an island sends each number once in each half, however many ranks it has, and compression
 * rounds once in each half, however many islands there are. */
#include "dist/comm/all_reduce.h"

#include "core/base/half.h"

#include <stdlib.h>
#include <string.h>

/* In elements: what a rank has under way at once, and the least that is worth a message. */
enum { ROUND = 1 << 20, SMALLEST_PART = 1 << 12 };

typedef struct archipelago {
    int count;
    int *island_of, *place_of; /* by rank */
    int *ranks, *first;        /* the ranks island by island, and where each island starts */
} archipelago;

struct lk_exchanger {
    lk_world *world;
    lk_shared_window *segments;
    bool compresses;
    lk_region region;
    archipelago nodes, singles;
    int64_t part;         /* of each slice, in one round of messages */
    char *inbox, *outbox; /* a part for each rank */
    MPI_Request *requests;
};

/* One exchange on its way. */
typedef struct voyage {
    lk_exchanger *x;
    lk_exchange_order order;
    lk_wait wait;
    const archipelago *map;
    int rank, ranks, home;
    bool narrow; /* messages are in bf16 */
    int64_t slice, done;
    int request_count;
} voyage;

typedef struct part {
    void *data;
    int count;
} part;

/* Without `island_of`, each rank is an island. */
static bool chart(lk_region *region, int ranks, const int *island_of, archipelago *map)
{
    int *tables = lk_region_alloc(region, 4 * (size_t)ranks + 1, sizeof *tables);
    if (!tables)
        return false;
    *map = (archipelago){0, tables, tables + ranks, tables + 2 * ranks, tables + 3 * ranks};
    for (int place = 0; place < ranks; map->first[++map->count] = place)
        for (int rank = map->count; rank < ranks; rank++)
            if ((island_of ? island_of[rank] : rank) == map->count) {
                map->island_of[rank] = map->count;
                map->place_of[rank] = place;
                map->ranks[place++] = rank;
            }
    return true;
}

static int population(const archipelago *map, int island)
{
    return map->first[island + 1] - map->first[island];
}

/* Its rank within the island. */
static int deputy_place(const archipelago *map, int island, int owner)
{
    int place = map->place_of[owner];
    return map->island_of[owner] == island ? place - map->first[island]
                                           : place % population(map, island);
}

static int deputy(const archipelago *map, int island, int owner)
{
    return map->ranks[map->first[island] + deputy_place(map, island, owner)];
}

static bool stands_for(const voyage *v, int owner)
{
    return deputy(v->map, v->home, owner) == v->rank;
}

/* What this round has of the owner's slice. */
static part part_of(const voyage *v, int owner)
{
    int64_t start = lk_imin(owner * v->slice + v->done, v->order.count);
    int64_t count = lk_imin(lk_imin(v->x->part, v->slice - v->done), v->order.count - start);
    return (part){v->order.data + start * lk_dtypes[v->order.dtype].size, (int)count};
}

static MPI_Datatype type_of(const voyage *v)
{
    return v->order.dtype == LK_F64 ? MPI_DOUBLE : MPI_FLOAT;
}

static void *inbox(const voyage *v, int index)
{
    return v->x->inbox + index * v->x->part * sizeof(double);
}

static void narrow(uint16_t *restrict to, const float *restrict from, int count)
{
    for (int i = 0; i < count; i++)
        to[i] = lk_to_bf16(from[i]);
}

static void widen(float *restrict to, const uint16_t *restrict from, int count, bool adds)
{
    for (int i = 0; i < count; i++)
        to[i] = lk_from_bf16(from[i]) + (adds ? to[i] : 0);
}

/* The owner's part as it travels. */
static part packed(const voyage *v, int owner)
{
    part p = part_of(v, owner);
    void *box = v->x->outbox + owner * v->x->part * sizeof(uint16_t);
    if (v->narrow)
        narrow(box, p.data, p.count);
    return (part){v->narrow ? box : p.data, p.count};
}

static lk_status send(voyage *v, part p, int to)
{
    lk_world *world = v->x->world;
    return p.count == 0
               ? LK_OK
               : LK_MPI(world, MPI_Isend(p.data, p.count, v->narrow ? MPI_UINT16_T : type_of(v), to,
                                         LK_TAG_EXCHANGE, world->all,
                                         &v->x->requests[v->request_count++]));
}

static lk_status receive(voyage *v, part p, int from)
{
    lk_world *world = v->x->world;
    return p.count == 0
               ? LK_OK
               : LK_MPI(world, MPI_Irecv(p.data, p.count, v->narrow ? MPI_UINT16_T : type_of(v),
                                         from, LK_TAG_EXCHANGE, world->all,
                                         &v->x->requests[v->request_count++]));
}

static lk_status await_messages(voyage *v)
{
    int count = v->request_count;
    v->request_count = 0;
    return count ? lk_wait_for(v->wait, v->x->requests, count) : LK_OK;
}

static lk_status add(const voyage *v, part sum, const void *term)
{
    return LK_MPI(v->x->world, MPI_Reduce_local(term, sum.data, sum.count, type_of(v), MPI_SUM));
}

static lk_status add_neighbours(const voyage *v, part sum)
{
    for (int place = 0; place < population(v->map, v->home); place++)
        if (v->map->ranks[v->map->first[v->home] + place] != v->rank)
            LK_TRY(add(v, sum, lk_shared_window_peer_address(v->x->segments, sum.data, place)));
    return LK_OK;
}

/* Here and below, each rank starts with its successor, so that not all send to one at once. */
static lk_status reduce_round(voyage *v)
{
    part own = part_of(v, v->rank);
    for (int turn = 1; turn <= v->ranks; turn++) {
        int owner = (v->rank + turn) % v->ranks;
        LK_TRY(stands_for(v, owner) ? add_neighbours(v, part_of(v, owner)) : LK_OK);
        LK_TRY(stands_for(v, owner) && owner != v->rank ? send(v, packed(v, owner), owner) : LK_OK);
    }
    for (int island = 0; island < v->map->count; island++)
        if (island != v->home)
            LK_TRY(
                receive(v, (part){inbox(v, island), own.count}, deputy(v->map, island, v->rank)));
    LK_TRY(await_messages(v));
    for (int island = 0; island < v->map->count; island++)
        if (island != v->home && v->narrow)
            widen(own.data, inbox(v, island), own.count, true);
        else if (island != v->home)
            LK_TRY(add(v, own, inbox(v, island)));
    return LK_OK;
}

static lk_status gather_round(voyage *v)
{
    part own = packed(v, v->rank);
    for (int turn = 1; turn < v->map->count; turn++)
        LK_TRY(send(v, own, deputy(v->map, (v->home + turn) % v->map->count, v->rank)));
    for (int owner = 0; owner < v->ranks; owner++) {
        part p = part_of(v, owner);
        if (owner != v->rank && stands_for(v, owner))
            LK_TRY(receive(v, (part){v->narrow ? inbox(v, owner) : p.data, p.count}, owner));
    }
    LK_TRY(await_messages(v));
    for (int owner = 0; v->narrow && owner < v->ranks; owner++) {
        part p = part_of(v, owner);
        if (stands_for(v, owner)) /* the owner too, so that all hold the same */
            widen(p.data, owner == v->rank ? own.data : inbox(v, owner), p.count, false);
    }
    return LK_OK;
}

static lk_status copy_round(voyage *v)
{
    for (int turn = 1; turn < v->ranks; turn++) {
        int owner = (v->rank + turn) % v->ranks;
        part p = part_of(v, owner);
        if (!stands_for(v, owner))
            memcpy(p.data,
                   lk_shared_window_peer_address(v->x->segments, p.data,
                                                 deputy_place(v->map, v->home, owner)),
                   p.count * lk_dtypes[v->order.dtype].size);
    }
    return LK_OK;
}

static lk_status in_rounds(voyage *v, lk_status (*round)(voyage *v))
{
    for (v->done = 0; v->done < v->slice; v->done += v->x->part)
        LK_TRY(round(v));
    return LK_OK;
}

static lk_status meet(const voyage *v)
{
    return population(v->map, v->home) > 1 ? lk_shared_window_barrier(v->x->segments, v->wait)
                                           : LK_OK;
}

lk_status lk_exchanger_run(lk_exchanger *x, lk_exchange_order order, lk_wait wait)
{
    const archipelago *map =
        lk_shared_window_hold(x->segments, order.data) ? &x->nodes : &x->singles;
    voyage v = {x,
                order,
                wait,
                map,
                x->world->rank,
                x->world->size,
                map->island_of[x->world->rank],
                .narrow = x->compresses && (order.kind & LK_LOSSY) && order.dtype == LK_F32,
                .slice = lk_ceil_div(order.count, x->world->size)};
    if (order.kind & LK_REDUCE_SCATTER) {
        LK_TRY(meet(&v));
        LK_TRY(in_rounds(&v, reduce_round));
    }
    if (order.kind & LK_ALL_GATHER) {
        LK_TRY(in_rounds(&v, gather_round));
        LK_TRY(meet(&v));
        LK_TRY(in_rounds(&v, copy_round));
    }
    return meet(&v); /* until then, neighbours may be reading this rank's array */
}

lk_status lk_exchanger_create(lk_world *world, lk_shared_window *segments, bool compresses,
                              lk_exchanger **exchanger)
{
    lk_exchanger *x = *exchanger = lk_alloc(1, sizeof *x);
    if (!x)
        return LK_NO_MEMORY;
    int ranks = world->size;
    *x = (lk_exchanger){world, segments, compresses, .part = lk_imax(ROUND / ranks, SMALLEST_PART)};
    x->inbox = lk_region_alloc(&x->region, ranks * x->part, sizeof(double));
    x->outbox = lk_region_alloc(&x->region, ranks * x->part, sizeof(uint16_t));
    x->requests = lk_region_alloc(&x->region, 2 * (size_t)ranks, sizeof(MPI_Request));
    return x->inbox && x->outbox && x->requests &&
                   chart(&x->region, ranks, world->node_of, &x->nodes) &&
                   chart(&x->region, ranks, NULL, &x->singles)
               ? LK_OK
               : LK_NO_MEMORY;
}

void lk_exchanger_free(lk_exchanger *x)
{
    if (x)
        lk_region_free(&x->region);
    free(x);
}
