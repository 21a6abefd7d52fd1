/* Prints calls of the templates in kernels/plain.cuh, with every size a constant. */
#include "core/cuda/gpu.h"

#include <inttypes.h>

lk_status lk_gpu_begin_plain(lk_gpu_module *module, const char *kind, const lk_kernel *kernel,
                             int64_t threads)
{
    const lk_dtype_info *type = &lk_dtypes[kernel->operands[0].dtype];
    lk_gpu_grid grid = {lk_ceil_div(threads, LK_BLOCK_THREADS), LK_BLOCK_THREADS, 0};
    LK_TRY(lk_module_begin(module, kind, grid));
    fprintf(module->body,
            "typedef %s T;\ntypedef %s L;\nconst i64 t = THREAD;\nif (t < %" PRId64 ") ",
            type->name, lk_dtypes[type->compute_type].name, threads);
    return LK_OK;
}

static lk_status begin(lk_gpu_module *module, const lk_kernel *kernel)
{
    return lk_gpu_begin_plain(module, "plain", kernel, lk_shape_size(&kernel->operands[0].shape));
}

static void print_numbers(FILE *body, const int64_t *numbers, int count)
{
    for (int i = 0; i < count; i++)
        fprintf(body, "%" PRId64 ", ", numbers[i]);
}

#define PRINT_NUMBERS(body, ...) \
    print_numbers(body, (int64_t[]){__VA_ARGS__}, LK_COUNT(((int64_t[]){__VA_ARGS__})))

static lk_status print_matmul(lk_gpu_module *module, const lk_kernel *kernel)
{
    lk_matrix a = lk_matrix_of(&kernel->operands[1]), b = lk_matrix_of(&kernel->operands[2]);
    const char *factor = lk_dtypes[kernel->operands[1].dtype].name;
    LK_TRY(begin(module, kernel));
    fprintf(module->body, "matmul<L>(t, p.at<T>(0), p.at<%s>(1), p.at<%s>(2), %s, {", factor,
            factor, kernel->operand_count > 3 ? "p.at<T>(3)" : "(T *)nullptr");
    PRINT_NUMBERS(module->body, a.rows, b.columns, a.columns, a.batch_stride, a.row_stride,
                  a.column_stride, b.batch_stride, b.row_stride, b.column_stride);
    fputs("});\n", module->body);
    return lk_module_end(module, kernel);
}

static lk_status print_windows(lk_gpu_module *module, const lk_kernel *kernel, const char *function,
                               int x, int y)
{
    const lk_window *w = &kernel->attributes.window;
    LK_TRY(begin(module, kernel));
    FILE *body = module->body;
    fprintf(body, "%s<T, L>(t, ", function);
    for (int o = 0; o < kernel->operand_count; o++)
        fprintf(body, "p.at<T>(%d), ", o);
    fputs("{", body);
    print_numbers(body, kernel->operands[x].shape.dims, LK_WINDOW_RANK + 2);
    print_numbers(body, kernel->operands[y].shape.dims + 1, LK_WINDOW_RANK + 1);
    print_numbers(body, &w->groups, 1);
    const int64_t *lists[] = {w->kernel, w->stride, w->dilation, w->before};
    for (int i = 0; i < LK_COUNT(lists); i++)
        print_numbers(body, lists[i], LK_WINDOW_RANK);
    bool pools = kernel->op == LK_OP_POOL || kernel->op == LK_OP_POOL_GRADIENT;
    fprintf(body, "}%s);\n", !pools ? "" : w->average ? ", true" : ", false");
    return lk_module_end(module, kernel);
}

static lk_status print_gather(lk_gpu_module *module, const lk_kernel *kernel)
{
    const int64_t *table = kernel->operands[1].shape.dims;
    LK_TRY(begin(module, kernel));
    fputs("gather(t, p.at<T>(0), p.at<T>(1), p.at<i64>(2), {", module->body);
    PRINT_NUMBERS(module->body, kernel->operands[2].shape.dims[0], table[0], table[1]);
    fputs("});\n", module->body);
    return lk_module_end(module, kernel);
}

lk_status lk_gpu_print_plain(lk_gpu_module *module, lk_kernel *kernel)
{
    switch (kernel->op) {
    case LK_OP_MATMUL: return print_matmul(module, kernel);
    case LK_OP_CONV: return print_windows(module, kernel, "conv", 1, 0);
    case LK_OP_CONV_INPUT_GRADIENT:
        return print_windows(module, kernel, "conv_input_gradient", 0, 1);
    case LK_OP_CONV_WEIGHT_GRADIENT:
        return print_windows(module, kernel, "conv_weight_gradient", 1, 2);
    case LK_OP_POOL: return print_windows(module, kernel, "pool", 1, 0);
    case LK_OP_POOL_GRADIENT: return print_windows(module, kernel, "pool_gradient", 1, 2);
    case LK_OP_GATHER: return print_gather(module, kernel);
    default:
        return lk_fail(LK_INVALID, "the CUDA back end has no kernel for %s",
                       lk_ops[kernel->op].name);
    }
}
