/* Orders a graph's work and fuses its element-wise part.
 *
 * An element-wise node is not emitted when it is met, but joins the open groups of its inputs. A
 * group is emitted when something outside it needs one of its values, or nothing needs any. An open
 * group thus depends on emitted kernels alone, and any two of one shape can merge without a cycle.
 */
#include "core/plan/schedule.h"

#include <string.h>

enum { OPEN_GROUPS = 16 };

typedef struct fuser {
    lk_schedule *s;
    lk_group groups[OPEN_GROUPS]; /* open while they have members */
} fuser;

lk_tensor lk_tensor_of(lk_value x)
{
    lk_tensor tensor = {.dtype = x->base->dtype, .shape = x->shape};
    memcpy(tensor.strides, x->strides, sizeof tensor.strides);
    return tensor;
}

lk_status lk_schedule_add(lk_schedule *s, lk_kernel kernel, const lk_place *places)
{
    lk_step step = {.kernel = kernel, .loop = s->loop};
    int count = kernel.operand_count;
    step.kernel.operands = lk_region_copy(s->region, kernel.operands, count, sizeof(lk_tensor));
    step.places = lk_region_copy(&s->scratch, places, count, sizeof *places);
    s->steps = lk_region_grow(&s->scratch, s->steps, s->step_count, sizeof step);
    if (!step.kernel.operands || !step.places || !s->steps)
        return LK_NO_MEMORY;
    s->steps[s->step_count++] = step;
    return LK_OK;
}

/* A kernel's result that is assigned to memory which nothing else touches is computed right there,
 * unless it is read later, when an exchange might be changing that memory. */
static bool place_directly(const lk_schedule *s, lk_value assignment)
{
    lk_value x = assignment->inputs[0], destination = assignment->inputs[1];
    lk_fact *fact = lk_fact_of(s, x->base);
    bool written_whole = !x->loop && (x->base->op >= LK_OP_REDUCE || x->base->op == LK_OP_VARIABLE);
    if (!written_whole || !lk_is_stored(x) || !lk_is_reshaped_base(x) || s->unfused ||
        fact->last_user != assignment->id || destination->base->op != LK_OP_INPUT ||
        !lk_is_dense(destination) || lk_fact_of(s, destination->base)->uses > 1)
        return false;
    fact->address =
        (char *)destination->base->address + destination->offset * lk_dtypes[x->dtype].size;
    return true;
}

/* Likewise, what a loop assigns to a variable's entry for the step is computed right there. */
static bool move_to_tape(const lk_schedule *s, lk_value assignment)
{
    lk_value x = assignment->inputs[0], entry = assignment->inputs[1];
    lk_fact *fact = lk_fact_of(s, x->base);
    if (!s->loop || x->base->loop != s->loop || fact->moved_to || s->unfused || !lk_is_stored(x) ||
        !lk_is_reshaped_base(x) || entry->base->loop || !lk_is_dense(entry) ||
        entry->advance != x->advance)
        return false;
    fact->moved_to = entry;
    return true;
}

static void follow_moves(const lk_schedule *s, lk_place *places, int count)
{
    for (lk_place *place = places; place < places + count; place++) {
        lk_value entry = place->home ? lk_fact_of(s, place->home)->moved_to : NULL;
        if (entry)
            *place = (lk_place){entry->base, entry->offset + place->offset, place->advance};
    }
}

static lk_status close_group(fuser *f, lk_group *group)
{
    if (!group || !group->count)
        return LK_OK;
    lk_status status = lk_schedule_group(f->s, group);
    for (int i = 0; i < group->count; i++)
        lk_fact_of(f->s, group->members[i])->group = NULL;
    group->count = 0;
    return status;
}

static bool same_elements(lk_value a, lk_value b)
{
    return a->offset == b->offset && lk_shape_equal(&a->shape, &b->shape) &&
           memcmp(a->strides, b->strides, a->shape.rank * sizeof *a->strides) == 0;
}

/* Whether the group writes the memory under `x` or, if `reads` is set, reads it. A read of exactly
 * the elements of `x` does not count if `x` is about to be assigned by this very group. */
static bool touches(const lk_group *group, lk_value x, bool reads, bool own)
{
    for (int m = 0; m < group->count; m++) {
        lk_value member = group->members[m];
        for (int i = 0; i < member->input_count; i++) {
            lk_value input = member->inputs[i];
            bool written = i >= lk_read_count(member);
            if (input->base == x->base && (written || (reads && !(own && same_elements(input, x)))))
                return true;
        }
    }
    return false;
}

/* Emits the groups that must run before `node` reads or writes memory that is assigned to. */
static lk_status keep_memory_order(fuser *f, lk_value node)
{
    for (int i = 0; i < node->input_count; i++) {
        lk_value x = node->inputs[i];
        bool writes = i >= lk_read_count(node);
        if (!lk_fact_of(f->s, x->base)->assigned_to || (writes && x->base->op == LK_OP_VARIABLE))
            continue;
        const lk_group *own = lk_fact_of(f->s, node->inputs[0]->base)->group;
        for (lk_group *group = f->groups; group < f->groups + OPEN_GROUPS; group++)
            if (touches(group, x, writes, group == own))
                LK_TRY(close_group(f, group));
    }
    return LK_OK;
}

static bool is_elementwise(lk_value node)
{
    return node->op == LK_OP_MAP || node->op == LK_OP_REDUCE || node->op == LK_OP_ASSIGN;
}

/* Emits the groups whose values `node` can only take from memory. */
static lk_status store_inputs(fuser *f, lk_value node)
{
    for (int i = 0; i < lk_read_count(node); i++) {
        lk_value x = node->inputs[i];
        if (!is_elementwise(node) || !lk_is_whole(x) || x->base->op == LK_OP_REDUCE)
            LK_TRY(close_group(f, lk_fact_of(f->s, x->base)->group));
    }
    return LK_OK;
}

static void add_member(fuser *f, lk_group *group, lk_value node)
{
    group->members[group->count++] = node;
    lk_fact_of(f->s, node)->group = group;
}

static lk_status open_group(fuser *f, lk_group **opened)
{
    lk_group *choice = f->groups; /* a free one, or else the oldest */
    for (lk_group *group = f->groups; choice->count && group < f->groups + OPEN_GROUPS; group++)
        if (!group->count || group->members[0]->id < choice->members[0]->id)
            choice = group;
    *opened = choice;
    return close_group(f, choice);
}

static bool is_awaited(const fuser *f, const lk_group *group)
{
    for (int i = 0; i < group->count; i++)
        if (group->members[i]->op == LK_OP_MAP && lk_fact_of(f->s, group->members[i])->uses > 0)
            return true;
    return false;
}

static lk_status join_group(fuser *f, lk_value node)
{
    lk_axes axes = node->op == LK_OP_REDUCE ? node->axes : 0;
    lk_group *group = NULL;
    for (int i = 0; i < lk_read_count(node); i++) {
        lk_group *other = lk_fact_of(f->s, node->inputs[i]->base)->group;
        if (!other || other == group)
            continue;
        if ((group ? group->count : 0) + other->count >= LK_MAX_FUSED ||
            (axes && other->axes && axes != other->axes)) {
            LK_TRY(close_group(f, other));
            continue;
        }
        axes |= other->axes;
        if (group) {
            for (int m = 0; m < other->count; m++)
                add_member(f, group, other->members[m]);
            other->count = 0;
        } else {
            group = other;
        }
    }
    if (!group)
        LK_TRY(open_group(f, &group));
    group->shape = node->inputs[0]->shape;
    group->axes = axes;
    for (int i = 0; i < lk_read_count(node); i++) {
        lk_fact *input = lk_fact_of(f->s, node->inputs[i]->base);
        input->uses -= input->group == group;
    }
    add_member(f, group, node);
    return f->s->unfused || !is_awaited(f, group) ? close_group(f, group) : LK_OK;
}

static lk_status emit_kernel(lk_schedule *s, lk_value node)
{
    lk_tensor operands[LK_MAX_OPERANDS] = {lk_tensor_of(node)};
    lk_place places[LK_MAX_OPERANDS] = {lk_place_of(node)};
    lk_kernel kernel = {.op = node->op, .operands = operands, .operand_count = 1};
    if (lk_size(node) == 0)
        return LK_OK;
    if (node->op == LK_OP_ALL_SUM) {
        LK_TRY(lk_schedule_copy(s, node->inputs[0], node));
        return lk_schedule_add(s, kernel, places);
    }
    for (int i = 0; i < node->input_count; i++) {
        lk_value x = node->inputs[i];
        if (lk_size(x) == 0) { /* a sum of no terms, as on a rank without examples */
            bool biased = node->op == LK_OP_MATMUL && node->input_count > 2;
            return biased ? lk_fail(LK_INVALID, "a product with a bias needs a depth above 0")
                          : lk_schedule_fill(s, node, 0);
        }
        operands[kernel.operand_count] = lk_tensor_of(x);
        places[kernel.operand_count++] = lk_place_of(x);
    }
    if (node->op >= LK_OP_CONV && node->op <= LK_OP_POOL_GRADIENT)
        kernel.window = *node->window;
    kernel.causal = node->op >= LK_OP_ATTENTION && node->causal;
    return lk_schedule_add(s, kernel, places);
}

static lk_status close_all_groups(fuser *f)
{
    for (int i = 0; i < OPEN_GROUPS; i++)
        LK_TRY(close_group(f, &f->groups[i]));
    return LK_OK;
}

static lk_status emit_exchange(fuser *f, lk_value input)
{
    lk_tensor operand = lk_tensor_of(input);
    lk_kernel kernel = {.op = LK_OP_EXCHANGE, .operands = &operand, .operand_count = 1};
    LK_TRY(close_all_groups(f));
    return lk_size(input) ? lk_schedule_add(f->s, kernel, &(lk_place){.home = input}) : LK_OK;
}

static lk_status visit(fuser *f, lk_value node)
{
    if (!lk_is_live(f->s, node))
        return LK_OK;
    if (node->op == LK_OP_ASSIGN && (place_directly(f->s, node) || move_to_tape(f->s, node)))
        return LK_OK;
    if (node->op == LK_OP_EXCHANGE)
        return emit_exchange(f, node->inputs[0]);
    LK_TRY(store_inputs(f, node));
    LK_TRY(keep_memory_order(f, node));
    return is_elementwise(node) ? join_group(f, node) : emit_kernel(f->s, node);
}

static lk_status visit_loop(fuser *f, const lk_loop *loop)
{
    const lk_value *nodes = f->s->graph->nodes;
    LK_TRY(close_all_groups(f));
    f->s->loop = loop;
    for (int id = loop->first; id <= loop->last; id++)
        LK_TRY(nodes[id]->loop ? visit(f, nodes[id]) : LK_OK);
    LK_TRY(close_all_groups(f));
    f->s->loop = NULL;
    return LK_OK;
}

lk_status lk_schedule_fuse(lk_schedule *s)
{
    fuser f = {.s = s};
    for (int id = 0; id < s->graph->count; id++) {
        lk_value node = s->graph->nodes[id];
        if (!node->loop)
            LK_TRY(visit(&f, node));
        else if (id == node->loop->last)
            LK_TRY(visit_loop(&f, node->loop));
    }
    LK_TRY(close_all_groups(&f));
    for (int index = 0; index < s->step_count; index++)
        follow_moves(s, s->steps[index].places, s->steps[index].kernel.operand_count);
    return LK_OK;
}
