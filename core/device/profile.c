#include "core/device/profile.h"

#include "core/graph/ops.h"
#include "core/plan/plan.h"

#include <stdio.h>
#include <string.h>

static double size_of(const lk_tensor *x)
{
    return (double)lk_shape_size(&x->shape);
}

static double count_bytes(const lk_kernel *kernel)
{
    int passes[LK_MAX_OPERANDS] = {0};
    for (int i = 0; i < kernel->program.length; i++) {
        const lk_instruction *in = &kernel->program.code[i];
        passes[in->operand] += in->action == LK_LOAD || lk_writes_operand(in);
    }
    double bytes = 0;
    for (int o = 0; o < kernel->operand_count; o++) {
        const lk_tensor *x = &kernel->operands[o];
        double distinct = kernel->op == LK_OP_MAP ? passes[o] : 1;
        for (int axis = 0; axis < x->shape.rank; axis++)
            distinct *= x->strides[axis] ? (double)x->shape.dims[axis] : 1;
        bytes += distinct * (double)lk_dtypes[x->dtype].size;
    }
    return bytes;
}

static double count_conv(const lk_tensor *y, const lk_tensor *weight)
{
    return 2 * size_of(y) * size_of(weight) / (double)weight->shape.dims[0];
}

static double count_attention(const lk_kernel *kernel, int products)
{
    const lk_tensor *q = &kernel->operands[LK_Q];
    return (kernel->attributes.causal ? 1 : 2) * products * size_of(q) * (double)q[1].shape.dims[1];
}

static double count_operations(const lk_kernel *kernel)
{
    const lk_tensor *x = kernel->operands;
    int computed = 0;
    switch (kernel->op) {
    case LK_OP_MATMUL: return 2 * size_of(x) * (double)lk_matrix_of(&x[1]).columns;
    case LK_OP_CONV: return count_conv(&x[0], &x[2]);
    case LK_OP_CONV_INPUT_GRADIENT: return count_conv(&x[1], &x[2]);
    case LK_OP_CONV_WEIGHT_GRADIENT: return count_conv(&x[2], &x[0]);
    case LK_OP_ATTENTION: return count_attention(kernel, 2);
    case LK_OP_ATTENTION_GRADIENT: return count_attention(kernel, 5);
    default:
        for (int i = 0; i < kernel->program.length; i++)
            computed += kernel->program.code[i].argument_count > 0 &&
                        kernel->program.code[i].action != LK_STORE;
        return computed * (double)lk_shape_size(&kernel->program.shape);
    }
}

static lk_text brief(lk_shape shape)
{
    return lk_shape_text(lk_shape_without_ones(shape));
}

static char *name_of(lk_region *region, const lk_kernel *kernel)
{
    const lk_program *program = &kernel->program;
    const lk_tensor *x = kernel->operands;
    if (kernel->op == LK_OP_MAP)
        return lk_region_format(region, "%s %s, %d instructions",
                                program->reduced > 1 ? "reduce" : "map", brief(program->shape).text,
                                program->length);
    bool binary = kernel->operand_count > 1;
    return lk_region_format(region, "%s %s %s%s%s", lk_ops[kernel->op].name,
                            lk_dtypes[x[binary].dtype].name, brief(x->shape).text,
                            binary ? " of " : "", binary ? brief(x[1].shape).text : "");
}

lk_status lk_profile_enter(lk_profile *profile, lk_kernel *kernel)
{
    lk_timing new = {name_of(&profile->region, kernel), count_operations(kernel),
                     count_bytes(kernel), .next = profile->entries};
    if (!new.name)
        return LK_NO_MEMORY;
    for (kernel->timing = profile->entries; kernel->timing; kernel->timing = kernel->timing->next)
        if (kernel->timing->bytes == new.bytes && strcmp(kernel->timing->name, new.name) == 0)
            return LK_OK;
    kernel->timing = lk_region_copy(&profile->region, &new, 1, sizeof new);
    if (!kernel->timing)
        return LK_NO_MEMORY;
    profile->entries = kernel->timing;
    return LK_OK;
}

void lk_profile_begin_step(lk_profile *profile)
{
    for (lk_timing *entry = profile->entries; entry && profile->steps == 1; entry = entry->next)
        entry->seconds = 0, entry->calls = 0;
    profile->steps++;
}

static lk_status time_fastest(lk_device *device, const lk_graph *g, lk_timing *fastest)
{
    lk_plan *plan = NULL;
    lk_status status = lk_plan_create(device, g, &plan);
    lk_timing *last = device->profile->entries;
    for (int run = 0; last && run < 5 && status == LK_OK; run++) {
        last->seconds = 0;
        status = lk_plan_run(plan);
        if (run == 0 || last->seconds < fastest->seconds)
            *fastest = *last;
    }
    lk_plan_free(plan);
    return status;
}

/* On numbers that vary, since a GPU multiplies zeros faster. */
static lk_status time_peak(lk_device *device, lk_dtype dtype, bool matmul, lk_timing *peak)
{
    int64_t side = matmul && !device->collective_stream ? 1024 : 8192;
    lk_shape shape = LK_SHAPE(side, side);
    lk_profile own = {0};
    lk_graph g = {0};
    void *result = NULL;
    LK_TRY(lk_device_allocate(device, side * side * lk_dtypes[dtype].size, &result));
    lk_value x = lk_variable(&g, dtype, shape);
    lk_assign(&g, x, lk_sin(&g, lk_cast(&g, lk_index(&g, shape), LK_F32)));
    lk_assign(&g, lk_input(&g, result, dtype, shape),
              matmul ? lk_matmul(&g, x, lk_transpose(&g, x), NULL) : lk_neg(&g, x));
    device->profile = &own;
    lk_status status = time_fastest(device, &g, peak);
    device->profile = NULL;
    lk_graph_free(&g);
    lk_region_free(&own.region);
    lk_device_release(device, result);
    return status;
}

static lk_timing *take_slowest(lk_profile *profile)
{
    lk_timing **slowest = &profile->entries;
    for (lk_timing **link = slowest; *link; link = &(*link)->next)
        slowest = (*link)->seconds > (*slowest)->seconds ? link : slowest;
    lk_timing *taken = *slowest;
    if (taken)
        *slowest = taken->next;
    return taken;
}

lk_status lk_profile_report(lk_profile *profile, lk_device *device, lk_dtype dtype,
                            lk_line_sink *sink, void *context)
{
    int64_t steps = lk_imax(profile->steps - 1, 1);
    lk_timing matmul = {0}, copy = {0};
    LK_TRY(time_peak(device, dtype, true, &matmul));
    LK_TRY(time_peak(device, LK_F32, false, &copy));
    double total = 0;
    for (const lk_timing *entry = profile->entries; entry; entry = entry->next)
        total += entry->seconds;

    lk_text line;
    sink(context, "op", " share    ms/step  calls/step    GFLOP/s     GB/s");
    for (const lk_timing *e = take_slowest(profile); e && e->seconds; e = take_slowest(profile)) {
        double giga = 1e-9 * (double)e->calls / e->seconds;
        snprintf(line.text, sizeof line.text, "%5.1f%% %10.3f %11.4g %10.1f %8.1f",
                 100 * e->seconds / total, 1e3 * e->seconds / (double)steps,
                 (double)e->calls / (double)steps, giga * e->operations, giga * e->bytes);
        sink(context, e->name, line.text);
    }
    snprintf(line.text, sizeof line.text, "100.0%% %10.3f %11s %10.1f %8.1f",
             1e3 * total / (double)steps, "", 1e-9 * matmul.operations / matmul.seconds,
             1e-9 * copy.bytes / copy.seconds);
    sink(context, "all; the rates of a large matmul and a large copy", line.text);
    return LK_OK;
}
