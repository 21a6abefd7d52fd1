#include "dist/comm/schedule.h"

typedef struct topology {
    int count;
    int *ranks, *first; /* the ranks node by node, and where each node starts */
} topology;

typedef struct planner {
    lk_region *region;
    lk_exchange_schedule *schedule;
    topology nodes;
    int node, node_rank; /* this rank's */
    int lane;
    int *starts; /* the lane's first piece that is owned on each node or a later one */
} planner;

/* Consecutive nodes. */
typedef struct group {
    int first, size;
} group;

static int node_size(const topology *nodes, int node)
{
    return nodes->first[node + 1] - nodes->first[node];
}

static lk_status sort_by_node(lk_region *region, int ranks, const int *node_of, topology *nodes)
{
    *nodes = (topology){0, lk_region_alloc(region, ranks, sizeof(int)),
                        lk_region_alloc(region, ranks + 2, sizeof(int))};
    if (!nodes->ranks || !nodes->first)
        return LK_NO_MEMORY;
    for (int rank = 0; rank < ranks; rank++)
        nodes->count += nodes->first[node_of[rank] + 2]++ == 0;
    for (int node = 0; node < nodes->count; node++)
        nodes->first[node + 2] += nodes->first[node + 1];
    for (int rank = 0; rank < ranks; rank++)
        nodes->ranks[nodes->first[node_of[rank] + 1]++] = rank;
    return LK_OK;
}

/* Of the lane's pieces that the `owners` have. */
static lk_status add_transfer(const planner *p, lk_transfers *list, int node, int node_rank,
                              group owners)
{
    lk_transfer transfer = {p->nodes.ranks[p->nodes.first[node] + node_rank], node_rank,
                            p->starts[owners.first], p->starts[owners.first + owners.size]};
    return LK_APPEND(p->region, list->items, list->count, transfer);
}

/* On a small node, a rank is the proxy of several lanes. */
static int proxy_on(const planner *p, int node)
{
    return p->lane % node_size(&p->nodes, node);
}

static int count_rounds(int nodes)
{
    int rounds = 0;
    for (int64_t reach = 1; reach < nodes; reach *= LK_RADIX)
        rounds++;
    return rounds;
}

/* The fewest that take no more rounds. */
static int count_groups(int nodes)
{
    for (int groups = 2;; groups++) {
        int64_t reach = 1;
        for (int round = count_rounds(nodes); round > 0; round--)
            reach *= groups;
        if (reach >= nodes)
            return groups;
    }
}

static group part_of(group whole, int parts, int index)
{
    int first = whole.size * index / parts;
    return (group){whole.first + first, whole.size * (index + 1) / parts - first};
}

/* Sizes differ by one at most. The odd nodes of several groups go to different partners. */
static int partner_in(group to, int sending_group, int member)
{
    return to.first + (member < to.size ? member : sending_group % to.size);
}

static lk_status plan_between_nodes(const planner *p, lk_round *round, group whole)
{
    if (whole.size == 1)
        return LK_OK;
    int parts = count_groups(whole.size), own = parts - 1;
    while (part_of(whole, parts, own).first > p->node)
        own--;
    group kept = part_of(whole, parts, own);
    /* Each starts with the group after its own, so that not all send to one at once. */
    for (int offset = 1; offset < parts; offset++) {
        int index = (own + offset) % parts;
        group other = part_of(whole, parts, index);
        int to = partner_in(other, own, p->node - kept.first);
        LK_TRY(add_transfer(p, &round->given, to, proxy_on(p, to), other));
        for (int from = other.first; from < other.first + other.size; from++)
            if (partner_in(kept, index, from - other.first) == p->node)
                LK_TRY(add_transfer(p, &round->taken, from, proxy_on(p, from), kept));
    }
    return plan_between_nodes(p, round + 1, kept);
}

static lk_status plan_lane(const planner *p)
{
    lk_round *rounds = p->schedule->rounds;
    group all = {0, p->nodes.count};
    int size = node_size(&p->nodes, p->node), proxy = proxy_on(p, p->node);
    if (proxy != p->node_rank)
        return add_transfer(p, &rounds->given, p->node, proxy, all);
    for (int offset = 1; offset < size; offset++)
        LK_TRY(add_transfer(p, &rounds->taken, p->node, (proxy + offset) % size, all));
    return plan_between_nodes(p, rounds + 1, all);
}

lk_status lk_exchange_schedule_create(lk_region *region, int rank, int ranks, const int *node_of,
                                      lk_exchange_schedule *s)
{
    lk_scoped_region scratch = {0};
    planner p = {region, s, .node = node_of[rank]};
    LK_TRY(sort_by_node(&scratch, ranks, node_of, &p.nodes));
    const topology *nodes = &p.nodes;
    *s = (lk_exchange_schedule){.round_count = 1 + count_rounds(nodes->count)};
    s->owners = lk_region_alloc(region, ranks, sizeof *s->owners);
    s->rounds = lk_region_alloc(region, s->round_count, sizeof *s->rounds);
    p.starts = lk_region_alloc(&scratch, nodes->count + 1, sizeof *p.starts);
    if (!s->owners || !s->rounds || !p.starts)
        return LK_NO_MEMORY;
    while (nodes->ranks[nodes->first[p.node] + p.node_rank] != rank)
        p.node_rank++;
    for (int pieces = 0; pieces < ranks; p.lane++) {
        for (int node = 0; node < nodes->count; node++) {
            p.starts[node] = pieces;
            if (p.lane < node_size(nodes, node))
                s->owners[pieces++] = nodes->ranks[nodes->first[node] + p.lane];
        }
        p.starts[nodes->count] = pieces;
        if (p.lane == p.node_rank)
            s->own_piece = p.starts[p.node];
        LK_TRY(plan_lane(&p));
    }
    return LK_OK;
}
