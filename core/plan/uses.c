/* Which nodes run: those that an exchange or an assignment to the caller's memory depends on. */
#include "core/plan/schedule.h"

bool lk_is_live(const lk_schedule *s, lk_value node)
{
    if (!lk_op_is(node->op, LK_COMPUTED))
        return false;
    lk_value result = node->op == LK_OP_ASSIGN ? node->inputs[1]->base : node;
    if (result->op == LK_OP_INPUT)
        return !s->graph->only_exchanges;
    return lk_op_is(node->op, LK_SIDE_EFFECT) || lk_node_info_of(s, result)->read;
}

/* Returns whether to go round again: a loop assigns to its variables after it has read them. */
static bool mark_reads(lk_schedule *s)
{
    bool again = false;
    for (int id = s->graph->count - 1; id >= 0; id--) {
        lk_value node = s->graph->nodes[id];
        for (int i = 0; lk_is_live(s, node) && i < lk_read_count(node); i++) {
            lk_value base = node->inputs[i]->base;
            again |= node->loop && base->op == LK_OP_VARIABLE && !lk_node_info_of(s, base)->read;
            lk_node_info_of(s, base)->read = true;
        }
    }
    return again;
}

void lk_schedule_uses(lk_schedule *s)
{
    while (mark_reads(s))
        continue;
    for (int id = 0; id < s->graph->count; id++) {
        lk_value node = s->graph->nodes[id];
        for (int i = 0; lk_is_live(s, node) && i < node->input_count; i++) {
            lk_value base = node->inputs[i]->base;
            lk_node_info *input = lk_node_info_of(s, base);
            input->uses++;
            input->last_user = id;
            input->exchanged |= node->op == LK_OP_EXCHANGE;
            input->assigned_to |= i >= lk_read_count(node) || input->exchanged;
            input->kept |= base->loop && base->loop != node->loop;
        }
    }
}
