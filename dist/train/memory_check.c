#include "dist/train/memory_check.h"

#include "core/cpu/cpu.h"
#include "dist/comm/memory_limits.h"
#include "dist/train/memory_estimate.h"
#include "io/job/changes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* An advised size leaves this fraction free, for the estimate's error and for other processes. */
#define HEADROOM 0.15

/* Generous bounds for what the estimate leaves out: the heap's overhead, and the graphs, the plans
 * and HDF5's metadata, which all grow with the number of nodes. */
enum { HEAP_MARGIN = 16 << 20, MAPPED_HEAP_MARGIN = 32 << 20, MARGIN_PER_NODE = 2 << 10 };

/* What a rank will take, in bytes. */
typedef struct rank_memory {
    double resident; /* with what its node shares, on the first rank there */
    double state, activations, checkpoint, data; /* of that */
    double mapped, neighbours;                   /* what it has yet to map, and of others' memory */
    lk_cgroup_limit cgroup;
} rank_memory;

typedef struct check {
    const lk_splits *splits;
    const lk_buffer_layout *layout;
    lk_world *world;
    lk_cgroup_limit cgroup;
    lk_address_space address_space; /* that was free at first */
} check;

static lk_status estimate_demand(const check *c, rank_memory *own)
{
    const lk_splits *splits = c->splits;
    const lk_runtime *rt = splits->runtime;
    bool is_first = lk_world_node_rank(c->world) == 0;
    lk_memory_query query = {.splits = splits,
                             .examples = lk_count_examples(splits->train),
                             .validation_examples = lk_count_examples(splits->validation),
                             .layout = c->layout,
                             .on_gpu = rt->is_on_gpu,
                             .node_ranks = lk_world_node_size(c->world),
                             .threads = rt->is_on_gpu ? 1 : ((const lk_cpu *)rt->device)->threads};
    lk_memory_estimate estimate;
    LK_TRY(lk_estimate_rank_memory(query, &estimate));
    const lk_memory_part *parts = estimate.parts;
    double margin = (double)(MARGIN_PER_NODE * estimate.graph_nodes);
    *own = (rank_memory){.resident = margin + HEAP_MARGIN,
                         .activations = parts[LK_MEMORY_ACTIVATIONS].bytes,
                         .checkpoint = rt->is_root ? parts[LK_MEMORY_CHECKPOINT].bytes : 0,
                         .data = is_first ? parts[LK_MEMORY_DATA].bytes : 0,
                         .neighbours = parts[LK_MEMORY_NEIGHBOURS].bytes,
                         .cgroup = c->cgroup};
    own->mapped = margin + MAPPED_HEAP_MARGIN + estimate.reserved - parts[LK_MEMORY_PROGRAM].bytes;
    LK_EACH (part, parts, LK_MEMORY_PART_COUNT) {
        if ((rt->is_on_gpu && part->moves_to_gpu) || part->holder == LK_HELD_BY_NEIGHBOURS ||
            (part->holder == LK_HELD_BY_RANK_0 && !rt->is_root))
            continue;
        own->mapped += part->bytes;
        if (is_first || part->holder != LK_HELD_BY_THE_NODE)
            own->resident += part->bytes;
        if (part - parts == LK_MEMORY_OPTIMIZER) /* which follows the parameters and gradients */
            own->state = own->resident - margin - HEAP_MARGIN;
    }
    return LK_OK;
}

static lk_status refuse(const rank_memory *d, double needed, const char *where, const char *limit,
                        double room)
{
    return lk_fail(LK_NO_MEMORY,
                   "out of memory: training takes %.3g GB %s, including %.3g GB of "
                   "parameters, gradients and moments, %.3g GB of activations, %.3g GB of cached "
                   "data and %.3g GB for saving, but %s %.3g GB",
                   needed / 1e9, where, d->state / 1e9, d->activations / 1e9, d->data / 1e9,
                   d->checkpoint / 1e9, limit, room / 1e9);
}

/* Of all ranks of the `node`, or with `cgroup` of those that share it. */
static lk_status check_total(const check *c, const rank_memory *node, const lk_cgroup_limit *cgroup,
                             double fraction)
{
    rank_memory sum = {0};
    int ranks = 0;
    LK_EACH (d, node, lk_world_node_size(c->world))
        if (!cgroup || d->cgroup.id == cgroup->id) {
            sum.resident += d->resident;
            sum.state += d->state;
            sum.activations += d->activations;
            sum.checkpoint += d->checkpoint;
            sum.data += d->data;
            ranks++;
        }
    double room = cgroup ? cgroup->bytes : lk_physical_memory();
    if (sum.resident <= fraction * room)
        return LK_OK;
    return refuse(&sum, sum.resident,
                  lk_text_format("on %d rank%s", ranks, ranks > 1 ? "s" : "").text,
                  cgroup ? "the job's cgroup allows" : "the node has", room);
}

/* Collective. Whether training fits in this fraction of each limit. */
static lk_status check_limits(const check *c, double fraction)
{
    lk_scoped_region region = {0};
    rank_memory own = {0}, *node = NULL;
    LK_TRY(lk_world_agree(c->world, estimate_demand(c, &own)));
    LK_TRY(lk_world_collect_on_node(c->world, &region, &own, sizeof own, (void **)&node));
    lk_status status = check_total(c, node, NULL, fraction);
    if (status == LK_OK)
        status = check_total(c, node, &c->cgroup, fraction);
    double room = fmin(c->address_space.own, c->address_space.any - own.neighbours);
    if (status == LK_OK && own.mapped > fraction * room)
        status = refuse(&own, own.mapped, "of a rank's address space", "ulimit -v or -d leaves",
                        fmax(room, 0));
    return lk_world_agree(c->world, status);
}

static bool fits(const check *c, int64_t micro_batch_size, double fraction)
{
    lk_job *job = c->splits->job;
    int64_t before = job->settings.micro_batch_size;
    job->settings.micro_batch_size = job->model->micro_batch_size = micro_batch_size;
    lk_status status = check_limits(c, fraction);
    job->settings.micro_batch_size = job->model->micro_batch_size = before;
    return status == LK_OK;
}

/* Under train.bitwise small micro-batches keep more partial sums, so a larger one may fit. */
static int64_t find_size_that_fits(const check *c, int64_t examples)
{
    const lk_model *model = c->layout->model;
    int64_t most = model->bitwise ? lk_ceil_div(examples, c->layout->ranks) : 0;
    int64_t size = model->vector_norm ? 2 : 1; /* a batch_norm needs two values */
    for (; !fits(c, size, 1); size = lk_imin(2 * size, most))
        if (size >= most)
            return 0;
    return size;
}

/* The largest that leaves headroom, or else the smallest if that fits at all, or else 0. */
static int64_t find_micro_batch_size(const check *c)
{
    const lk_loader *train = c->splits->train;
    int64_t examples = lk_imax(lk_count_examples(train), lk_count_examples(c->splits->validation));
    examples = lk_imin(examples, train->format.batch_size);
    /* By rank 0's batch, as all ranks must try the same sizes. */
    lk_local_batch largest = lk_loader_local_batch(train, examples, 0);
    int64_t low = find_size_that_fits(c, examples), high = lk_micro_batch_rows(&largest, 0);
    while (low > 0 && high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        if (fits(c, middle, 1 - HEADROOM))
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Settings that save memory, beyond what the job has. */
typedef struct remedy {
    bool recomputes, shards;
    const char *settings;
} remedy;

static bool could_shard(const lk_buffer_layout *layout)
{
    return !layout->shards_parameters && !layout->model->history_size;
}

/* Gives the settings with which the job fits, or "". */
static lk_text try_remedy(check c, const remedy *r, bool resizes)
{
    lk_scoped_region region = {0};
    lk_model *model = c.splits->job->model;
    lk_buffer_layout layout = *c.layout;
    lk_placement sharded = {layout.rank, layout.ranks, .shard_parameters = true};
    lk_text advice = {""};
    if (r->shards &&
        (!could_shard(&layout) || layout.ranks == 1 ||
         lk_world_agree(c.world, lk_layout_create(&region, model, sharded, &layout)) != LK_OK))
        return advice;
    c.layout = &layout;
    model->recomputes_all = r->recomputes;
    int64_t size = 0;
    if (*r->settings && fits(&c, model->micro_batch_size, resizes ? 1 - HEADROOM : 1))
        advice = lk_text_format("%s", r->settings);
    else if (resizes && (size = find_micro_batch_size(&c)) > 0)
        advice = lk_text_format("%s%strain.micro_batch_size: %" PRId64, r->settings,
                                *r->settings ? " and " : "", size);
    model->recomputes_all = false;
    return advice;
}

#define RECOMPUTE "recompute: true on all layers (--set 'layers.*.recompute=true')"
#define SHARD "distributed.shard_parameters: true"

static lk_text find_remedy(const check *c, bool resizes)
{
    static const remedy remedies[] = {{false, false, ""},
                                      {true, false, RECOMPUTE},
                                      {false, true, SHARD},
                                      {true, true, RECOMPUTE " and " SHARD}};
    lk_text advice = {""};
    for (int i = 0; i < LK_COUNT(remedies) && !*advice.text; i++)
        advice = try_remedy(*c, &remedies[i], resizes);
    return advice;
}

lk_status lk_check_host_memory(const lk_splits *splits, const lk_buffer_layout *layout)
{
    check c = {splits, layout, splits->runtime->world, lk_cgroup_memory_limit(LK_OWN_CGROUPS),
               lk_free_address_space()};
    lk_saved_error cause;
    lk_save_error(&cause, check_limits(&c, 1));
    if (cause.status != LK_NO_MEMORY || lk_world_has_left(c.world))
        return cause.status;
    const char *effect = lk_micro_batch_effect(layout->model);
    lk_text advice = find_remedy(&c, !effect);
    if (*advice.text)
        return lk_fail(LK_NO_MEMORY, "%s; %s would fit", cause.message, advice.text);
    if (effect && *(advice = find_remedy(&c, true)).text)
        return lk_fail(LK_NO_MEMORY, "%s; %s would fit, in a new run, as that size changes %s",
                       cause.message, advice.text, effect);
    return lk_fail(
        LK_NO_MEMORY,
        "%s; no train.micro_batch_size would fit, even with recompute on each entry of "
        "layers. Give the job more memory, or more nodes%s; `lockstep summary --ranks N` "
        "shows what it then takes",
        cause.message, could_shard(layout) ? " with distributed.shard_parameters" : "");
}
