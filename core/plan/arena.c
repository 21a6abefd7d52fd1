/* Finds each temporary an offset in the arena, such that no two that are alive together overlap. */
#include "core/plan/schedule.h"

#include <stdlib.h>

enum { SMALL_BYTES = 6 << 20 };

static int64_t bytes_of(const lk_schedule *s, lk_value node)
{
    lk_shape all = LK_SHAPE(lk_node_info_of(s, node)->kept ? node->loop->steps : 1, lk_size(node));
    return lk_shape_size(&all) * lk_dtypes[node->dtype].size;
}

/* Whether the operand walks all of a temporary, in order, and is the step's only way into it. */
static bool is_sole_sweep(const lk_schedule *s, const lk_scheduled_kernel *step, int operand)
{
    const lk_tensor *tensor = &step->kernel.operands[operand];
    lk_value home = step->places[operand].home;
    if (!lk_in_arena(s, home) || ((step->loop || home->loop) && !lk_is_loop_local(s, home)) ||
        !lk_strides_are_contiguous(&tensor->shape, tensor->strides) ||
        lk_shape_size(&tensor->shape) != lk_size(home))
        return false;
    for (int other = 0; other < step->kernel.operand_count; other++)
        if (other != operand && step->places[other].home == home)
            return false;
    return true;
}

/* A result that goes where its input has just been read finds that memory in the cache. Unless it
 * is read later, that memory could be given away twice in this step. */
static bool overwrite_if_dying(lk_schedule *s, int index, int written, int read)
{
    const lk_scheduled_kernel *step = &s->steps[index];
    if (!is_sole_sweep(s, step, written) || !is_sole_sweep(s, step, read))
        return false;
    lk_value result = step->places[written].home, input = step->places[read].home;
    lk_value owner = lk_node_info_of(s, input)->shares ? lk_node_info_of(s, input)->shares : input;
    if (lk_node_info_of(s, result)->last_step <= index + 1 ||
        lk_node_info_of(s, owner)->last_step != index + 1 ||
        bytes_of(s, input) != bytes_of(s, result))
        return false;
    lk_node_info_of(s, result)->shares = owner;
    lk_node_info_of(s, owner)->last_step = lk_node_info_of(s, result)->last_step;
    return true;
}

static void overwrite_inputs(lk_schedule *s, int index)
{
    const lk_kernel *kernel = &s->steps[index].kernel;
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
        for (int o = 0; o < s->steps[index].kernel.operand_count; o++) {
            lk_value home = s->steps[index].places[o].home;
            if (!lk_in_arena(s, home))
                continue;
            lk_node_info *fact = lk_node_info_of(s, home);
            bool fleeting = lk_is_loop_local(s, home);
            if (!fact->first_step)
                fact->first_step = (fleeting ? index : first) + 1;
            fact->last_step = s->unfused ? s->step_count : fleeting ? index + 1 : end;
        }
}

void lk_schedule_lifetimes(lk_schedule *s)
{
    for (int first = 0; first < s->step_count; first = lk_repeated_until(s, first))
        extend_lifetimes(s, first, lk_repeated_until(s, first));
    for (int index = 0; !s->unfused && index < s->step_count; index++)
        overwrite_inputs(s, index);
}

typedef struct block {
    int64_t bytes;
    int first_step, last_step;
    int64_t *offset;
    struct block *above; /* the placed block that starts next */
} block;

static int larger_first(const void *a, const void *b)
{
    const block *x = a, *y = b;
    if (x->bytes != y->bytes)
        return x->bytes < y->bytes ? 1 : -1;
    return x->first_step - y->first_step;
}

/* Takes the lowest gap between the blocks that are alive at the same time. */
static void place_block(block **lowest, block *new)
{
    int64_t offset = 0;
    for (const block *b = *lowest; b && *b->offset < offset + new->bytes; b = b->above)
        if (b->first_step <= new->last_step &&new->first_step <= b->last_step)
            offset = lk_imax(offset, *b->offset + b->bytes);
    *new->offset = offset;
    while (*lowest && *(*lowest)->offset < offset)
        lowest = &(*lowest)->above;
    new->above = *lowest;
    *lowest = new;
}

lk_status lk_schedule_place(lk_schedule *s, int64_t *arena_bytes)
{
    block *blocks = lk_region_alloc(&s->scratch, s->graph->count + s->step_count, sizeof *blocks);
    if (!blocks)
        return LK_NO_MEMORY;
    int count = 0;
    for (int id = 0; id < s->graph->count; id++) {
        lk_node_info *fact = &s->facts[id];
        if (fact->first_step && !fact->shares)
            blocks[count++] = (block){lk_round_up(bytes_of(s, s->graph->nodes[id]), LK_ALIGNMENT),
                                      fact->first_step, fact->last_step, &fact->offset, NULL};
    }
    for (int index = 0, first = 0, end = 0; index < s->step_count; index++) {
        if (index == end)
            first = index, end = lk_repeated_until(s, index);
        lk_scheduled_kernel *step = &s->steps[index];
        bool keeps = step->kernel.keeps_workspace;
        if (step->kernel.workspace_bytes)
            blocks[count++] = (block){lk_round_up(step->kernel.workspace_bytes, LK_ALIGNMENT),
                                      (keeps ? first : index) + 1, keeps ? end : index + 1,
                                      &step->workspace_offset, NULL};
    }

    for (int i = 0; i < count; i++)
        blocks[i].first_step -= blocks[i].bytes <= SMALL_BYTES ? s->backend->overtaken : 0;
    qsort(blocks, count, sizeof *blocks, larger_first);
    block *lowest = NULL;
    *arena_bytes = 0;
    for (int i = 0; i < count; i++) {
        place_block(&lowest, &blocks[i]);
        *arena_bytes = lk_imax(*arena_bytes, *blocks[i].offset + blocks[i].bytes);
        if (*arena_bytes > LK_MAX_ELEMENTS * 64)
            return lk_fail(LK_NO_MEMORY, "out of memory: a step needs more than 2^50 bytes");
    }
    for (int id = 0; id < s->graph->count; id++)
        if (s->facts[id].shares)
            s->facts[id].offset = lk_node_info_of(s, s->facts[id].shares)->offset;
    return LK_OK;
}
