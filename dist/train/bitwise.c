/* train.bitwise: the micro-batches' sums are added along one binary tree over their indices.
 *
 *             +            Of five micro-batches, rank 0 has 0 to 2 and rank 1 has 3 and 4. Each
 *          +     \         adds up the largest subtrees that it has whole, and is left with two
 *        +   +    \        terms: 0+1 and 2, and 3 and 4. The ranks then hand each other a slice of
 *       0 1 2 3    4       every term, and each finishes the tree for its own slice.
 *
 * Every micro-batch goes through the same kernels, and every addition is one of a graph, so MPI and
 * NCCL only move bytes. */
#include "dist/train/step.h"

typedef struct leaves {
    int64_t first, end;
} leaves;

static leaves leaves_of(const lk_trainer *t, int64_t count, int rank)
{
    lk_local_batch share = lk_local_batch_of(count, 1, rank, lk_world_size(t->world));
    return (leaves){share.first, share.first + share.count};
}

static int64_t tree_width(int64_t count)
{
    int64_t width = 1;
    while (width < count)
        width *= 2;
    return width;
}

/* The rank's terms form a stack, with the ordinary sums at its bottom. */
static char *term_at(const lk_trainer *t, int depth)
{
    return t->terms[depth] ? t->terms[depth] : t->memory.gradients;
}

static lk_value part_of_term(lk_graph *g, const lk_trainer *t, int depth, int64_t offset,
                             lk_shape shape)
{
    lk_dtype dtype = t->job.model->dtype;
    return lk_input(g, term_at(t, depth) + offset * lk_dtypes[dtype].size, dtype, shape);
}

static bool build_leaf(lk_graph *g, const lk_batch *batch, int depth, void *context)
{
    lk_trainer *t = context;
    lk_train_buffers memory = t->memory;
    memory.gradients = term_at(t, depth);
    lk_build_gradients(g, &t->layout, &memory, batch, 0);
    return true;
}

static bool build_merge(lk_graph *g, const lk_batch *batch, int depth, void *context)
{
    const lk_trainer *t = context;
    lk_shape shape = LK_SHAPE(t->layout.gradients_size);
    lk_value left = part_of_term(g, t, depth, 0, shape);
    (void)batch;
    lk_assign(g, left, lk_add(g, left, part_of_term(g, t, depth + 1, 0, shape)));
    return true;
}

/* The top of the tree, over one bucket. It meets the terms rank by rank, each rank's in order. */
typedef struct crown {
    lk_graph *g;
    const lk_trainer *t;
    int64_t count, offset, slice;
    int rank, depth;
    lk_value received[LK_MAX_TERMS]; /* [ranks, slice]: their terms at one depth */
} crown;

static lk_value next_term(crown *c)
{
    lk_value *received = &c->received[c->depth];
    lk_shape shape = LK_SHAPE(lk_world_size(c->t->world), c->slice);
    if (!*received) /* a rank with fewer terms sends something that nobody reads */
        *received = lk_all_to_all(c->g, part_of_term(c->g, c->t, c->depth, c->offset, shape));
    c->depth++;
    return lk_slice(c->g, *received, 0, c->rank, 1);
}

static lk_value sum_subtree(crown *c, int64_t first, int64_t width)
{
    for (; first >= leaves_of(c->t, c->count, c->rank).end; c->rank++)
        c->depth = 0;
    if (lk_imin(first + width, c->count) <= leaves_of(c->t, c->count, c->rank).end)
        return next_term(c);
    int64_t middle = first + width / 2;
    lk_value left = sum_subtree(c, first, width / 2);
    return middle < c->count ? lk_add(c->g, left, sum_subtree(c, middle, width / 2)) : left;
}

/* After the buckets comes the rest of the sums, which every rank needs whole. */
static bool build_crown(lk_graph *g, const lk_batch *batch, int count, void *context)
{
    const lk_trainer *t = context;
    const lk_buffer_layout *d = &t->layout;
    (void)batch;
    for (int64_t bucket = 0; bucket <= d->buckets; bucket++) {
        int64_t offset = bucket * d->bucket_size;
        int64_t size = bucket < d->buckets ? d->bucket_size : t->layout.gradients_size - offset;
        crown c = {g, t, count, offset, .slice = size / d->ranks};
        lk_value sum = sum_subtree(&c, 0, tree_width(count));
        lk_assign(g, part_of_term(g, t, 0, offset + d->rank * c.slice, sum->shape), sum);
        if (!d->sharded || bucket == d->buckets)
            lk_exchange(g, part_of_term(g, t, 0, offset, LK_SHAPE(size)), LK_ALL_GATHER);
    }
    return true;
}

static lk_status run_without_rows(const lk_step_context *w, lk_graph_builder *build, int variant)
{
    lk_plan *plan = NULL;
    LK_TRY(lk_loader_plan(w->t->train, build, variant, 0, w->t, &plan));
    return plan && !w->is_rehearsal ? lk_plan_run(plan) : LK_OK;
}

typedef struct climber {
    lk_step_context *walk;
    int64_t count;
    leaves own;
    int depth;
} climber;

static lk_status push_leaf(climber *c, int64_t leaf)
{
    lk_trainer *t = c->walk->t;
    const lk_model *model = t->job.model;
    if (c->depth > 0 && !t->terms[c->depth])
        LK_TRY(lk_device_allocate(t->device,
                                  t->layout.gradients_size * lk_dtypes[model->dtype].size,
                                  &t->terms[c->depth]));
    return lk_step_run_micro_batch(c->walk, build_leaf, c->depth++, leaf - c->own.first);
}

/* Pushes the terms that this rank has of a subtree. */
static lk_status climb(climber *c, int64_t first, int64_t width)
{
    int64_t middle = first + width / 2, end = lk_imin(first + width, c->count);
    if (lk_imax(first, c->own.first) >= lk_imin(end, c->own.end))
        return LK_OK;
    if (width == 1)
        return push_leaf(c, first);
    LK_TRY(climb(c, first, width / 2));
    LK_TRY(climb(c, middle, width / 2));
    if (middle >= end || first < c->own.first || end > c->own.end)
        return LK_OK;
    return run_without_rows(c->walk, build_merge, --c->depth - 1);
}

lk_status lk_step_sum_bitwise(lk_step_context *w)
{
    int64_t count = lk_ceil_div(w->examples, w->t->job.settings.micro_batch_size);
    climber c = {w, count, .own = leaves_of(w->t, count, lk_world_rank(w->t->world))};
    LK_TRY(climb(&c, 0, tree_width(count)));
    return lk_world_size(w->t->world) > 1 ? run_without_rows(w, build_crown, (int)count) : LK_OK;
}
