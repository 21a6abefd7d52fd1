/* Prints an element-wise program as CUDA C++, with every size and stride a constant.
 *
 * A thread takes a packet of neighbouring elements. In a reduction, `splits` threads share each
 * sum: they take its terms in turn, so that neighbours read neighbouring memory, and leave partial
 * sums in the workspace for further launches to fold. */
#include "core/cuda/gpu.h"

#include <inttypes.h>
#include <math.h>

enum { BUSY_THREADS = 1 << 17, WARP = 32, FOLDED_AT_ONCE = 128, PACKET_BYTES = 16 };

typedef struct printer {
    lk_gpu_module *module;
    lk_kernel *kernel;
    const lk_program *program;
    int width;              /* of a packet */
    int64_t reduced, inner; /* in packets, for the one that packets lie along */
    int64_t splits;
    int64_t partials[LK_MAX_INSTRUCTIONS]; /* each sum's latest, in the workspace */
} printer;

#define PRINT(p, ...) fprintf((p)->module->body, __VA_ARGS__)

static const char *const formulas[LK_SCALAR_OP_COUNT] = {
    [LK_CAST] = "$0",
    [LK_NEG] = "-$0",
    [LK_ABS] = "magnitude($0)",
    [LK_SQRT] = "sqrt($0)",
    [LK_EXP] = "exp($0)",
    [LK_EXPM1] = "expm1($0)",
    [LK_LOG] = "log($0)",
    [LK_LOG1P] = "log1p($0)",
    [LK_TANH] = "tanh($0)",
    [LK_ERF] = "erf($0)",
    [LK_SIN] = "sin($0)",
    [LK_COS] = "cos($0)",
    [LK_ADD] = "$0 + $1",
    [LK_SUB] = "$0 - $1",
    [LK_MUL] = "$0 * $1",
    [LK_DIV] = "$0 / $1",
    [LK_MAX] = "larger($0, $1)",
    [LK_MIN] = "smaller($0, $1)",
    [LK_LESS] = "$0 < $1",
    [LK_EQUAL] = "$0 == $1",
    [LK_SELECT] = "$0 != 0 ? $1 : $2",
    [LK_RANDOM] = "lk_philox($0, $1, $2) >> 11",
};

static const char *lane_name(lk_dtype dtype)
{
    return lk_dtypes[lk_dtypes[dtype].lane].name;
}

static void print_formula(const printer *p, lk_scalar_op op, const char *const *arguments)
{
    for (const char *c = formulas[op]; *c; c++)
        if (*c == '$')
            fputs(arguments[*++c - '0'], p->module->body);
        else
            fputc(*c, p->module->body);
}

/* Prints `sum = op(sum, term);` */
static void print_combination(const printer *p, lk_scalar_op op, const char *sum, const char *term)
{
    PRINT(p, "%s = ", sum);
    print_formula(p, op, (const char *[]){sum, term});
    PRINT(p, ";\n");
}

/* The distance between a packet's elements, or WHOLE if one instruction can move them all. */
static lk_text step_of(const printer *p, const lk_tensor *x)
{
    int last = x->shape.rank - 1;
    int64_t size = lk_dtypes[x->dtype].size, needed = lk_least(size * p->width, PACKET_BYTES);
    uintptr_t distances = (uintptr_t)x->data;
    for (int axis = 0; axis < last; axis++)
        distances |= x->strides[axis] * size;
    bool whole = x->strides[last] == 1 && lk_alignment_of(distances, needed) == needed;
    return whole ? (lk_text){"WHOLE"} : lk_real_text((double)x->strides[last]);
}

static void print_offset(const printer *p, const lk_tensor *x)
{
    bool dense = lk_strides_are_dense(&x->shape, x->strides);
    PRINT(p, dense ? "e" : "0");
    for (int axis = 0; !dense && axis < x->shape.rank; axis++)
        if (x->strides[axis])
            PRINT(p, " + c%d * %" PRId64, axis, x->strides[axis]);
}

static void print_transfer(const printer *p, int i)
{
    const lk_instruction *in = &p->program->code[i];
    const lk_tensor *x = &p->kernel->operands[in->operand];
    if (in->action == LK_LOAD)
        PRINT(p, "        const auto x%d = read", i);
    else
        PRINT(p, "        write");
    PRINT(p, "<%d, %s>(p.at<%s>(%d) + (", p->width, step_of(p, x).text, lk_dtypes[x->dtype].name,
          in->operand);
    print_offset(p, x);
    if (in->action == LK_LOAD)
        PRINT(p, "));\n");
    else
        PRINT(p, "), x%d);\n", i);
}

static void print_instruction(const printer *p, int i)
{
    const lk_instruction *in = &p->program->code[i];
    const lk_tensor *x = &p->kernel->operands[in->operand];
    char names[4][24];
    for (int a = 0; a < 3; a++)
        snprintf(names[a], sizeof names[a], "v%d", in->arguments[a]);
    snprintf(names[3], sizeof names[3], "sum%d[w]", i);
    PRINT(p, "            ");
    if (in->action == LK_ACCUMULATE) {
        print_combination(p, in->op, names[3], names[0]);
        return;
    }
    if (in->action == LK_STORE) {
        PRINT(p, "x%d.v[w] = to<%s>(%s);\n", i, lk_dtypes[x->dtype].name, names[0]);
        return;
    }
    PRINT(p, "const %s v%d = to<%s>(to<%s>(", lane_name(in->dtype), i, lane_name(in->dtype),
          lk_dtypes[in->dtype].name);
    if (in->action == LK_LOAD) {
        PRINT(p, "x%d.v[w]", i);
    } else if (in->action == LK_COMPUTE) {
        print_formula(p, in->op, (const char *[]){names[0], names[1], names[2]});
    } else if (in->action == LK_LOAD_NUMBER) { /* by its bits, which is exact in any locale */
        PRINT(p, "%s(0x%" PRIx64 "ULL)", lk_is_real(in->dtype) ? "real" : "i64",
              (uint64_t)in->number.integer);
    } else {
        PRINT(p, "%" PRId64 "LL + w * %" PRId64 "LL + (i64)(", in->number.integer,
              x->strides[x->shape.rank - 1]);
        print_offset(p, x);
        PRINT(p, ")");
    }
    PRINT(p, "));\n");
}

static void print_packet(const printer *p)
{
    const lk_program *program = p->program;
    int64_t strides[LK_MAX_RANK];
    lk_dense_strides(&program->shape, strides);
    PRINT(p, "        const index e = ((o * %" PRId64 " + r) * %" PRId64 " + i) * %d;\n",
          p->reduced, p->inner, p->width);
    for (int axis = 0; axis < program->shape.rank; axis++)
        PRINT(p, "        const index c%d = e / %" PRId64 " %% %" PRId64 ";\n", axis, strides[axis],
              program->shape.dims[axis]);
    for (int i = 0; i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        if (in->action == LK_LOAD)
            print_transfer(p, i);
        else if (in->action == LK_STORE)
            PRINT(p, "        packet<%s, %d> x%d;\n",
                  lk_dtypes[p->kernel->operands[in->operand].dtype].name, p->width, i);
    }
    PRINT(p, "#pragma unroll\n        for (int w = 0; w < %d; w++) {\n", p->width);
    for (int i = 0; i < program->length; i++)
        print_instruction(p, i);
    PRINT(p, "        }\n");
    for (int i = 0; i < program->length; i++)
        if (program->code[i].action == LK_STORE)
            print_transfer(p, i);
}

/* Prints the array [outer, splits, inner] that sum `i` goes to next: the result, or new partials.
 */
static void print_destination(printer *p, int i, int64_t splits)
{
    const lk_instruction *in = &p->program->code[i];
    lk_kernel *kernel = p->kernel;
    if (splits == 1) {
        PRINT(p, "p.at<%s>(%d)", lane_name(in->dtype), in->operand);
        return;
    }
    p->partials[i] = kernel->workspace_bytes;
    int64_t count = p->program->outer * splits * p->program->inner;
    kernel->workspace_bytes += lk_round_up(count * lk_dtypes[in->dtype].size, LK_ALIGNMENT);
    PRINT(p, "p.at<%s>(%d, %" PRId64 ")", lane_name(in->dtype), kernel->operand_count,
          p->partials[i]);
}

static void print_sum_start(const printer *p, int i)
{
    const lk_instruction *in = &p->program->code[i];
    lk_number neutral = {.real = in->op == LK_ADD ? 0 : in->op == LK_MAX ? -INFINITY : INFINITY};
    if (!lk_is_real(in->dtype))
        neutral.integer = in->op == LK_ADD ? 0 : in->op == LK_MAX ? INT64_MIN : INT64_MAX;
    PRINT(p,
          "    %s sum%d[%d];\n    for (int w = 0; w < %d; w++)\n        sum%d[w] = %s(0x%" PRIx64
          "ULL);\n",
          lane_name(in->dtype), i, p->width, p->width, i, lk_is_real(in->dtype) ? "real" : "i64",
          (uint64_t)neutral.integer);
}

static void print_sum_end(printer *p, int i)
{
    char first[24], other[24];
    snprintf(first, sizeof first, "sum%d[0]", i);
    snprintf(other, sizeof other, "sum%d[w]", i);
    int results = p->program->inner > 1 ? p->width : 1;
    PRINT(p, "    for (int w = %d; w < %d; w++)\n        ", results, p->width);
    print_combination(p, p->program->code[i].op, first, other);
    PRINT(p, "    for (int w = 0; w < %d; w++)\n        ", results);
    print_destination(p, i, p->splits);
    PRINT(p, "[t * %d + w] = %s;\n", results, other);
}

/* 32-bit arithmetic is much the faster, and serves while no count or offset comes near its end. */
static bool needs_wide_index(const lk_kernel *kernel)
{
    int64_t largest = lk_shape_size(&kernel->program.shape);
    for (const lk_tensor *x = kernel->operands; x < kernel->operands + kernel->operand_count; x++) {
        int64_t span = 0;
        for (int axis = 0; axis < x->shape.rank; axis++)
            span += x->shape.dims[axis] * x->strides[axis];
        largest = lk_most(largest, span);
    }
    return largest > INT32_MAX;
}

static lk_status print_sweep(printer *p)
{
    const lk_program *program = p->program;
    LK_TRY(lk_module_begin(p->module, program->outer * p->splits * p->inner));
    PRINT(p, "    typedef %s index;\n", needs_wide_index(p->kernel) ? "u64" : "u32");
    PRINT(p, "    const index i = (index)t %% %" PRId64 ", o = (index)t / %" PRId64 ";\n", p->inner,
          p->inner * p->splits);
    for (int i = 0; i < program->length; i++)
        if (program->code[i].action == LK_ACCUMULATE)
            print_sum_start(p, i);
    PRINT(p,
          "    for (index r = (index)t / %" PRId64 " %% %" PRId64 "; r < %" PRId64 "; r += %" PRId64
          ") {\n",
          p->inner, p->splits, p->reduced, p->splits);
    print_packet(p);
    PRINT(p, "    }\n");
    for (int i = 0; i < program->length; i++)
        if (program->code[i].action == LK_ACCUMULATE)
            print_sum_end(p, i);
    return lk_module_end(p->module, p->kernel);
}

static lk_status print_fold(printer *p)
{
    const lk_program *program = p->program;
    int64_t rows = p->splits, inner = program->inner;
    p->splits = lk_ceil_div(rows, FOLDED_AT_ONCE);
    LK_TRY(lk_module_begin(p->module, program->outer * p->splits * inner));
    PRINT(p,
          "    const i64 first = t / %" PRId64 " %% %" PRId64 ", start = t / %" PRId64 " * %" PRId64
          " + t %% %" PRId64 ";\n",
          inner, p->splits, inner * p->splits, rows * inner, inner);
    for (int i = 0; i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        if (in->action != LK_ACCUMULATE)
            continue;
        char term[48];
        const char *wide = lk_is_real(in->dtype) ? "f64" : "i64"; /* so few terms cost nothing */
        snprintf(term, sizeof term, "(%s)terms[r * %" PRId64 "]", wide, inner);
        PRINT(p, "    {\n        const auto terms = p.at<%s>(%d, %" PRId64 ") + start;\n",
              lane_name(in->dtype), p->kernel->operand_count, p->partials[i]);
        PRINT(p, "        %s sum = terms[first * %" PRId64 "];\n#pragma unroll 16\n", wide, inner);
        PRINT(p,
              "        for (i64 r = first + %" PRId64 "; r < %" PRId64 "; r += %" PRId64
              ")\n            ",
              p->splits, rows, p->splits);
        print_combination(p, in->op, "sum", term);
        PRINT(p, "        ");
        print_destination(p, i, p->splits);
        PRINT(p, "[t] = sum;\n    }\n");
    }
    return lk_module_end(p->module, p->kernel);
}

lk_status lk_gpu_print_program(lk_gpu_module *module, lk_kernel *kernel)
{
    const lk_program *program = &kernel->program;
    printer p = {.module = module, .kernel = kernel, .program = program, .width = 4};
    for (int o = 0; o < kernel->operand_count; o++)
        p.width = lk_is_half(kernel->operands[o].dtype) ? 8 : p.width;
    bool along_sums = program->inner == 1;
    int64_t row = program->shape.dims[program->shape.rank - 1];
    p.width = (int)lk_alignment_of(row | (along_sums ? program->reduced : program->inner), p.width);
    p.reduced = program->reduced / (along_sums ? p.width : 1);
    p.inner = program->inner / (along_sums ? 1 : p.width);

    /* Enough threads to fill the GPU and to read whole lines, but with several terms for each. */
    int64_t wanted = lk_most(BUSY_THREADS / (program->outer * p.inner), along_sums ? WARP : 1);
    p.splits = lk_most(1, lk_least(wanted, p.reduced / 8));
    LK_TRY(print_sweep(&p));
    while (p.splits > 1)
        LK_TRY(print_fold(&p));
    return LK_OK;
}
