/* Finds each temporary an offset in the arena, such that no two that are alive together overlap. */
#include "core/plan/schedule.h"

#include <stdlib.h>

enum { SMALL_BYTES = 6 << 20 };

static int64_t bytes_of(const lk_schedule *s, lk_value node)
{
    lk_shape all = LK_SHAPE(lk_node_info_of(s, node)->kept ? node->loop->steps : 1, lk_size(node));
    return lk_shape_size(&all) * lk_dtypes[node->dtype].size;
}

/* Whether the operand walks all of a temporary, in order, and is the kernel's only way into it,
 * but for the matmul that computes it first. */
static bool is_sole_access(const lk_schedule *s, const lk_scheduled_kernel *scheduled, int operand)
{
    const lk_tensor *tensor = &scheduled->kernel.operands[operand];
    lk_value storage = scheduled->refs[operand].storage;
    if (!lk_in_arena(s, storage) ||
        ((scheduled->loop || storage->loop) && !lk_is_loop_local(s, storage)) ||
        !lk_strides_are_contiguous(&tensor->shape, tensor->strides) ||
        lk_shape_size(&tensor->shape) != lk_size(storage))
        return false;
    int product = scheduled->kernel.operand_count - scheduled->kernel.matmul_operands;
    for (int other = 0; other < scheduled->kernel.operand_count; other++)
        if (other != operand && other != product && scheduled->refs[other].storage == storage)
            return false;
    return true;
}

/* A result that goes where its input has just been read finds that memory in the cache. Unless it
 * is read later, that memory could be given away twice in this kernel. */
static bool overwrite_if_dying(lk_schedule *s, int index, int written, int read)
{
    const lk_scheduled_kernel *scheduled = &s->kernels[index];
    if (!is_sole_access(s, scheduled, written) || !is_sole_access(s, scheduled, read))
        return false;
    lk_value result = scheduled->refs[written].storage, input = scheduled->refs[read].storage;
    lk_value owner = lk_node_info_of(s, input)->shares ? lk_node_info_of(s, input)->shares : input;
    if (lk_node_info_of(s, result)->last_use <= index + 1 ||
        lk_node_info_of(s, owner)->last_use != index + 1 ||
        bytes_of(s, input) != bytes_of(s, result))
        return false;
    lk_node_info_of(s, result)->shares = owner;
    lk_node_info_of(s, owner)->last_use = lk_node_info_of(s, result)->last_use;
    return true;
}

static void overwrite_inputs(lk_schedule *s, int index)
{
    const lk_kernel *kernel = &s->kernels[index].kernel;
    if (s->backend->works_in_place && s->backend->works_in_place(kernel))
        overwrite_if_dying(s, index, 0, 1);
    lk_instruction *code = kernel->program.code;
    for (int i = 0; i < kernel->program.length; i++)
        for (int load = 0; code[i].action == LK_STORE && code[i].overwrites < 0 && load < i; load++)
            if (code[load].action == LK_LOAD &&
                overwrite_if_dying(s, index, code[i].operand, code[load].operand))
                code[i].overwrites = code[load].operand;
}

/* What a loop's steps hand on, or get from outside, lives through the whole loop. */
static void extend_lifetimes(lk_schedule *s, int first, int end)
{
    for (int index = first; index < end; index++)
        for (int o = 0; o < s->kernels[index].kernel.operand_count; o++) {
            lk_value storage = s->kernels[index].refs[o].storage;
            if (!lk_in_arena(s, storage))
                continue;
            lk_node_info *info = lk_node_info_of(s, storage);
            bool is_local = lk_is_loop_local(s, storage);
            if (!info->first_use)
                info->first_use = (is_local ? index : first) + 1;
            info->last_use = s->unfused ? s->kernel_count : is_local ? index + 1 : end;
        }
}

/* An exchange goes on in the background until the next wait. */
static void extend_over_exchanges(lk_schedule *s)
{
    for (int index = s->kernel_count - 1, wait = s->kernel_count; index >= 0; index--) {
        const lk_scheduled_kernel *scheduled = &s->kernels[index];
        wait = scheduled->kernel.op == LK_OP_WAIT ? index + 1 : wait;
        if (scheduled->kernel.op == LK_OP_EXCHANGE && lk_in_arena(s, scheduled->refs->storage)) {
            lk_node_info *info = lk_node_info_of(s, scheduled->refs->storage);
            info->last_use = (int)lk_imax(info->last_use, wait);
        }
    }
}

void lk_schedule_lifetimes(lk_schedule *s)
{
    for (int first = 0; first < s->kernel_count; first = lk_repeated_until(s, first))
        extend_lifetimes(s, first, lk_repeated_until(s, first));
    extend_over_exchanges(s);
    for (int index = 0; !s->unfused && index < s->kernel_count; index++)
        overwrite_inputs(s, index);
}

typedef struct arena_block {
    int64_t bytes;
    int first_use, last_use;
    int64_t *offset;
    struct arena_block *above; /* the placed block that starts next */
} arena_block;

static int larger_first(const void *a, const void *b)
{
    const arena_block *x = a, *y = b;
    if (x->bytes != y->bytes)
        return x->bytes < y->bytes ? 1 : -1;
    return x->first_use - y->first_use;
}

/* Takes the lowest gap between the blocks that are alive at the same time. */
static void place_block(arena_block **lowest, arena_block *new)
{
    int64_t offset = 0;
    for (const arena_block *b = *lowest; b && *b->offset < offset + new->bytes; b = b->above)
        if (b->first_use <= new->last_use &&new->first_use <= b->last_use)
            offset = lk_imax(offset, *b->offset + b->bytes);
    *new->offset = offset;
    while (*lowest && *(*lowest)->offset < offset)
        lowest = &(*lowest)->above;
    new->above = *lowest;
    *lowest = new;
}

lk_status lk_schedule_place(lk_schedule *s, int64_t *arena_bytes)
{
    arena_block *blocks =
        lk_region_alloc(&s->scratch, s->graph->count + s->kernel_count, sizeof *blocks);
    if (!blocks)
        return LK_NO_MEMORY;
    int count = 0;
    for (int id = 0; id < s->graph->count; id++) {
        lk_node_info *info = &s->node_infos[id];
        if (info->first_use && !info->shares)
            blocks[count++] =
                (arena_block){lk_round_up(bytes_of(s, s->graph->nodes[id]), LK_ALIGNMENT),
                              info->first_use, info->last_use, &info->offset, NULL};
    }
    for (int index = 0, first = 0, end = 0; index < s->kernel_count; index++) {
        if (index == end)
            first = index, end = lk_repeated_until(s, index);
        lk_scheduled_kernel *scheduled = &s->kernels[index];
        bool keeps = scheduled->kernel.keeps_workspace;
        if (scheduled->kernel.workspace_bytes)
            blocks[count++] =
                (arena_block){lk_round_up(scheduled->kernel.workspace_bytes, LK_ALIGNMENT),
                              (keeps ? first : index) + 1, keeps ? end : index + 1,
                              &scheduled->workspace_offset, NULL};
    }

    for (int i = 0; i < count; i++)
        blocks[i].first_use -= blocks[i].bytes <= SMALL_BYTES ? s->backend->overtaken : 0;
    qsort(blocks, count, sizeof *blocks, larger_first);
    arena_block *lowest = NULL;
    *arena_bytes = 0;
    for (int i = 0; i < count; i++) {
        place_block(&lowest, &blocks[i]);
        *arena_bytes = lk_imax(*arena_bytes, *blocks[i].offset + blocks[i].bytes);
        if (*arena_bytes > LK_MAX_ELEMENTS * 64)
            return lk_fail(LK_NO_MEMORY, "out of memory: a step needs more than 2^50 bytes");
    }
    for (int id = 0; id < s->graph->count; id++)
        if (s->node_infos[id].shares)
            s->node_infos[id].offset = lk_node_info_of(s, s->node_infos[id].shares)->offset;
    return LK_OK;
}
