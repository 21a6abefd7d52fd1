/* Activation checkpointing: where the gradient reaches a segment of the graph, the kernels that
 * gave its inner values run again, into clones of those values, so that the originals die early.
 *
 * It repeats kernels and not nodes, because the order of a sum may depend on all that is fused with
 * it. Every kernel is then one that the plan has without segments too, or a part of one over the
 * same operands, and no bit can change.
 *
 * A unit is a kernel, or all those of a loop. */
#include "core/plan/schedule.h"

typedef struct segment_info {
    int first, end; /* its units lie within these */
    int position;   /* the kernel before which it runs again; 0 if it never does */
} segment_info;

typedef struct value_info {
    segment_info *home;  /* that its node lies in; may be NULL */
    segment_info *owner; /* of every kernel that writes it, or else NULL */
    bool escapes;        /* a kernel from outside needs it before its owner runs again */
    bool wanted;         /* it is computed again */
    lk_value clone;
} value_info;

typedef struct unit {
    int first, end;
    segment_info *segment; /* NULL if it must not run again */
    bool repeats;
} unit;

typedef struct rewriter {
    lk_schedule *s;
    lk_graph *graph;                      /* with the clones */
    const lk_scheduled_kernel *originals; /* as they run first */
    lk_scheduled_kernel *kernels;         /* as they would run again */
    segment_info *segments;
    value_info *values;
    unit *units;
    int unit_count;
} rewriter;

/* An operand of a unit that has storage. */
typedef struct operand_use {
    int kernel, operand;
    lk_value storage;
    value_info *value;
} operand_use;

static bool next_use(const rewriter *r, const unit *u, operand_use *a)
{
    for (a->operand++; a->kernel < u->end; a->kernel++, a->operand = 0)
        for (; a->operand < r->kernels[a->kernel].kernel.operand_count; a->operand++)
            if ((a->storage = r->kernels[a->kernel].refs[a->operand].storage)) {
                a->value = &r->values[a->storage->id];
                return true;
            }
    return false;
}

#define EACH_USE(a, r, u) \
    for (operand_use a = {.kernel = (u)->first, .operand = -1}; next_use(r, u, &(a));)

static bool writes(const rewriter *r, const operand_use *a)
{
    const lk_kernel *kernel = &r->kernels[a->kernel].kernel;
    if (!lk_in_arena(r->s, a->storage))
        return false;
    LK_EACH (in, kernel->program.code, kernel->program.length)
        if (lk_writes_operand(in) && in->operand == a->operand)
            return true;
    return lk_is_result(kernel, a->operand);
}

/* Not a collective, since which values are wanted may differ between ranks, nor what touches memory
 * of the caller's that the plan changes. */
static bool is_repeatable(const rewriter *r, const operand_use *a)
{
    const lk_node_info *info = lk_node_info_of(r->s, a->storage);
    return !lk_op_is(r->kernels[a->kernel].kernel.op, LK_COLLECTIVE) &&
           (lk_in_arena(r->s, a->storage) || !(info->assigned_to || info->address));
}

/* A program may be fused from several segments. It goes with most of what it writes. */
static segment_info *choose_segment(const rewriter *r, const unit *u)
{
    segment_info *choice = NULL;
    int64_t lead = 0;
    EACH_USE (a, r, u) {
        if (!is_repeatable(r, &a))
            return NULL;
        int64_t size = writes(r, &a) ? lk_size(a.storage) : 0;
        lead += a.value->home == choice ? size : -size;
        if (lead < 0)
            choice = a.value->home, lead = -lead;
    }
    return choice && u->first < choice->position ? choice : NULL;
}

/* A program may also compute an input of its segment, such as the sum that ends a residual block.
 * Run again, it loads that, or else the terms would have to be kept as well. */
static lk_status load_inputs(rewriter *r, const unit *u)
{
    lk_scheduled_kernel *again = &r->kernels[u->first];
    bool is_input[LK_MAX_OPERANDS] = {0}, has_inputs = false;
    EACH_USE (a, r, u)
        if (!again->loop && a.storage->op == LK_OP_MAP && a.value->home != u->segment)
            has_inputs |= is_input[a.operand] = writes(r, &a);
    return has_inputs ? lk_schedule_reload(r->s, again, is_input) : LK_OK;
}

/* The gradient reaches the segments from the last to the first. */
static lk_status find_units(rewriter *r)
{
    const lk_schedule *s = r->s;
    int next = s->graph->segment_count - 1;
    for (int first = 0; first < s->kernel_count; first = lk_repeated_until(s, first)) {
        unit *u = &r->units[r->unit_count++];
        *u = (unit){.first = first, .end = lk_repeated_until(s, first)};
        EACH_USE (a, r, u)
            while (next >= 0 && s->graph->segments[next].backward &&
                   a.storage->id >= s->graph->segments[next].backward)
                r->segments[next--].position = first;
    }
    LK_EACH (u, r->units, r->unit_count) {
        if ((u->segment = choose_segment(r, u)))
            LK_TRY(load_inputs(r, u));
        EACH_USE (a, r, u)
            if (writes(r, &a))
                a.value->owner = u->segment;
    }
    return LK_OK;
}

/* A clone needs all its writers, so those of a value that has no one owner cannot run again.
 * Returns whether it found any. */
static bool disown_shared_values(rewriter *r)
{
    bool found = false;
    LK_EACH (u, r->units, r->unit_count)
        EACH_USE (a, r, u)
            if (a.value->owner != u->segment && writes(r, &a)) {
                a.value->owner = u->segment = NULL;
                found = true;
            }
    return found;
}

/* Wants the inner values that the gradient reads. */
static void find_wanted(rewriter *r)
{
    LK_EACH (u, r->units, r->unit_count) {
        int index = (int)(u - r->units);
        if (u->segment) {
            u->segment->first = u->segment->end ? u->segment->first : index;
            u->segment->end = index + 1;
        }
        EACH_USE (a, r, u) {
            value_info *value = a.value;
            if (value->owner && u->first < value->owner->position)
                value->escapes |= u->segment != value->owner;
            else if (value->owner)
                value->wanted = !value->escapes;
        }
    }
}

/* Repeats the writers of what is wanted, and wants all that they write and the inner values that
 * they read. Returns whether it found any. */
static bool repeat_writers(rewriter *r)
{
    bool found = false;
    for (int index = r->unit_count - 1; index >= 0; index--) {
        unit *u = &r->units[index];
        if (!u->segment || u->repeats)
            continue;
        EACH_USE (a, r, u)
            u->repeats |= a.value->wanted && writes(r, &a);
        if (!u->repeats)
            continue;
        found = true;
        EACH_USE (a, r, u)
            a.value->wanted |= a.value->owner == u->segment && (!a.value->escapes || writes(r, &a));
    }
    return found;
}

static lk_status clone_results(rewriter *r, const unit *u)
{
    EACH_USE (a, r, u) {
        if (a.value->clone || !writes(r, &a))
            continue;
        lk_node *clone = lk_region_copy(&r->s->scratch, a.storage, 1, sizeof *clone);
        if (!clone)
            return LK_NO_MEMORY;
        clone->id = r->graph->count++;
        clone->base = a.value->clone = r->graph->nodes[clone->id] = clone;
        *lk_node_info_of(r->s, clone) = *lk_node_info_of(r->s, a.storage);
    }
    return LK_OK;
}

/* Appends a unit, with the clones that exist so far in place of their originals. */
static lk_status append(rewriter *r, const unit *u, const lk_scheduled_kernel *kernels)
{
    lk_schedule *s = r->s;
    /* Each run of a loop is a loop of its own, and the arena marks each program's code. */
    const lk_loop *loop = kernels[u->first].loop;
    s->loop = loop ? lk_region_copy(&s->scratch, loop, 1, sizeof *loop) : NULL;
    if (loop && !s->loop)
        return LK_NO_MEMORY;
    LK_EACH (original, kernels + u->first, u->end - u->first) {
        lk_kernel kernel = original->kernel;
        lk_program *program = &kernel.program;
        if (u->repeats && program->length &&
            !(program->code =
                  lk_region_copy(s->region, program->code, program->length, sizeof *program->code)))
            return LK_NO_MEMORY;
        LK_TRY(lk_schedule_add(s, kernel, original->refs));
        LK_EACH (ref, s->kernels[s->kernel_count - 1].refs, kernel.operand_count)
            if (ref->storage && r->values[ref->storage->id].clone)
                ref->storage = r->values[ref->storage->id].clone;
    }
    return LK_OK;
}

static lk_status append_segment(rewriter *r, const segment_info *segment)
{
    LK_EACH (u, r->units + segment->first, segment->end - segment->first)
        if (u->segment == segment && u->repeats) {
            LK_TRY(clone_results(r, u));
            LK_TRY(append(r, u, r->kernels));
        }
    return LK_OK;
}

static lk_status rewrite(rewriter *r)
{
    int next = r->graph->segment_count - 1;
    r->s->kernels = NULL;
    r->s->kernel_count = 0;
    LK_EACH (u, r->units, r->unit_count) {
        while (next >= 0 && r->segments[next].position == u->first)
            LK_TRY(append_segment(r, &r->segments[next--]));
        LK_TRY(append(r, u, r->originals));
    }
    return LK_OK;
}

/* Gives the schedule a graph of its own, with room for a clone of each node. */
static lk_status start(rewriter *r, lk_schedule *s)
{
    const lk_graph *g = s->graph;
    lk_region *scratch = &s->scratch;
    *r = (rewriter){.s = s,
                    .graph = lk_region_copy(scratch, g, 1, sizeof *g),
                    .originals = s->kernels,
                    .kernels =
                        lk_region_copy(scratch, s->kernels, s->kernel_count, sizeof *s->kernels),
                    .segments = lk_region_alloc(scratch, g->segment_count, sizeof *r->segments),
                    .values = lk_region_alloc(scratch, g->count, sizeof *r->values),
                    .units = lk_region_alloc(scratch, s->kernel_count, sizeof *r->units)};
    lk_value *nodes = lk_region_alloc(scratch, g->count, 2 * sizeof(lk_value));
    lk_node_info *infos = lk_region_alloc(scratch, g->count, 2 * sizeof *infos);
    if (!r->graph || !r->kernels || !r->segments || !r->values || !r->units || !nodes || !infos)
        return LK_NO_MEMORY;
    for (int id = 0; id < g->count; id++) {
        nodes[id] = g->nodes[id];
        infos[id] = s->node_infos[id];
    }
    for (int i = 0; i < g->segment_count; i++)
        for (int id = g->segments[i].first; id < g->segments[i].end; id++)
            r->values[id].home = &r->segments[i];
    r->graph->nodes = nodes;
    s->graph = r->graph;
    s->node_infos = infos;
    return LK_OK;
}

lk_status lk_schedule_rematerialize(lk_schedule *s)
{
    const lk_graph *g = s->graph;
    if (g->segment_count == 0 || !g->segments[g->segment_count - 1].backward)
        return LK_OK;
    rewriter r;
    LK_TRY(start(&r, s));
    LK_TRY(find_units(&r));
    while (disown_shared_values(&r))
        continue;
    find_wanted(&r);
    while (repeat_writers(&r))
        continue;
    return rewrite(&r);
}
