/* The micro-batches' gradients are added along one binary tree over their indices.
 *
 *             +            Of five micro-batches, rank 0 has 0 to 2 and rank 1 has 3 and 4. Each
 *          +     \         adds up the largest subtrees that it has whole, and is left with two
 *        +   +    \        partial sums: 0+1 and 2, and 3 and 4. The ranks then send each other a
 *       0 1 2 3    4       slice of every partial sum, and each finishes the tree for its slice.
 *
 * Every micro-batch goes through the same kernels, and MPI and NCCL only move bytes. The hosts
 * finish the tree in a few rounds, by lk_tree_sum_run. A few GPUs under NCCL do it in a graph
 * instead, after an all-to-all, whose messages grow with the square of the ranks. */
#include "dist/train/bitwise.h"

#include "core/cpu/open.h"

#include <fenv.h>

enum { MOST_RANKS_OF_ALL_TO_ALL = 64 };

static lk_leaves leaves_of_rank(int64_t count, int rank, int ranks)
{
    lk_local_batch own = lk_local_batch_of(count, 1, rank, ranks);
    return (lk_leaves){own.first, own.first + own.count};
}

static lk_leaves leaves_of(const lk_stepper *s, int64_t count, int rank)
{
    return leaves_of_rank(count, rank, s->state->layout.ranks);
}

/* The rank's partial sums form a stack, with the ordinary gradient buffer at its bottom. */
static char *partial_sum_at(const lk_stepper *s, int depth)
{
    return s->partial_sums[depth] ? s->partial_sums[depth] : s->state->buffers.gradients;
}

static lk_value slice_at(lk_graph *g, const lk_stepper *s, int depth, int64_t offset,
                         lk_shape shape)
{
    return lk_span(g, &s->state->layout, partial_sum_at(s, depth), offset, shape);
}

static bool build_leaf(lk_graph *g, const lk_batch *batch, int depth, void *stepper)
{
    const lk_stepper *s = stepper;
    lk_train_buffers buffers = s->state->buffers;
    buffers.gradients = partial_sum_at(s, depth);
    lk_build_gradients(g, &s->state->layout, &buffers, batch, 0);
    return true;
}

static bool build_merge(lk_graph *g, const lk_batch *batch, int depth, void *stepper)
{
    const lk_stepper *s = stepper;
    lk_shape shape = LK_SHAPE(s->state->layout.gradients_size);
    lk_value left = slice_at(g, s, depth, 0, shape);
    (void)batch;
    lk_assign(g, left, lk_add(g, left, slice_at(g, s, depth + 1, 0, shape)));
    return true;
}

/* The top of the tree, over one bucket. It visits the partial sums rank by rank, in order. */
typedef struct cross_rank_tree {
    lk_graph *g;
    const lk_stepper *stepper;
    int64_t count, offset, slice;
    int rank, depth;
    lk_value received[LK_MAX_PARTIAL_SUMS]; /* [ranks, slice]: their partial sums at one depth */
} cross_rank_tree;

static lk_value next_partial_sum(cross_rank_tree *t)
{
    lk_value *received = &t->received[t->depth];
    lk_shape shape = LK_SHAPE(t->stepper->state->layout.ranks, t->slice);
    if (!*received) /* a rank with fewer partial sums sends something that nobody reads */
        *received = lk_all_to_all(t->g, slice_at(t->g, t->stepper, t->depth, t->offset, shape));
    t->depth++;
    return lk_slice(t->g, *received, 0, t->rank, 1);
}

static lk_value sum_subtree(cross_rank_tree *t, int64_t first, int64_t width)
{
    for (; first >= leaves_of(t->stepper, t->count, t->rank).end; t->rank++)
        t->depth = 0;
    if (lk_imin(first + width, t->count) <= leaves_of(t->stepper, t->count, t->rank).end)
        return next_partial_sum(t);
    int64_t middle = first + width / 2;
    lk_value left = sum_subtree(t, first, width / 2);
    return middle < t->count ? lk_add(t->g, left, sum_subtree(t, middle, width / 2)) : left;
}

/* After the buckets comes the rest of the gradient buffer, which every rank needs whole. */
static int64_t size_of_bucket(const lk_buffer_layout *l, int64_t bucket)
{
    return bucket < l->buckets ? l->bucket_size : l->gradients_size - lk_layout_bucketed_size(l);
}

static void all_gather_bucket(lk_graph *g, const lk_stepper *s, int64_t bucket)
{
    const lk_buffer_layout *l = &s->state->layout;
    lk_shape shape = LK_SHAPE(size_of_bucket(l, bucket));
    if (!l->sharded || bucket == l->buckets)
        lk_exchange(g, slice_at(g, s, 0, bucket * l->bucket_size, shape), LK_ALL_GATHER);
}

static bool build_cross_rank_tree(lk_graph *g, const lk_batch *batch, int count, void *stepper)
{
    const lk_stepper *s = stepper;
    const lk_buffer_layout *l = &s->state->layout;
    (void)batch;
    for (int64_t bucket = 0; bucket <= l->buckets; bucket++) {
        int64_t offset = bucket * l->bucket_size;
        cross_rank_tree t = {g, s, count, offset, .slice = size_of_bucket(l, bucket) / l->ranks};
        lk_value sum = sum_subtree(&t, 0, lk_tree_width(count));
        lk_assign(g, slice_at(g, s, 0, offset + l->rank * t.slice, sum->shape), sum);
        all_gather_bucket(g, s, bucket);
    }
    return true;
}

static bool build_all_gather(lk_graph *g, const lk_batch *batch, int variant, void *stepper)
{
    const lk_stepper *s = stepper;
    (void)batch;
    (void)variant;
    for (int64_t bucket = 0; bucket <= s->state->layout.buckets; bucket++)
        all_gather_bucket(g, s, bucket);
    return true;
}

static lk_status run_without_rows(const lk_step_context *step, lk_graph_builder *build, int variant)
{
    lk_stepper *s = step->stepper;
    lk_plan *plan = NULL;
    LK_TRY(lk_plan_cache_get(&s->plans, (lk_plan_kind){build, variant, s}, (lk_batch){0}, &plan));
    return step->plan_only ? LK_OK : lk_plan_run(plan);
}

typedef struct local_tree {
    lk_step_context *step;
    int64_t count;
    lk_leaves own;
    int depth;
} local_tree;

static lk_status push_leaf(local_tree *t, int64_t leaf)
{
    lk_stepper *s = t->step->stepper;
    const lk_buffer_layout *l = &s->state->layout;
    if (t->depth > 0 && !s->partial_sums[t->depth])
        LK_TRY(lk_device_allocate(s->state->runtime->device, lk_layout_bytes(l, l->gradients_size),
                                  &s->partial_sums[t->depth]));
    return lk_step_run_micro_batch(t->step, build_leaf, t->depth++, leaf - t->own.first);
}

/* Pushes the partial sums that this rank has of a subtree. */
static lk_status push_subtree(local_tree *t, int64_t first, int64_t width)
{
    int64_t middle = first + width / 2, end = lk_imin(first + width, t->count);
    if (lk_imax(first, t->own.first) >= lk_imin(end, t->own.end))
        return LK_OK;
    if (width == 1)
        return push_leaf(t, first);
    LK_TRY(push_subtree(t, first, width / 2));
    LK_TRY(push_subtree(t, middle, width / 2));
    if (middle >= end || first < t->own.first || end > t->own.end)
        return LK_OK;
    return run_without_rows(t->step, build_merge, --t->depth - 1);
}

/* `sum` has a GPU's addresses, and the scratch has room for copies of its `depth` arrays. */
static lk_status sum_copies(const lk_stepper *s, lk_tree_sum sum, int depth)
{
    const lk_runtime *rt = s->state->runtime;
    const lk_buffer_layout *l = &s->state->layout;
    int64_t bytes = lk_layout_bytes(l, sum.count), slice = bytes / l->ranks;
    char *result = sum.partial_sums[0], *copies = s->tree_scratch.bytes;
    char *scratch = copies + lk_round_up(depth * bytes, sizeof(double));
    for (int i = 0; i < depth; i++) {
        LK_TRY(lk_device_download(rt->device, copies + i * bytes, sum.partial_sums[i], bytes));
        sum.partial_sums[i] = copies + i * bytes;
    }
    LK_TRY(lk_tree_sum_run(rt->world, &sum, scratch));
    return lk_device_upload(rt->device, result + l->rank * slice, copies + l->rank * slice, slice);
}

static lk_status reduce_scatter_on_host(void *tree)
{
    const local_tree *t = tree;
    lk_stepper *s = t->step->stepper;
    const lk_runtime *rt = s->state->runtime;
    const lk_buffer_layout *l = &s->state->layout;
    int depth = (int)lk_imax(t->depth, 1);
    for (int64_t bucket = 0; bucket <= l->buckets; bucket++) {
        lk_tree_sum sum = {t->count, leaves_of_rank, .dtype = s->state->model->dtype,
                           .count = size_of_bucket(l, bucket)};
        for (int i = 0; i < depth; i++)
            sum.partial_sums[i] =
                partial_sum_at(s, i) + lk_layout_bytes(l, bucket * l->bucket_size);
        int64_t copies = rt->is_on_gpu ? depth * lk_layout_bytes(l, sum.count) : 0;
        LK_TRY(lk_buffer_reserve(&s->tree_scratch, lk_round_up(copies, sizeof(double)) +
                                                       lk_tree_sum_scratch_bytes(rt->world, &sum)));
        if (!t->step->plan_only)
            LK_TRY(copies ? sum_copies(s, sum, depth)
                          : lk_tree_sum_run(rt->world, &sum, s->tree_scratch.bytes));
    }
    return LK_OK;
}

/* A GPU keeps denormal numbers, whatever mode the program has set. */
static lk_status reduce_scatter_as_gpu(local_tree *t)
{
    fenv_t programs;
    fegetenv(&programs);
    fesetenv(FE_DFL_ENV);
    lk_status status = reduce_scatter_on_host(t);
    fesetenv(&programs);
    return status;
}

lk_status lk_step_sum_bitwise(lk_step_context *step)
{
    const lk_stepper *s = step->stepper;
    const lk_runtime *rt = s->state->runtime;
    const lk_buffer_layout *l = &s->state->layout;
    int64_t count = lk_ceil_div(step->examples, s->settings->micro_batch_size);
    local_tree t = {step, count, .own = leaves_of(s, count, l->rank)};
    LK_TRY(push_subtree(&t, 0, lk_tree_width(count)));
    if (l->ranks == 1)
        return LK_OK;
    LK_TRY(lk_step_run_idle_rounds(step));
    if (rt->nccl && l->ranks <= MOST_RANKS_OF_ALL_TO_ALL)
        return run_without_rows(step, build_cross_rank_tree, (int)count);
    lk_stopwatch *watch = rt->device->stopwatch;
    LK_TRY(lk_stopwatch_enter(watch, LK_PHASE_COMMUNICATION));
    LK_TRY(rt->is_on_gpu ? reduce_scatter_as_gpu(&t)
                         : lk_cpu_call_as_kernel(reduce_scatter_on_host, &t));
    LK_TRY(lk_stopwatch_resume(watch));
    return run_without_rows(step, build_all_gather, 0);
}
