/* Turns the items of a schedule into kernels. */
#include "core/plan/schedule.h"

#include <string.h>

lk_tensor lk_tensor_of(lk_value x)
{
    lk_tensor tensor = {.dtype = x->base->dtype, .shape = x->shape};
    memcpy(tensor.strides, x->strides, sizeof tensor.strides);
    return tensor;
}

lk_status lk_schedule_add(lk_schedule *s, lk_kernel kernel, const lk_operand_ref *places)
{
    lk_scheduled_kernel step = {.kernel = kernel, .loop = s->loop};
    int count = kernel.operand_count;
    step.kernel.operands = lk_region_copy(s->region, kernel.operands, count, sizeof(lk_tensor));
    step.places = lk_region_copy(&s->scratch, places, count, sizeof *places);
    s->steps = lk_region_grow(&s->scratch, s->steps, s->step_count, sizeof step);
    if (!step.kernel.operands || !step.places || !s->steps)
        return LK_NO_MEMORY;
    s->steps[s->step_count++] = step;
    return LK_OK;
}

static bool is_steady(const lk_schedule *s, lk_value x)
{
    return s->loop && s->loop->steps > 1 && !x->loop && !lk_node_info_of(s, x->base)->assigned_to;
}

static lk_status emit_kernel(lk_schedule *s, lk_value node)
{
    lk_tensor operands[LK_MAX_OPERANDS] = {lk_tensor_of(node)};
    lk_operand_ref places[LK_MAX_OPERANDS] = {lk_operand_ref_of(node)};
    lk_kernel kernel = {.op = node->op, .operands = operands, .operand_count = 1};
    if (lk_size(node) == 0)
        return LK_OK;
    if (node->op == LK_OP_ALL_REDUCE) {
        LK_TRY(lk_schedule_copy(s, node->inputs[0], node));
        return lk_schedule_add(s, kernel, places);
    }
    for (int i = 0; i < node->input_count; i++) {
        lk_value x = node->inputs[i];
        if (lk_size(x) == 0) { /* a sum of no terms, as on a rank without examples */
            bool biased = node->op == LK_OP_MATMUL && node->input_count > 2;
            return biased ? lk_fail(LK_INVALID, "a matmul with a bias needs a depth above 0")
                          : lk_schedule_fill(s, node, 0);
        }
        operands[kernel.operand_count] = lk_tensor_of(x);
        places[kernel.operand_count++] = lk_operand_ref_of(x);
    }
    if (node->attributes)
        kernel.attributes = *node->attributes;
    kernel.b_is_steady = node->op == LK_OP_MATMUL && is_steady(s, node->inputs[1]);
    return lk_schedule_add(s, kernel, places);
}

static lk_status emit_exchange(lk_schedule *s, lk_value node)
{
    lk_value input = node->inputs[0];
    lk_tensor operand = lk_tensor_of(input);
    lk_kernel kernel = {node->op, &operand, 1, .attributes = *node->attributes};
    return lk_size(input) ? lk_schedule_add(s, kernel, &(lk_operand_ref){.home = input}) : LK_OK;
}

static void follow_moves(const lk_schedule *s, lk_operand_ref *places, int count)
{
    for (lk_operand_ref *place = places; place < places + count; place++) {
        lk_value entry = place->home ? lk_node_info_of(s, place->home)->moved_to : NULL;
        if (entry)
            *place = (lk_operand_ref){entry->base, entry->offset + place->offset, place->advance};
    }
}

lk_status lk_schedule_kernels(lk_schedule *s)
{
    LK_EACH (item, s->items, s->item_count) {
        s->loop = item->loop;
        if (item->group)
            LK_TRY(item->group->count ? lk_schedule_group(s, item->group) : LK_OK);
        else if (item->node->op == LK_OP_EXCHANGE)
            LK_TRY(emit_exchange(s, item->node));
        else
            LK_TRY(emit_kernel(s, item->node));
    }
    for (int index = 0; index < s->step_count; index++)
        follow_moves(s, s->steps[index].places, s->steps[index].kernel.operand_count);
    return LK_OK;
}
