#include "core/device/profile.h"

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
    for (int o = 0; o < kernel->operand_count - kernel->matmul_operands; o++) {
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
    if (kernel->matmul_operands) {
        lk_kernel matmul = lk_matmul_of(kernel);
        const char *name = name_of(&profile->region, &matmul);
        new.name = name ? lk_region_format(&profile->region, "%s, then %d instructions", name,
                                           kernel->program.length)
                        : NULL;
        new.operations += count_operations(&matmul);
        new.bytes += count_bytes(&matmul);
    }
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
