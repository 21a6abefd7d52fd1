#include "dist/train/memory_check.h"

#include "dist/comm/memory_limits.h"
#include "dist/train/memory_estimate.h"

#include <inttypes.h>
#include <string.h>

/* An advised size leaves this share free, for the estimate's error and for other processes. */
#define HEADROOM 0.15

/* What a rank will take, in bytes. */
typedef struct demand {
    double resident;                      /* with what its node shares, on the first rank there */
    double activations, checkpoint, data; /* of that */
    lk_cgroup_limit cgroup;
} demand;

typedef struct check {
    lk_trainer *t;
    demand *node; /* of each rank there */
    lk_cgroup_limit cgroup;
    double address_space; /* that was free at first */
} check;

static double part_called(const lk_memory_forecast *estimate, const char *name)
{
    LK_EACH (part, estimate->parts, estimate->part_count)
        if (strcmp(part->name, name) == 0)
            return part->bytes;
    return 0;
}

/* Gives what the rank will keep resident, and what it has yet to map. */
static lk_status estimate_demand(const check *c, demand *own, double *mapped)
{
    enum { HEAP_SLACK = 32 << 20 };
    const lk_trainer *t = c->t;
    bool on_gpu = t->device->collective_stream, is_first = lk_world_node_rank(t->world) == 0;
    lk_memory_forecast estimate;
    double reserved = 0;
    LK_TRY(lk_estimate_own_memory(c->t, &estimate, &reserved));
    *own = (demand){.activations = part_called(&estimate, "activations"),
                    .checkpoint = t->is_root ? part_called(&estimate, "checkpoint") : 0,
                    .data = is_first ? part_called(&estimate, "data") : 0,
                    .cgroup = c->cgroup};
    *mapped = reserved + HEAP_SLACK - part_called(&estimate, "program");
    LK_EACH (part, estimate.parts, estimate.part_count) {
        if ((on_gpu && part->moves_to_gpu) || (part->holder == LK_HELD_BY_RANK_0 && !t->is_root))
            continue;
        *mapped += part->bytes;
        if (part->holder != LK_HELD_BY_NEIGHBOURS &&
            (is_first || part->holder != LK_HELD_BY_THE_NODE))
            own->resident += part->bytes;
    }
    return LK_OK;
}

static lk_status refuse(const demand *d, double needed, int ranks, const char *limit, double room)
{
    return lk_fail(LK_NO_MEMORY,
                   "out of memory: training takes %.3g GB on %d rank%s, with %.3g GB of "
                   "activations, %.3g GB of cached data and %.3g GB for saving, but %s %.3g GB",
                   needed / 1e9, ranks, ranks > 1 ? "s" : "", d->activations / 1e9, d->data / 1e9,
                   d->checkpoint / 1e9, limit, room / 1e9);
}

/* Of all ranks of the node, or with `cgroup` of those that share it. */
static lk_status check_sum(const check *c, const lk_cgroup_limit *cgroup, double share)
{
    demand sum = {0};
    int ranks = 0;
    LK_EACH (d, c->node, lk_world_node_size(c->t->world))
        if (!cgroup || d->cgroup.id == cgroup->id) {
            sum.resident += d->resident;
            sum.activations += d->activations;
            sum.checkpoint += d->checkpoint;
            sum.data += d->data;
            ranks++;
        }
    double room = cgroup ? cgroup->bytes : lk_physical_memory();
    if (sum.resident <= share * room)
        return LK_OK;
    return refuse(&sum, sum.resident, ranks, cgroup ? "the job's cgroup allows" : "the node has",
                  room);
}

/* Collective. Whether training fits in this share of each limit. */
static lk_status check_share(const check *c, double share)
{
    lk_world *world = c->t->world;
    demand own = {0};
    double mapped = 0;
    LK_TRY(lk_world_agree(world, estimate_demand(c, &own, &mapped)));
    LK_TRY(lk_world_all_gather_on_node(world, &own, sizeof own, c->node));
    lk_status status = check_sum(c, NULL, share);
    if (status == LK_OK)
        status = check_sum(c, &c->cgroup, share);
    if (status == LK_OK && mapped > share * c->address_space)
        status = refuse(&own, mapped, 1, "ulimit -v or -d leaves", c->address_space);
    return lk_world_agree(world, status);
}

static bool fits(const check *c, int64_t micro_batch_size, double share)
{
    lk_job *job = &c->t->job;
    int64_t before = job->settings.micro_batch_size;
    job->settings.micro_batch_size = job->model->micro_batch_size = micro_batch_size;
    lk_status status = check_share(c, share);
    job->settings.micro_batch_size = job->model->micro_batch_size = before;
    return status == LK_OK;
}

/* The largest that leaves headroom, or else the smallest if that fits at all, or else 0. */
static int64_t find_micro_batch_size(const check *c)
{
    const lk_trainer *t = c->t;
    int64_t low = t->job.model->vector_norm ? 2 : 1; /* a batch_norm needs two values */
    int64_t high = t->train->largest_piece;
    if (t->validation)
        high = lk_imax(high, t->validation->largest_piece);
    if (!fits(c, low, 1))
        return 0;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        if (fits(c, middle, 1 - HEADROOM))
            low = middle;
        else
            high = middle;
    }
    return low;
}

lk_status lk_check_host_memory(lk_trainer *t)
{
    check c = {t, lk_region_alloc(&t->region, lk_world_node_size(t->world), sizeof *c.node),
               lk_cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup"),
               lk_free_address_space()};
    LK_TRY(lk_world_agree(t->world, c.node ? LK_OK : LK_NO_MEMORY));
    lk_status status = check_share(&c, 1);
    if (status != LK_NO_MEMORY || lk_world_has_left(t->world))
        return status;
    char cause[LK_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", lk_error_message());
    int64_t size = find_micro_batch_size(&c);
    if (size > 0)
        return lk_fail(status, "%s; train.micro_batch_size: %" PRId64 " would fit", cause, size);
    return lk_fail(status,
                   "%s; no train.micro_batch_size would fit, so give the job more memory, fewer "
                   "ranks on a node or a lower distributed.cache",
                   cause);
}
