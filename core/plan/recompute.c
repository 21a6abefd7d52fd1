/* Lets a group compute a value again where loading it, and perhaps storing it first, would take
 * longer. Only cheap ops that round alike everywhere are repeated, so no result changes. */
#include "core/plan/schedule.h"

#include <math.h>
#include <stdlib.h>

/* A group as it would be with more members, and all that it would then load. */
typedef struct trial {
    const lk_schedule *s;
    lk_group group;
    lk_value loaded[3 * LK_MAX_FUSED];
    int loaded_count;
    int budget; /* values that the search may still look at */
} trial;

/* Whether its memory might hold something else by the time that a later group looks. */
static bool is_unsteady(const lk_schedule *s, lk_value x)
{
    const lk_node_info *info = lk_node_info_of(s, x->base);
    return info->assigned_to || info->address || x->loop;
}

static bool is_repeatable(const trial *t, lk_value x)
{
    lk_value node = x->base;
    if (node->op != LK_OP_MAP || !(lk_scalar_ops[node->scalar].flags & LK_CHEAP) ||
        !lk_is_whole(x) || !lk_shape_equal(&x->shape, &t->group.domain.shape))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (is_unsteady(t->s, node->inputs[i]))
            return false;
    return true;
}

/* For each element of the group. */
static double cost_of_loading(const trial *t, lk_value x)
{
    if (x->base->op == LK_OP_CONSTANT)
        return 0;
    double bytes = (double)lk_dtypes[x->base->dtype].size;
    for (int axis = 0; axis < x->shape.rank; axis++)
        bytes /= x->strides[axis] ? 1 : (double)x->shape.dims[axis];
    bool must_be_stored = lk_node_info_of(t->s, x->base)->uses == 0;
    return bytes * (1 + must_be_stored) + t->s->backend->instruction_bytes;
}

static double obtain(trial *t, lk_value x, double limit);

/* Adds x's base to the trial and gives the cost, unless that would be `limit` or more. */
static double repeat(trial *t, lk_value x, double limit)
{
    int members = t->group.count, loaded = t->loaded_count;
    double cost =
        t->budget-- > 0 && is_repeatable(t, x) ? t->s->backend->instruction_bytes : INFINITY;
    for (int i = 0; cost < limit && i < x->base->input_count; i++)
        cost += obtain(t, x->base->inputs[i], limit - cost);
    if (cost < limit && t->group.count < LK_MAX_FUSED) {
        t->group.members[t->group.count++] = x->base;
        return cost;
    }
    t->group.count = members;
    t->loaded_count = loaded;
    return INFINITY;
}

static double obtain(trial *t, lk_value x, double limit)
{
    if (lk_member_index(&t->group, x->base) >= 0)
        return lk_domain_shows(&t->group.domain, x) ? 0 : INFINITY;
    for (int i = 0; i < t->loaded_count; i++)
        if (t->loaded[i]->base == x->base)
            return 0;
    double loading = cost_of_loading(t, x), repeating = repeat(t, x, fmin(loading, limit));
    if (repeating < loading || t->loaded_count == LK_COUNT(t->loaded))
        return repeating;
    t->loaded[t->loaded_count++] = x;
    return loading;
}

/* Adds `change` to the uses of all that the group loads. */
static void count_loads(const lk_schedule *s, const lk_group *group, int change)
{
    for (int m = 0; m < group->count; m++)
        for (int i = 0; i < lk_read_count(group->members[m]); i++) {
            lk_value base = group->members[m]->inputs[i]->base;
            lk_node_info_of(s, base)->uses += lk_member_index(group, base) < 0 ? change : 0;
        }
}

/* A member must be used through views that its program has at hand. */
static bool is_valid(const lk_group *group)
{
    for (int m = 0; m < group->count; m++)
        for (int i = 0; i < lk_read_count(group->members[m]); i++) {
            lk_value x = group->members[m]->inputs[i];
            if (lk_member_index(group, x->base) >= 0 && !lk_domain_shows(&group->domain, x))
                return false;
        }
    return true;
}

static void try_without_load(const lk_schedule *s, lk_group *group, lk_value x)
{
    trial t = {s, *group, .budget = 4 * LK_MAX_FUSED};
    int own_uses = 0;
    for (int m = 0; m < group->count; m++)
        for (int i = 0; i < lk_read_count(group->members[m]); i++) {
            lk_value input = group->members[m]->inputs[i];
            if (input->base == x->base)
                own_uses++;
            else
                t.loaded[t.loaded_count++] = input;
        }
    bool spares_the_store = own_uses == lk_node_info_of(s, x->base)->uses;
    if (isinf(repeat(&t, x, cost_of_loading(&t, x) * (1 + spares_the_store))) ||
        !is_valid(&t.group))
        return;
    count_loads(s, group, -1);
    *group = t.group;
    count_loads(s, group, 1);
}

static int earlier_first(const void *a, const void *b)
{
    return (*(const lk_value *)a)->id - (*(const lk_value *)b)->id;
}

/* Drops the members that nothing needs any more. */
static void prune(const lk_schedule *s, lk_group *group)
{
    bool needed[LK_MAX_FUSED] = {0};
    count_loads(s, group, -1);
    qsort((void *)group->members, group->count, sizeof(lk_value), earlier_first);
    for (int m = group->count - 1; m >= 0; m--) {
        lk_value node = group->members[m];
        needed[m] |= node->op == LK_OP_ASSIGN || lk_is_stored_by(s, group, node);
        for (int i = 0; needed[m] && i < lk_read_count(node); i++) {
            int input = lk_member_index(group, node->inputs[i]->base);
            needed[input < 0 ? m : input] = true;
        }
    }
    int kept = 0;
    for (int m = 0; m < group->count; m++)
        if (needed[m])
            group->members[kept++] = group->members[m];
    group->count = kept;
    count_loads(s, group, 1);
}

void lk_schedule_recompute(lk_schedule *s)
{
    LK_EACH (item, s->items, s->item_count) {
        lk_group *group = item->loop || s->unfused ? NULL : item->group;
        for (int m = 0; group && m < group->count; m++)
            for (int i = 0; i < lk_read_count(group->members[m]); i++) {
                lk_value x = group->members[m]->inputs[i];
                if (x->base->op == LK_OP_MAP && lk_member_index(group, x->base) < 0)
                    try_without_load(s, group, x);
            }
    }
    for (int index = s->item_count - 1; index >= 0; index--)
        if (s->items[index].group)
            prune(s, s->items[index].group);
}
