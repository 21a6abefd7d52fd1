/* Takes a graph through the stages of planning, and binds the result to memory. */
#include "core/plan/plan.h"

#include "core/device/profile.h"
#include "core/plan/schedule.h"

#include <math.h>

/* A pointer into the arena, which moves when a later plan needs a larger one. */
typedef struct binding {
    void **pointer;
    int64_t offset;
} binding;

struct lk_plan {
    lk_device *device;
    lk_compiled_plan compiled;
    binding *bindings;
    int binding_count;
    int64_t arena_bytes;
    const void *bound_to;
    void *tables;
};

static int64_t table_bytes(const lk_schedule *s, lk_value node)
{
    bool stored = node->op == LK_OP_TABLE && lk_node_info_of(s, node)->uses > 0;
    return stored ? lk_size(node) * (int64_t)sizeof(double) : 0;
}

static lk_status upload_tables(lk_plan *plan, lk_schedule *s)
{
    int64_t total = 0;
    for (int id = 0; id < s->graph->count; id++)
        total += table_bytes(s, s->graph->nodes[id]);
    if (total == 0)
        return LK_OK;
    LK_TRY(lk_device_allocate(plan->device, total, &plan->tables));
    char *next = plan->tables;
    for (int id = 0; id < s->graph->count; id++) {
        lk_value node = s->graph->nodes[id];
        int64_t bytes = table_bytes(s, node);
        if (bytes) {
            LK_TRY(lk_device_upload(plan->device, next, node->address, bytes));
            s->node_infos[id].address = next;
            next += bytes;
        }
    }
    return LK_OK;
}

/* Schedules anew, with a kernel after each that spoils the values which died in it. */
static lk_status add_poison(lk_schedule *s)
{
    const lk_scheduled_kernel *kernels = s->kernels;
    int count = s->kernel_count;
    s->kernels = NULL;
    s->kernel_count = 0;
    for (int index = 0; index < count; index++) {
        const lk_scheduled_kernel *scheduled = &kernels[index];
        s->loop = scheduled->loop;
        LK_TRY(lk_schedule_add(s, scheduled->kernel, scheduled->refs));
        s->kernels[s->kernel_count - 1] =
            *scheduled; /* a prepared state may point into its operands */
        for (int o = 0; o < scheduled->kernel.operand_count; o++) {
            lk_value storage = scheduled->refs[o].storage;
            if (!lk_in_arena(s, storage) || (scheduled->loop && !lk_is_loop_local(s, storage)))
                continue;
            const lk_node_info *info = lk_node_info_of(s, storage);
            if ((info->shares ? lk_node_info_of(s, info->shares) : info)->last_use == index + 1)
                LK_TRY(lk_schedule_fill(s, storage, NAN));
        }
    }
    return LK_OK;
}

/* An operand's address at a step of its loop; in the arena, its offset within its storage. */
static void *address_at(const lk_schedule *s, lk_operand_ref ref, int64_t iteration)
{
    lk_value storage = ref.storage;
    if (!storage)
        return NULL;
    const void *address = lk_node_info_of(s, storage)->address;
    uintptr_t start =
        lk_in_arena(s, storage) ? 0 : (uintptr_t)(address ? address : storage->address);
    int64_t offset = ref.offset + (lk_is_loop_local(s, storage) ? 0 : iteration * ref.advance);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an offset from NULL is no valid pointer */
    return (void *)(start + offset * lk_dtypes[storage->dtype].size);
}

/* Of addresses that are evenly spaced, none is less aligned than both of the first two. */
static void *least_aligned(const lk_schedule *s, lk_operand_ref ref)
{
    void *first = address_at(s, ref, 0), *second = address_at(s, ref, 1);
    uintptr_t both = (uintptr_t)first | (uintptr_t)second, lowest_bit = both & -both;
    return (uintptr_t)first & lowest_bit ? first : second;
}

static lk_status prepare_kernels(lk_plan *plan, lk_schedule *s)
{
    LK_EACH (scheduled, s->kernels, s->kernel_count) {
        for (int o = 0; o < scheduled->kernel.operand_count; o++)
            scheduled->kernel.operands[o].data = least_aligned(s, scheduled->refs[o]);
        if (!scheduled->kernel.state)
            LK_TRY(
                plan->device->backend->prepare(plan->device, &plan->compiled, &scheduled->kernel));
    }
    return LK_OK;
}

static lk_status bind_kernel(lk_plan *plan, const lk_schedule *s, int index, int loop_end)
{
    const lk_scheduled_kernel *scheduled = &s->kernels[index];
    lk_kernel *kernel = &plan->compiled.kernels[index];
    int64_t *advances =
        lk_region_alloc(s->region, scheduled->kernel.operand_count, sizeof *advances);
    if (!advances)
        return LK_NO_MEMORY;
    *kernel = scheduled->kernel;
    kernel->iterations = scheduled->loop ? scheduled->loop->steps : 1;
    kernel->loop_end = loop_end;
    kernel->advances = advances;
    int64_t direction = scheduled->loop && scheduled->loop->reverse ? -1 : 1,
            first = direction < 0 ? kernel->iterations - 1 : 0;
    plan->bindings[plan->binding_count++] =
        (binding){&kernel->workspace, scheduled->workspace_offset};
    for (int o = 0; o < kernel->operand_count; o++) {
        lk_operand_ref ref = scheduled->refs[o];
        void **data = &kernel->operands[o].data;
        *data = address_at(s, ref, first);
        advances[o] =
            direction * ((intptr_t)address_at(s, ref, 1) - (intptr_t)address_at(s, ref, 0));
        if (lk_in_arena(s, ref.storage))
            plan->bindings[plan->binding_count++] =
                (binding){data, lk_node_info_of(s, ref.storage)->offset + (intptr_t)*data};
    }
    return plan->device->profile ? lk_profile_enter(plan->device->profile, kernel) : LK_OK;
}

static lk_status bind_kernels(lk_plan *plan, const lk_schedule *s)
{
    int64_t pointers = 0;
    LK_EACH (scheduled, s->kernels, s->kernel_count)
        pointers += 1 + scheduled->kernel.operand_count;
    plan->compiled.kernels = lk_region_alloc(s->region, s->kernel_count, sizeof(lk_kernel));
    plan->bindings = lk_region_alloc(s->region, pointers, sizeof *plan->bindings);
    if (!plan->compiled.kernels || !plan->bindings)
        return LK_NO_MEMORY;
    plan->compiled.count = s->kernel_count;
    for (int index = 0, end = 0; index < s->kernel_count; index++) {
        end = index < end ? end : lk_repeated_until(s, index);
        LK_TRY(bind_kernel(plan, s, index, end));
    }
    return LK_OK;
}

static lk_status reserve_arena(lk_device *device, int64_t bytes)
{
    if (device->arena && bytes <= device->arena_bytes)
        return LK_OK;
    lk_device_release(device, device->arena); /* first, so that the two never add up */
    device->arena = NULL;
    LK_TRY(lk_device_allocate(device, bytes, &device->arena));
    device->arena_bytes = bytes;
    return LK_OK;
}

static lk_status build(lk_plan *plan, lk_schedule *s)
{
    s->node_infos = lk_region_alloc(&s->scratch, s->graph->count, sizeof *s->node_infos);
    if (!s->node_infos)
        return LK_NO_MEMORY;
    lk_schedule_uses(s);
    LK_TRY(lk_schedule_fuse(s));
    lk_schedule_recompute(s);
    LK_TRY(lk_schedule_kernels(s));
    LK_TRY(lk_schedule_rematerialize(s));
    LK_TRY(lk_schedule_bindings(s));
    LK_TRY(lk_schedule_epilogues(s));
    LK_TRY(upload_tables(plan, s));
    lk_schedule_lifetimes(s);
    LK_TRY(prepare_kernels(plan, s));
    LK_TRY(lk_schedule_place(s, &plan->arena_bytes));
    if (plan->device->poison) {
        LK_TRY(add_poison(s));
        LK_TRY(prepare_kernels(plan, s));
    }
    return bind_kernels(plan, s);
}

/* Everything but what takes much time or memory. On failure the plan must still be freed. */
static lk_status prepare_plan(lk_device *device, const lk_graph *g, lk_plan **plan)
{
    LK_TRY(g->status);
    lk_region region = {.spares = g->region.spares};
    lk_plan *new = *plan = lk_region_alloc(&region, 1, sizeof *new);
    if (!new)
        return LK_NO_MEMORY;
    new->device = device;
    new->compiled.region = region;
    lk_schedule s = {.graph = g,
                     .backend = device->backend,
                     .region = &new->compiled.region,
                     .scratch.spares = region.spares,
                     .unfused = device->unfused};
    lk_status status = build(new, &s);
    lk_region_free(&s.scratch);
    return status;
}

lk_status lk_plan_measure(lk_device *device, const lk_graph *g, int64_t *arena_bytes)
{
    lk_plan *plan = NULL;
    lk_status status = prepare_plan(device, g, &plan);
    *arena_bytes = plan ? plan->arena_bytes : 0;
    lk_plan_free(plan);
    return status;
}

lk_status lk_plan_create(lk_device *device, const lk_graph *g, lk_plan **plan)
{
    lk_plan *new = NULL;
    lk_status status = prepare_plan(device, g, &new);
    if (status == LK_OK)
        status = reserve_arena(device, new->arena_bytes);
    if (status == LK_OK && device->backend->finish)
        status = device->backend->finish(device, &new->compiled);
    if (status == LK_OK)
        *plan = new;
    else
        lk_plan_free(new);
    return status;
}

lk_status lk_plan_run(lk_plan *plan)
{
    lk_device *device = plan->device;
    LK_TRY(reserve_arena(device, plan->arena_bytes)); /* gone only if a larger plan has failed */
    plan->compiled.moved = plan->bound_to != device->arena;
    for (int i = 0; plan->compiled.moved && i < plan->binding_count; i++)
        *plan->bindings[i].pointer = (char *)device->arena + plan->bindings[i].offset;
    plan->bound_to = device->arena;
    return device->backend->run(device, &plan->compiled);
}

void lk_plan_free(lk_plan *plan)
{
    if (!plan)
        return;
    if (plan->device->backend->discard)
        plan->device->backend->discard(plan->device, &plan->compiled);
    lk_device_release(plan->device, plan->tables);
    lk_region region = plan->compiled.region; /* which the plan itself lies in */
    lk_region_free(&region);
}

lk_status lk_graph_run_once(lk_device *device, lk_graph *g)
{
    lk_plan *plan = NULL;
    lk_status status = lk_plan_create(device, g, &plan);
    lk_graph_free(g);
    if (status == LK_OK)
        status = lk_plan_run(plan);
    lk_plan_free(plan);
    return status;
}

const lk_kernel *lk_plan_kernels(const lk_plan *plan, int *count)
{
    *count = plan->compiled.count;
    return plan->compiled.kernels;
}

int64_t lk_plan_arena_bytes(const lk_plan *plan)
{
    return plan->arena_bytes;
}
