/* Turns the items of a schedule into kernels. */
#include "core/plan/schedule.h"

#include <string.h>

lk_tensor lk_tensor_of(lk_value x)
{
    lk_tensor tensor = {.dtype = x->base->dtype, .shape = x->shape};
    memcpy(tensor.strides, x->strides, sizeof tensor.strides);
    return tensor;
}

lk_status lk_schedule_add(lk_schedule *s, lk_kernel kernel, const lk_operand_ref *refs)
{
    lk_scheduled_kernel scheduled = {.kernel = kernel, .loop = s->loop};
    int count = kernel.operand_count;
    scheduled.kernel.operands =
        lk_region_copy(s->region, kernel.operands, count, sizeof(lk_tensor));
    scheduled.refs = lk_region_copy(&s->scratch, refs, count, sizeof *refs);
    if (!scheduled.kernel.operands || !scheduled.refs)
        return LK_NO_MEMORY;
    return LK_APPEND(&s->scratch, s->kernels, s->kernel_count, scheduled);
}

static bool is_steady(const lk_schedule *s, lk_value x)
{
    return s->loop && s->loop->steps > 1 && !x->loop && !lk_node_info_of(s, x->base)->assigned_to;
}

/* It has no result, so its operands are its inputs. */
static lk_status emit_side_effect(lk_schedule *s, lk_value node)
{
    lk_tensor operands[2];
    lk_operand_ref refs[2];
    lk_kernel kernel = {.op = node->op, .operands = operands, .operand_count = node->input_count};
    for (int i = 0; i < node->input_count; i++) {
        operands[i] = lk_tensor_of(node->inputs[i]);
        refs[i] = lk_operand_ref_of(node->inputs[i]);
        if (lk_size(node->inputs[i]) == 0)
            return LK_OK;
    }
    if (node->attributes)
        kernel.attributes = *node->attributes;
    return lk_schedule_add(s, kernel, refs);
}

static lk_status emit_kernel(lk_schedule *s, lk_value node)
{
    if (lk_op_is(node->op, LK_SIDE_EFFECT))
        return emit_side_effect(s, node);
    lk_tensor operands[LK_MAX_OPERANDS] = {lk_tensor_of(node)};
    lk_operand_ref refs[LK_MAX_OPERANDS] = {lk_operand_ref_of(node)};
    lk_kernel kernel = {.op = node->op, .operands = operands, .operand_count = 1};
    if (lk_size(node) == 0)
        return LK_OK;
    if (node->op == LK_OP_ALL_REDUCE) {
        LK_TRY(lk_schedule_copy(s, node->inputs[0], node));
        return lk_schedule_add(s, kernel, refs);
    }
    for (int i = 0; i < node->input_count; i++) {
        lk_value x = node->inputs[i];
        if (lk_size(x) == 0) { /* a sum of no terms, as on a rank without examples */
            bool biased = node->op == LK_OP_MATMUL && node->input_count > 2;
            return biased ? lk_fail(LK_INVALID, "a matmul with a bias needs a depth above 0")
                          : lk_schedule_fill(s, node, 0);
        }
        operands[kernel.operand_count] = lk_tensor_of(x);
        refs[kernel.operand_count++] = lk_operand_ref_of(x);
    }
    if (node->attributes)
        kernel.attributes = *node->attributes;
    kernel.b_is_steady = node->op == LK_OP_MATMUL && is_steady(s, node->inputs[1]);
    return lk_schedule_add(s, kernel, refs);
}

static void follow_moves(const lk_schedule *s, lk_operand_ref *refs, int count)
{
    for (lk_operand_ref *ref = refs; ref < refs + count; ref++) {
        lk_value entry = ref->storage ? lk_node_info_of(s, ref->storage)->moved_to : NULL;
        if (entry)
            *ref = (lk_operand_ref){entry->base, entry->offset + ref->offset, ref->advance};
    }
}

lk_status lk_schedule_kernels(lk_schedule *s)
{
    LK_EACH (item, s->items, s->item_count) {
        s->loop = item->loop;
        if (item->group && item->group->count > 0)
            LK_TRY(lk_schedule_group(s, item->group));
        else if (item->node)
            LK_TRY(emit_kernel(s, item->node));
    }
    for (int index = 0; index < s->kernel_count; index++)
        follow_moves(s, s->kernels[index].refs, s->kernels[index].kernel.operand_count);
    return LK_OK;
}

lk_status lk_schedule_bindings(lk_schedule *s)
{
    int kept = 0;
    LK_EACH (scheduled, s->kernels, s->kernel_count) {
        if (scheduled->kernel.op == LK_OP_BIND) {
            lk_node_info_of(s, scheduled->refs[0].storage)->bound_to = scheduled->refs[1];
            continue;
        }
        LK_EACH (ref, scheduled->refs, scheduled->kernel.operand_count) {
            lk_operand_ref to = ref->storage ? lk_node_info_of(s, ref->storage)->bound_to : *ref;
            if (to.storage)
                *ref = (lk_operand_ref){to.storage, to.offset + ref->offset, ref->advance};
            else if (ref->storage && ref->storage->mark == LK_PLACEHOLDER)
                return lk_fail(LK_FAILED, "a kernel reads a placeholder that is not bound");
        }
        s->kernels[kept++] = *scheduled;
    }
    s->kernel_count = kept;
    return LK_OK;
}
