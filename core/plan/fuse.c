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

/* A kernel's result that is assigned to memory which nothing else touches is computed right there,
 * unless it is read later, when an exchange might be changing that memory. */
static bool place_directly(const lk_schedule *s, lk_value assignment)
{
    lk_value x = assignment->inputs[0], destination = assignment->inputs[1];
    lk_node_info *info = lk_node_info_of(s, x->base);
    lk_op op = x->base->op;
    bool written_whole = op == LK_OP_VARIABLE || (lk_op_is(op, LK_COMPUTED) && op != LK_OP_MAP);
    if (!written_whole || x->loop || !lk_is_stored(x) || !lk_is_reshaped_base(x) || s->unfused ||
        info->last_user != assignment->id || destination->base->op != LK_OP_INPUT ||
        !lk_is_contiguous(destination) || lk_node_info_of(s, destination->base)->uses > 1)
        return false;
    info->address =
        (char *)destination->base->address + destination->offset * lk_dtypes[x->dtype].size;
    return true;
}

/* Likewise, what a loop assigns to a variable's entry for the step is computed right there. */
static bool move_to_tape(const lk_schedule *s, lk_value assignment)
{
    lk_value x = assignment->inputs[0], entry = assignment->inputs[1];
    lk_node_info *info = lk_node_info_of(s, x->base);
    if (!s->loop || x->base->loop != s->loop || info->moved_to || s->unfused || !lk_is_stored(x) ||
        !lk_is_reshaped_base(x) || entry->base->loop || !lk_is_contiguous(entry) ||
        entry->advance != x->advance)
        return false;
    info->moved_to = entry;
    return true;
}

/* And so is a kernel's result that is only assigned to a part of a variable, to be exchanged. */
static bool move_to_exchange(const lk_schedule *s, lk_value assignment)
{
    lk_value x = assignment->inputs[0], part = assignment->inputs[1];
    lk_node_info *info = lk_node_info_of(s, x->base);
    if (part->base->op != LK_OP_VARIABLE || !lk_node_info_of(s, part->base)->exchanged ||
        !lk_op_is(x->base->op, LK_COMPUTED) || lk_op_is(x->base->op, LK_FUSIBLE) || x->base->loop ||
        !lk_is_stored(x) || !lk_is_reshaped_base(x) || !lk_is_contiguous(part) || s->unfused ||
        info->last_user != assignment->id)
        return false;
    info->moved_to = part;
    return true;
}

static lk_status add_item(lk_schedule *s, lk_group *group, lk_value node)
{
    return LK_APPEND(&s->scratch, s->items, s->item_count, (lk_item){group, node, s->loop});
}

static lk_group *open_group_of(const fuser *f, lk_value x)
{
    lk_group *group = lk_node_info_of(f->s, x->base)->group;
    return group && group->open ? group : NULL;
}

static lk_status close_group(fuser *f, lk_group *group)
{
    if (!group || !group->count)
        return LK_OK;
    lk_group *closed = lk_region_copy(&f->s->scratch, group, 1, sizeof *group);
    if (!closed)
        return LK_NO_MEMORY;
    closed->open = false;
    for (int i = 0; i < group->count; i++)
        lk_node_info_of(f->s, group->members[i])->group = closed;
    group->count = 0;
    return add_item(f->s, closed, NULL);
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
        if (!lk_node_info_of(f->s, x->base)->assigned_to ||
            (writes && x->base->op == LK_OP_VARIABLE))
            continue;
        const lk_group *own = open_group_of(f, node->inputs[0]);
        for (lk_group *group = f->groups; group < f->groups + OPEN_GROUPS; group++)
            if (touches(group, x, writes, group == own && !group->domain.row_axes))
                LK_TRY(close_group(f, group));
    }
    return LK_OK;
}

/* Emits the groups whose values `node` can only take from memory. */
static lk_status store_inputs(fuser *f, lk_value node)
{
    for (int i = 0; i < lk_read_count(node); i++) {
        lk_value x = node->inputs[i];
        lk_group *group = open_group_of(f, x);
        if (group && !(lk_op_is(node->op, LK_FUSIBLE) && lk_domain_shows(&group->domain, x)))
            LK_TRY(close_group(f, group));
    }
    return LK_OK;
}

static void add_member(fuser *f, lk_group *group, lk_value node)
{
    group->members[group->count++] = node;
    lk_node_info_of(f->s, node)->group = group;
}

static lk_status open_group(fuser *f, lk_group **opened)
{
    lk_group *choice = f->groups; /* a free one, or else the oldest */
    for (lk_group *group = f->groups; choice->count && group < f->groups + OPEN_GROUPS; group++)
        if (!group->count || group->members[0]->id < choice->members[0]->id)
            choice = group;
    *opened = choice;
    choice->open = true;
    return close_group(f, choice);
}

static bool is_awaited(const fuser *f, const lk_group *group)
{
    for (int i = 0; i < group->count; i++)
        if (lk_is_at_hand(&group->domain, group->members[i]) &&
            lk_node_info_of(f->s, group->members[i])->uses > 0)
            return true;
    return false;
}

static bool assigns(const lk_group *group)
{
    for (int i = 0; i < group->count; i++)
        if (group->members[i]->op == LK_OP_ASSIGN)
            return true;
    return false;
}

/* By rows, one thread would assign what the others of its row have yet to read. */
static bool can_merge(const fuser *f, lk_domain *domain, const lk_group *group,
                      const lk_group *other)
{
    lk_domain both = *domain;
    if ((group ? group->count : 0) + other->count >= LK_MAX_FUSED ||
        !lk_domain_join(f->s, &both, &other->domain) ||
        (assigns(other) && !lk_shape_equal(&both.shape, &other->domain.shape)) ||
        (group && assigns(group) && !lk_shape_equal(&both.shape, &domain->shape)))
        return false;
    *domain = both;
    return true;
}

/* A sum of what some group reads anyway needs no pass of its own. */
static lk_group *find_reader(fuser *f, lk_domain *domain, lk_value x)
{
    for (lk_group *group = f->groups; group < f->groups + OPEN_GROUPS; group++)
        if (lk_shape_equal(&group->domain.shape, &x->shape) && touches(group, x, true, false) &&
            can_merge(f, domain, NULL, group))
            return group;
    return NULL;
}

static lk_status join_group(fuser *f, lk_value node)
{
    lk_domain domain = lk_domain_of(f->s, node);
    lk_group *group = NULL;
    for (int i = 0; i < lk_read_count(node); i++) {
        lk_group *other = open_group_of(f, node->inputs[i]);
        if (!other || other == group)
            continue;
        if (!can_merge(f, &domain, group, other)) {
            LK_TRY(close_group(f, other));
        } else if (group) {
            for (int m = 0; m < other->count; m++)
                add_member(f, group, other->members[m]);
            other->count = 0;
        } else {
            group = other;
        }
    }
    if (!group && node->op == LK_OP_REDUCE)
        group = find_reader(f, &domain, node->inputs[0]);
    if (!group)
        LK_TRY(open_group(f, &group));
    group->domain = domain;
    for (int i = 0; i < lk_read_count(node); i++) {
        lk_node_info *input = lk_node_info_of(f->s, node->inputs[i]->base);
        input->uses -= input->group == group;
    }
    add_member(f, group, node);
    return f->s->unfused || !is_awaited(f, group) ? close_group(f, group) : LK_OK;
}

static lk_status close_all_groups(fuser *f)
{
    for (int i = 0; i < OPEN_GROUPS; i++)
        LK_TRY(close_group(f, &f->groups[i]));
    return LK_OK;
}

static lk_status visit(fuser *f, lk_value node)
{
    if (!lk_is_live(f->s, node))
        return LK_OK;
    if (node->op == LK_OP_ASSIGN &&
        (place_directly(f->s, node) || move_to_tape(f->s, node) || move_to_exchange(f->s, node)))
        return LK_OK;
    if (node->op == LK_OP_EXCHANGE && node->inputs[0]->op == LK_OP_INPUT)
        LK_TRY(close_all_groups(f));
    else
        LK_TRY(store_inputs(f, node));
    LK_TRY(keep_memory_order(f, node));
    return lk_op_is(node->op, LK_FUSIBLE) ? join_group(f, node) : add_item(f->s, NULL, node);
}

static lk_status visit_loop(fuser *f, const lk_loop *loop)
{
    const lk_value *nodes = f->s->graph->nodes;
    LK_TRY(close_all_groups(f));
    f->s->loop = loop;
    for (int id = loop->first; id <= loop->last; id++)
        if (nodes[id]->loop)
            LK_TRY(visit(f, nodes[id]));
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
    return close_all_groups(&f);
}
