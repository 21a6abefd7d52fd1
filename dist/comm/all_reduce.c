/* Carries out the rounds of schedule.h. Within a node, ranks read each other's arrays if those lie
 * in the shared window, and send messages otherwise. The sums are the same either way. Only one
 * rank computes each sum, so all end with the same bits. */
#include "dist/comm/all_reduce.h"

#include "dist/comm/schedule.h"
#include "dist/comm/sums.h"

#include <stdlib.h>
#include <string.h>

/* In elements. A short array has few pieces, which go up a tree and down again. */
enum { SMALLEST_PIECE = 1 << 6 };

struct lk_all_reducer {
    lk_world *world;
    lk_shared_window *window;
    bool compresses;
    lk_region region;
    lk_exchange_schedule schedule;
    int64_t chunk_length;
    char *staged; /* a chunk for each piece, for messages that are not in the array as they are */
    char *terms;  /* what a round of the reduce-scatter receives */
    MPI_Request *requests;
};

/* One exchange in progress. */
typedef struct exchange {
    lk_all_reducer *r;
    lk_exchange_request request;
    lk_wait wait;
    bool is_shared;     /* with other ranks, in the window */
    bool is_lossy;      /* between nodes */
    bool is_compressed; /* in this round */
    int64_t piece_length, done, chunk_length;
    int request_count;
} exchange;

typedef struct span {
    void *data;
    int64_t count;
} span;

static int64_t bytes_in_array(const exchange *x, int64_t count)
{
    return count * lk_dtypes[x->request.dtype].size;
}

static int64_t bytes_in_message(const exchange *x, int64_t count)
{
    return x->is_compressed ? count * (int64_t)sizeof(uint16_t) : bytes_in_array(x, count);
}

/* Removes from `rest` the pieces whose chunks are contiguous, and returns those. A rank's piece is
 * its slice, but an all-reduce may cut the array as it likes. */
static span next_span(const exchange *x, lk_transfer *rest)
{
    int64_t start = 0, count = x->chunk_length;
    if ((x->request.kind & LK_ALL_REDUCE) == LK_ALL_REDUCE) {
        start = x->done * x->r->world->size + rest->first * x->chunk_length;
        count *= rest->end - rest->first;
        rest->first = rest->end;
    } else {
        const int *owners = x->r->schedule.owners;
        start = owners[rest->first++] * x->piece_length + x->done;
        for (; rest->first < rest->end &&
               owners[rest->first] * x->piece_length + x->done == start + count;
             rest->first++)
            count += x->chunk_length;
    }
    start = lk_imin(start, x->request.count);
    return (span){x->request.data + bytes_in_array(x, start),
                  lk_imin(count, x->request.count - start)};
}

static void *staged_at(const exchange *x, lk_transfer t)
{
    return x->r->staged + bytes_in_array(x, t.first * x->chunk_length);
}

/* Where a transfer's message lies: in the array if it can, and otherwise among the staged. */
static span message_of(const exchange *x, lk_transfer t)
{
    lk_transfer rest = t;
    span message = rest.first < rest.end ? next_span(x, &rest) : (span){0};
    if (x->is_compressed || rest.first < rest.end)
        message.data = staged_at(x, t);
    while (rest.first < rest.end)
        message.count += next_span(x, &rest).count;
    return message;
}

typedef enum action { PACK, UNPACK, ADD } action;

static void apply(const exchange *x, action what, span values, void *message)
{
    size_t bytes = bytes_in_array(x, values.count);
    if (what == ADD && x->is_compressed)
        lk_add_compressed(values.data, message, values.count);
    else if (what == ADD)
        lk_add_to(values.data, message, x->request.dtype, values.count);
    else if (what == PACK && x->is_compressed)
        lk_compress(message, values.data, values.count);
    else if (x->is_compressed)
        lk_decompress(values.data, message, values.count);
    else if (message != values.data)
        memcpy(what == PACK ? message : values.data, what == PACK ? values.data : message, bytes);
}

static void apply_message(const exchange *x, action what, lk_transfer t, char *message)
{
    while (t.first < t.end) {
        span values = next_span(x, &t);
        apply(x, what, values, message);
        message += bytes_in_message(x, values.count);
    }
}

static void apply_shared(const exchange *x, action what, lk_transfers transfers)
{
    LK_EACH (t, transfers.items, transfers.count)
        for (lk_transfer rest = *t; rest.first < rest.end;) {
            span values = next_span(x, &rest);
            apply(x, what, values,
                  (void *)lk_shared_window_peer_address(x->r->window, values.data,
                                                        t->peer_node_rank));
        }
}

static lk_status receive(exchange *x, span message, int peer)
{
    lk_world *world = x->r->world;
    if (message.count == 0)
        return LK_OK;
    return LK_MPI(world,
                  MPI_Irecv(message.data, (int)bytes_in_message(x, message.count), MPI_BYTE, peer,
                            LK_TAG_EXCHANGE, world->all, &x->r->requests[x->request_count++]));
}

/* Before the receives. Otherwise a peer that is ahead may start its data before it learns of ours,
 * and over TCP its consent to ours then waits behind that data. */
static lk_status start_sends(exchange *x, lk_transfers transfers)
{
    lk_world *world = x->r->world;
    LK_EACH (t, transfers.items, transfers.count) {
        span message = message_of(x, *t);
        if (message.count == 0)
            continue;
        if (t == transfers.items || t->first != t[-1].first || t->end != t[-1].end)
            apply_message(x, PACK, *t, message.data);
        LK_TRY(LK_MPI(world, MPI_Isend(message.data, (int)bytes_in_message(x, message.count),
                                       MPI_BYTE, t->peer, LK_TAG_EXCHANGE, world->all,
                                       &x->r->requests[x->request_count++])));
    }
    return LK_OK;
}

static lk_status wait_for_messages(exchange *x)
{
    int count = x->request_count;
    x->request_count = 0;
    return count ? lk_wait_for(x->wait, x->r->requests, count) : LK_OK;
}

static lk_status reduce_by_messages(exchange *x, const lk_round *round)
{
    char *term = x->r->terms;
    LK_TRY(start_sends(x, round->given));
    LK_EACH (t, round->taken.items, round->taken.count) {
        int64_t count = message_of(x, *t).count;
        LK_TRY(receive(x, (span){term, count}, t->peer));
        term += bytes_in_message(x, count);
    }
    LK_TRY(wait_for_messages(x));
    term = x->r->terms;
    LK_EACH (t, round->taken.items, round->taken.count) {
        apply_message(x, ADD, *t, term);
        term += bytes_in_message(x, message_of(x, *t).count);
    }
    return LK_OK;
}

static lk_status gather_by_messages(exchange *x, const lk_round *round)
{
    LK_TRY(start_sends(x, round->taken));
    LK_EACH (t, round->given.items, round->given.count)
        LK_TRY(receive(x, message_of(x, *t), t->peer));
    LK_TRY(wait_for_messages(x));
    LK_EACH (t, round->given.items, round->given.count)
        apply_message(x, UNPACK, *t, message_of(x, *t).data);
    return LK_OK;
}

static const lk_round *begin_round(exchange *x, int index)
{
    x->is_compressed = x->is_lossy && index > 0;
    return &x->r->schedule.rounds[index];
}

static lk_status reduce_scatter(exchange *x)
{
    if (x->is_shared)
        apply_shared(x, ADD, begin_round(x, 0)->taken);
    for (int i = x->is_shared; i < x->r->schedule.round_count; i++)
        LK_TRY(reduce_by_messages(x, begin_round(x, i)));
    return LK_OK;
}

static lk_status all_gather(exchange *x)
{
    const lk_exchange_schedule *s = &x->r->schedule;
    if (x->is_lossy) { /* the owner too must hold what the others will */
        lk_transfer own = {.first = s->own_piece, .end = s->own_piece + 1};
        x->is_compressed = true;
        apply_message(x, PACK, own, x->r->staged);
        apply_message(x, UNPACK, own, x->r->staged);
    }
    for (int i = s->round_count - 1; i >= x->is_shared; i--)
        LK_TRY(gather_by_messages(x, begin_round(x, i)));
    return LK_OK;
}

static lk_status copy_from_proxies(exchange *x)
{
    apply_shared(x, UNPACK, begin_round(x, 0)->given);
    return LK_OK;
}

static lk_status in_passes(exchange *x, lk_status (*pass)(exchange *x))
{
    for (x->done = 0; x->done < x->piece_length; x->done += x->chunk_length) {
        x->chunk_length = lk_imin(x->r->chunk_length, x->piece_length - x->done);
        LK_TRY(pass(x));
    }
    return LK_OK;
}

static lk_status node_barrier(const exchange *x)
{
    return x->is_shared ? lk_shared_window_barrier(x->r->window, x->wait) : LK_OK;
}

lk_status lk_all_reducer_run(lk_all_reducer *r, lk_exchange_request request, lk_wait wait)
{
    exchange x = {r,
                  request,
                  wait,
                  r->world->node_size > 1 && lk_shared_window_contains(r->window, request.data),
                  r->compresses && (request.kind & LK_LOSSY) && request.dtype == LK_F32,
                  .piece_length = lk_ceil_div(request.count, r->world->size)};
    if ((request.kind & LK_ALL_REDUCE) == LK_ALL_REDUCE)
        x.piece_length = lk_imax(x.piece_length, SMALLEST_PIECE);
    if (request.kind & LK_REDUCE_SCATTER) {
        LK_TRY(node_barrier(&x));
        LK_TRY(in_passes(&x, reduce_scatter));
    }
    if (request.kind & LK_ALL_GATHER) {
        LK_TRY(in_passes(&x, all_gather));
        LK_TRY(node_barrier(&x));
        if (x.is_shared)
            LK_TRY(in_passes(&x, copy_from_proxies));
    }
    return node_barrier(&x); /* until then, its peers may be reading this rank's array */
}

lk_status lk_all_reducer_create(lk_world *world, lk_shared_window *window, bool compresses,
                                lk_all_reducer **reducer)
{
    lk_all_reducer *r = *reducer = lk_alloc(1, sizeof *r);
    if (!r)
        return LK_NO_MEMORY;
    *r = (lk_all_reducer){world, window, compresses, .chunk_length = lk_chunk_length(world->size)};
    LK_TRY(lk_exchange_schedule_create(&r->region, world->rank, world->size,
                                       world->node_of ? world->node_of : &(int){0}, &r->schedule));
    int64_t most_terms = 0, most_messages = 0;
    LK_EACH (round, r->schedule.rounds, r->schedule.round_count) {
        int64_t terms = 0;
        LK_EACH (t, round->taken.items, round->taken.count)
            terms += t->end - t->first;
        most_terms = lk_imax(most_terms, terms);
        most_messages = lk_imax(most_messages, round->given.count + round->taken.count);
    }
    r->staged = lk_region_alloc(&r->region, world->size * r->chunk_length, sizeof(double));
    r->terms = lk_region_alloc(&r->region, most_terms * r->chunk_length, sizeof(double));
    r->requests = lk_region_alloc(&r->region, most_messages, sizeof(MPI_Request));
    return r->staged && r->terms && r->requests ? LK_OK : LK_NO_MEMORY;
}

void lk_all_reducer_free(lk_all_reducer *r)
{
    if (r)
        lk_region_free(&r->region);
    free(r);
}
