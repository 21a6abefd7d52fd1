/* Consecutive ranks form groups, which are LK_RADIX times as large in each round. A group's members
 * divide the slices among themselves. Each holds, for its slices, the partial sums of the largest
 * subtrees that the group has whole. In a round it fetches those from the smaller groups before,
 * and adds the ones that have become siblings. In the last group, each rank has its own slice. */
#include "dist/comm/tree_sum.h"

#include "dist/comm/schedule.h"
#include "dist/comm/sums.h"
#include "dist/comm/world_internal.h"

#include <string.h>

/* Of ranks, or of slices. */
typedef struct range {
    int64_t first, end;
} range;

/* The partial sums that a rank holds, each of the same slices. */
typedef struct stack {
    range slices;
    char *rows[LK_MAX_PARTIAL_SUMS];
    int depth;
} stack;

typedef struct tree_round {
    const lk_tree_sum *sum;
    int rank, ranks;
    int64_t slice_bytes;
    int64_t part_size; /* of the groups of the round before */
    range group;
} tree_round;

static range overlap(range a, range b)
{
    return (range){lk_imax(a.first, b.first), lk_imin(a.end, b.end)};
}

static range group_of(const tree_round *r, int64_t rank, int64_t size)
{
    return (range){rank - rank % size, lk_imin(rank - rank % size + size, r->ranks)};
}

static range slices_of(const tree_round *r, range group, int64_t rank)
{
    int64_t size = group.end - group.first, member = rank - group.first;
    return (range){member * r->ranks / size, (member + 1) * r->ranks / size};
}

/* The members that hold any of those. */
static range holders_of(const tree_round *r, range group, range slices)
{
    int64_t size = group.end - group.first;
    return (range){group.first + ((slices.first + 1) * size - 1) / r->ranks,
                   group.first + (slices.end * size - 1) / r->ranks + 1};
}

static int64_t bytes_of(const tree_round *r, range slices)
{
    return (slices.end - slices.first) * r->slice_bytes;
}

static lk_leaves leaves_of(const tree_round *r, range group)
{
    const lk_tree_sum *s = r->sum;
    return (lk_leaves){s->leaves_of(s->leaf_count, (int)group.first, r->ranks).first,
                       s->leaves_of(s->leaf_count, (int)group.end - 1, r->ranks).end};
}

static int count_subtrees(const tree_round *r, lk_leaves held, int64_t first, int64_t width)
{
    int64_t end = lk_imin(first + width, r->sum->leaf_count);
    if (lk_imax(first, held.first) >= lk_imin(end, held.end))
        return 0;
    if (first >= held.first && end <= held.end)
        return 1;
    return count_subtrees(r, held, first, width / 2) +
           count_subtrees(r, held, first + width / 2, width / 2);
}

static int depth_of(const tree_round *r, range group)
{
    return count_subtrees(r, leaves_of(r, group), 0, lk_tree_width(r->sum->leaf_count));
}

static tree_round before_first_round(const lk_world *world, const lk_tree_sum *sum)
{
    return (tree_round){sum, world->rank, world->size,
                        sum->count / world->size * lk_dtypes[sum->dtype].size,
                        .group = {world->rank, world->rank + 1}};
}

static bool next_round(tree_round *r)
{
    r->part_size = r->part_size ? r->part_size * LK_RADIX : 1;
    r->group = group_of(r, r->rank, r->part_size * LK_RADIX);
    return r->part_size < r->ranks;
}

/* The partial sums of all the group's parts, for this rank's new slices. */
static int64_t received_bytes(const tree_round *r)
{
    int rows = 0;
    for (int64_t first = r->group.first; first < r->group.end; first += r->part_size)
        rows += depth_of(r, group_of(r, first, r->part_size));
    return rows * bytes_of(r, slices_of(r, r->group, r->rank));
}

typedef struct requests {
    MPI_Request *items;
    int count;
} requests;

static int64_t request_bytes(const tree_round *r)
{
    int64_t count = 0;
    range own = group_of(r, r->rank, r->part_size), slices = slices_of(r, r->group, r->rank);
    range to = holders_of(r, r->group, slices_of(r, own, r->rank));
    for (int64_t first = r->group.first; first < r->group.end; first += r->part_size) {
        range part = group_of(r, first, r->part_size), from = holders_of(r, part, slices);
        count += depth_of(r, part) * (from.end - from.first);
    }
    count += depth_of(r, own) * (to.end - to.first);
    return lk_round_up(count * (int64_t)sizeof(MPI_Request), sizeof(double));
}

static MPI_Datatype type_of(const tree_round *r)
{
    return r->sum->dtype == LK_F64 ? MPI_DOUBLE : MPI_FLOAT;
}

static int count_of(const tree_round *r, range slices)
{
    return (int)(bytes_of(r, slices) / lk_dtypes[r->sum->dtype].size);
}

static char *address_in(const tree_round *r, char *row, range held, range slices)
{
    return row + (slices.first - held.first) * r->slice_bytes;
}

static lk_status receive_row(lk_world *world, const tree_round *r, range part, const stack *own,
                             int depth, char *row, requests *pending)
{
    range slices = slices_of(r, r->group, r->rank), senders = holders_of(r, part, slices);
    for (int64_t from = senders.first; from < senders.end; from++) {
        range sent = overlap(slices, slices_of(r, part, from));
        char *to = address_in(r, row, slices, sent);
        if (from == r->rank)
            memcpy(to, address_in(r, own->rows[depth], own->slices, sent), bytes_of(r, sent));
        else
            LK_TRY(LK_MPI(world,
                          MPI_Irecv(to, count_of(r, sent), type_of(r), (int)from, LK_TAG_EXCHANGE,
                                    world->all, &pending->items[pending->count++])));
    }
    return LK_OK;
}

/* Lists them in `rows`. In the first round, the rank's own stay where they are. */
static lk_status receive_rows(lk_world *world, const tree_round *r, const stack *own, char *room,
                              char **rows, requests *pending)
{
    range slices = slices_of(r, r->group, r->rank);
    for (int64_t first = r->group.first; first < r->group.end; first += r->part_size) {
        range part = group_of(r, first, r->part_size);
        bool stays = r->part_size == 1 && first == r->rank;
        for (int i = 0, depth = depth_of(r, part); i < depth; i++, room += bytes_of(r, slices)) {
            *rows++ = stays ? address_in(r, own->rows[i], own->slices, slices) : room;
            if (!stays)
                LK_TRY(receive_row(world, r, part, own, i, room, pending));
        }
    }
    return LK_OK;
}

static lk_status send_rows(lk_world *world, const tree_round *r, const stack *own,
                           requests *pending)
{
    range receivers = holders_of(r, r->group, own->slices);
    LK_EACH (row, own->rows, own->depth)
        for (int64_t to = receivers.first; to < receivers.end; to++) {
            range sent = overlap(own->slices, slices_of(r, r->group, to));
            if (to != r->rank)
                LK_TRY(
                    LK_MPI(world, MPI_Isend(address_in(r, *row, own->slices, sent),
                                            count_of(r, sent), type_of(r), (int)to, LK_TAG_EXCHANGE,
                                            world->all, &pending->items[pending->count++])));
        }
    return LK_OK;
}

/* Visits the received rows in order. */
typedef struct merger {
    const tree_round *r;
    lk_leaves held; /* by the group */
    range part;     /* that sent the next row */
    char **row;
    stack *stack;
} merger;

static void push_subtree(merger *m, int64_t first, int64_t width)
{
    const tree_round *r = m->r;
    stack *s = m->stack;
    int64_t middle = first + width / 2, end = lk_imin(first + width, r->sum->leaf_count);
    if (lk_imax(first, m->held.first) >= lk_imin(end, m->held.end))
        return;
    while (leaves_of(r, m->part).end <= lk_imax(first, m->held.first))
        m->part = group_of(r, m->part.end, r->part_size);
    if (first >= m->held.first && end <= leaves_of(r, m->part).end) {
        s->rows[s->depth++] = *m->row++;
        return;
    }
    push_subtree(m, first, width / 2);
    push_subtree(m, middle, width / 2);
    if (middle < end && first >= m->held.first && end <= m->held.end) {
        s->depth--;
        lk_add_to(s->rows[s->depth - 1], s->rows[s->depth], r->sum->dtype, count_of(r, s->slices));
    }
}

int64_t lk_tree_sum_scratch_bytes(const lk_world *world, const lk_tree_sum *sum)
{
    int64_t bytes = 0;
    for (tree_round r = before_first_round(world, sum); next_round(&r);)
        bytes += request_bytes(&r) + lk_round_up(received_bytes(&r), sizeof(double));
    return bytes;
}

lk_status lk_tree_sum_run(lk_world *world, const lk_tree_sum *sum, char *scratch)
{
    tree_round r = before_first_round(world, sum);
    stack own = {{0, r.ranks}, .depth = depth_of(&r, r.group)};
    if (sum->count > INT_MAX)
        return lk_fail(LK_FAILED, "a bucket has too many gradients for one message");
    for (int i = 0; i < own.depth; i++)
        own.rows[i] = sum->partial_sums[i];
    while (next_round(&r)) {
        requests pending = {(MPI_Request *)scratch, 0};
        char *room = scratch + request_bytes(&r), *rows[LK_RADIX * LK_MAX_PARTIAL_SUMS] = {0};
        scratch = room + lk_round_up(received_bytes(&r), sizeof(double));
        LK_TRY(send_rows(world, &r, &own, &pending)); /* first, as in all_reduce.c */
        LK_TRY(receive_rows(world, &r, &own, room, rows, &pending));
        LK_TRY(lk_wait_for((lk_wait){.world = world}, pending.items, pending.count));
        own = (stack){.slices = slices_of(&r, r.group, r.rank)};
        merger m = {&r, leaves_of(&r, r.group), group_of(&r, r.group.first, r.part_size), rows,
                    &own};
        push_subtree(&m, 0, lk_tree_width(sum->leaf_count));
    }
    char *result = sum->partial_sums[0] + r.rank * r.slice_bytes;
    if (own.depth > 0 && own.rows[0] != result)
        memcpy(result, own.rows[0], r.slice_bytes);
    return LK_OK;
}
