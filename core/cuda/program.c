/* Prints a program as CUDA C++, with every size and stride a constant.
 *
 * A program by rows has a pass over the row for each round of combining. A pass computes what it
 * needs anew, from registers if the team covers the row at once, and otherwise from the cache. */
#include "core/cuda/launch_config.h"

#include <inttypes.h>

typedef struct printer {
    FILE *body;
    const lk_launch_config *config;
    const lk_instruction *code;
    int length;
    int passes[LK_MAX_INSTRUCTIONS];  /* the first in which each instruction can run */
    bool needed[LK_MAX_INSTRUCTIONS]; /* in the pass at hand */
} printer;

#define PRINT(p, ...) fprintf((p)->body, __VA_ARGS__)
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares its argument */
#define EACH(p, i) for (int i = 0; i < (p)->length; i++)

static const char *const formulas[LK_SCALAR_OP_COUNT] = {
    [LK_CAST] = "$0",
    [LK_NEG] = "-wrapping($0)",
    [LK_ABS] = "magnitude($0)",
    [LK_SQRT] = "sqrt($0)",
    [LK_EXP] = "exponential($0)",
    [LK_EXPM1] = "expm1($0)",
    [LK_LOG] = "log($0)",
    [LK_LOG1P] = "log1p($0)",
    [LK_TANH] = "hyperbolic_tangent($0)",
    [LK_ERF] = "erf($0)",
    [LK_SIN] = "sin($0)",
    [LK_COS] = "cos($0)",
    [LK_FLOOR] = "floor($0)",
    [LK_ADD] = "wrapping($0) + $1",
    [LK_SUB] = "wrapping($0) - $1",
    [LK_MUL] = "wrapping($0) * $1",
    [LK_DIV] = "$0 / $1",
    [LK_MAX] = "larger($0, $1)",
    [LK_MIN] = "smaller($0, $1)",
    [LK_LESS] = "$0 < $1",
    [LK_EQUAL] = "$0 == $1",
    [LK_SELECT] = "$0 != 0 ? $1 : $2",
    [LK_RANDOM] = "lk_philox($0, $1, $2) >> 11",
    [LK_POW] = "pow($0, $1)",
    [LK_ATAN2] = "atan2($0, $1)",
    [LK_FMOD] = "fmod($0, $1)",
    [LK_QUOTIENT] = "$1 == 0 ? 0 : $1 == -1 ? -(u64)$0 : (u64)($0 / $1)",
    [LK_AND] = "$0 & $1",
    [LK_XOR] = "$0 ^ $1",
    [LK_SHIFT] = "$1 <= -64 || $1 >= 64 ? 0 : $1 < 0 ? (u64)$0 >> -$1 : (u64)$0 << $1",
};

static const char *compute_type_name(lk_dtype dtype)
{
    return lk_dtypes[lk_dtypes[dtype].compute_type].name;
}

static const lk_tensor *tensor_of(const printer *p, int i)
{
    return &p->config->operands[p->code[i].operand].tensor;
}

static bool is_loaded_early(const printer *p, int i)
{
    return p->code[i].action == LK_LOAD && lk_gpu_stays_put(p->config, tensor_of(p, i));
}

static bool stores_for_the_row(const printer *p, int i)
{
    const lk_tensor *x = tensor_of(p, i);
    return p->code[i].action == LK_STORE && p->config->program->by_rows &&
           x->strides[x->shape.rank - 1] == 0;
}

static void print_address(const printer *p, int i)
{
    const lk_gpu_operand *x = &p->config->operands[p->code[i].operand];
    PRINT(p, "p.at<%s>(%d, %" PRId64 ")", lk_dtypes[x->tensor.dtype].name, x->pointer, x->offset);
}

static void print_offset(const printer *p, const lk_tensor *x)
{
    bool contiguous = lk_strides_are_contiguous(&x->shape, x->strides);
    PRINT(p, contiguous ? "e" : "0");
    for (int axis = 0; !contiguous && axis < x->shape.rank; axis++)
        if (x->strides[axis])
            PRINT(p, " + c%d * %" PRId64, axis, x->strides[axis]);
}

/* The distance between a packet's elements, or WHOLE if one instruction can move them all. */
static lk_text step_of(const printer *p, const lk_tensor *x)
{
    int last = x->shape.rank - 1;
    int64_t size = lk_dtypes[x->dtype].size, needed = lk_imin(size * p->config->width, 16);
    uintptr_t distances = (uintptr_t)x->data;
    for (int axis = 0; axis < last; axis++)
        distances |= x->strides[axis] * size;
    bool whole = x->strides[last] == 1 && lk_alignment_of(distances, needed) == needed;
    return whole ? (lk_text){"WHOLE"} : lk_real_text((double)x->strides[last]);
}

static void print_transfer(const printer *p, int i, const char *direction, const char *subscript)
{
    PRINT(p, "%s<%s>(x%d%s, ", direction, step_of(p, tensor_of(p, i)).text, i, subscript);
    print_address(p, i);
    PRINT(p, " + (");
    print_offset(p, tensor_of(p, i));
    PRINT(p, "));\n");
}

static void declare_packet(const printer *p, int i, const char *subscript)
{
    PRINT(p, "packet<%s, width> x%d%s;\n", lk_dtypes[tensor_of(p, i)->dtype].name, i, subscript);
}

/* `e` is the element that the packet at `r` begins with, and `c0`... are its coordinates. */
static void print_position(const printer *p, const char *r)
{
    const lk_shape *shape = &p->config->program->shape;
    int64_t strides[LK_MAX_RANK];
    lk_contiguous_strides(shape, strides);
    PRINT(p, "const index e = ((o * reduced + %s) * inner + i) * width;\n", r);
    for (int axis = 0; axis < shape->rank; axis++)
        PRINT(p, "const index c%d = e / %" PRId64 " %% %" PRId64 ";\n", axis, strides[axis],
              shape->dims[axis]);
}

static void print_value(const printer *p, int i)
{
    const lk_instruction *in = &p->code[i];
    const lk_tensor *x = tensor_of(p, i);
    if (in->action == LK_LOAD) {
        PRINT(p, "x%d%s.v[w]", i, is_loaded_early(p, i) ? "" : "[u]");
    } else if (in->action == LK_COMPUTE) {
        for (const char *c = formulas[in->op]; *c; c++)
            if (*c == '$')
                PRINT(p, "widen(v%d)", in->arguments[*++c - '0']);
            else
                fputc(*c, p->body);
    } else if (in->action == LK_LOAD_NUMBER) { /* by its bits, which is exact in any locale */
        PRINT(p, "%s(0x%" PRIx64 "ULL)", lk_is_real(in->dtype) ? "real" : "i64",
              (uint64_t)in->number.integer);
    } else {
        PRINT(p, "%" PRId64 "LL + w * %" PRId64 "LL + (i64)(", in->number.integer,
              x->strides[x->shape.rank - 1]);
        print_offset(p, x);
        PRINT(p, ")");
    }
}

static void print_instruction(const printer *p, int i)
{
    const lk_instruction *in = &p->code[i];
    if (in->action == LK_ACCUMULATE || in->action == LK_COMBINE) {
        PRINT(p, "sum%d.take(w, widen(v%d));\n", i, in->arguments[0]);
    } else if (in->action == LK_STORE) {
        PRINT(p, "x%d.v[w] = to<%s>(v%d);\n", i, lk_dtypes[tensor_of(p, i)->dtype].name,
              in->arguments[0]);
    } else {
        PRINT(p, "const auto v%d = to<%s>(", i, lk_dtypes[in->dtype].name);
        print_value(p, i);
        PRINT(p, ");\n");
    }
}

static void declare_sum(const printer *p, int i)
{
    const lk_instruction *in = &p->code[i];
    const char *kind = in->op == LK_ADD ? "total" : in->op == LK_MAX ? "largest" : "smallest";
    PRINT(p, "sums<%s, %s, width> sum%d;\n", kind, compute_type_name(in->dtype), i);
}

/* Completes `needed`, which names the pass's aims. What was combined earlier is there already. */
static bool find_needs(printer *p)
{
    bool any = false;
    for (int i = p->length - 1; i >= 0; i--)
        for (int a = 0; p->needed[i] && a < p->code[i].argument_count; a++) {
            int argument = p->code[i].arguments[a];
            p->needed[argument] |= p->code[argument].action != LK_COMBINE;
            any = true;
        }
    return any;
}

static void print_pass(printer *p, const char *start)
{
    if (!find_needs(p))
        return;
    PRINT(p, "%s, [&](auto several, index r) {\n", start);
    EACH (p, i)
        if (p->needed[i] && p->code[i].action == LK_LOAD && !is_loaded_early(p, i))
            declare_packet(p, i, "[several.count]");
    PRINT(p, "UNROLLED(u, several.count) {\n");
    print_position(p, "r + u * splits");
    EACH (p, i)
        if (p->needed[i] && p->code[i].action == LK_LOAD && !is_loaded_early(p, i))
            print_transfer(p, i, "read", "[u]");
    PRINT(p, "}\nUNROLLED(u, several.count) {\n");
    print_position(p, "r + u * splits");
    EACH (p, i)
        if (p->needed[i] && p->code[i].action == LK_STORE)
            declare_packet(p, i, "");
    PRINT(p, "UNROLLED(w, width) {\n");
    EACH (p, i)
        if (p->needed[i])
            print_instruction(p, i);
    PRINT(p, "}\n");
    EACH (p, i)
        if (p->needed[i] && p->code[i].action == LK_STORE)
            print_transfer(p, i, "write", "");
    PRINT(p, "}\n});\n");
}

/* Returns the last. */
static int number_passes(printer *p)
{
    int last = 0;
    EACH (p, i) {
        for (int a = 0; a < p->code[i].argument_count; a++) {
            int argument = p->code[i].arguments[a];
            p->passes[i] = (int)lk_imax(p->passes[i], p->passes[argument] +
                                                          (p->code[argument].action == LK_COMBINE));
        }
        last = (int)lk_imax(last, p->passes[i]);
    }
    return last;
}

/* Stores wait for the last pass, since they may replace what the others read. */
static void print_passes(printer *p)
{
    for (int pass = 0, last = number_passes(p); pass <= last; pass++) {
        EACH (p, i) {
            bool combines = p->code[i].action == LK_COMBINE && p->passes[i] == pass;
            p->needed[i] = combines || (pass == last && lk_writes_operand(&p->code[i]) &&
                                        !stores_for_the_row(p, i));
            if (combines)
                declare_sum(p, i);
        }
        print_pass(p, "if (inside) for_each_packet<index, at_once, reduced, splits>(first");
        EACH (p, i)
            if (p->code[i].action == LK_COMBINE && p->needed[i])
                PRINT(p, "const auto v%d = sum%d.joined().shared<1, team_size>().v[0];\n", i, i);
    }
    EACH (p, i)
        p->needed[i] = stores_for_the_row(p, i);
    print_pass(p, "if (inside) for_each_packet<index, 1, 1, 1>(first");
}

static void print_early_loads(const printer *p)
{
    EACH (p, i)
        if (is_loaded_early(p, i))
            declare_packet(p, i, "");
    PRINT(p, "if (inside) {\n");
    print_position(p, "first");
    EACH (p, i)
        if (is_loaded_early(p, i))
            print_transfer(p, i, "read", "");
    PRINT(p, "}\n");
}

/* Into an array [outer, chunks, inner], or by rows [teams, reduced]. */
static void print_sum_end(const printer *p, int i)
{
    const lk_program *program = p->config->program;
    if (program->by_rows)
        PRINT(p, "sum%d.put(first < reduced, team * reduced + first, ", i);
    else
        PRINT(p,
              "sum%d%s.shared<lanes, team_size>().put(member < lanes && i < inner && team < teams, "
              "team / tiles * inner + i, ",
              i, program->inner == 1 ? ".joined()" : "");
    print_address(p, i);
    PRINT(p, ");\n");
}

/* 32-bit arithmetic is much the faster, and serves while no count or offset comes near its end. */
static bool needs_wide_index(const lk_launch_config *s)
{
    int64_t largest = lk_imax(lk_shape_size(&s->program->shape), s->grid.blocks * s->grid.threads);
    for (int o = 0; o < s->operand_count; o++)
        largest = lk_imax(largest, lk_span_of(&s->operands[o].tensor));
    return largest > INT32_MAX;
}

static void print_geometry(const printer *p)
{
    const lk_launch_config *s = p->config;
    const struct {
        const char *name;
        int64_t value;
    } sizes[] = {{"width", s->width},           {"outer", s->outer},    {"reduced", s->reduced},
                 {"inner", s->inner},           {"lanes", s->lanes},    {"members", s->members},
                 {"tiles", s->tiles},           {"chunks", s->chunks},  {"teams", s->teams},
                 {"iterations", s->iterations}, {"at_once", s->at_once}};
    PRINT(p, "typedef %s index;\nconstexpr index", needs_wide_index(s) ? "u64" : "u32");
    for (int i = 0; i < LK_COUNT(sizes); i++)
        PRINT(p, " %s = %" PRId64 ",", sizes[i].name, sizes[i].value);
    PRINT(p, " team_size = lanes * members, splits = chunks * members;\n"
             "const index team = (index)THREAD / team_size, member = (index)THREAD %% team_size;\n"
             "const index i = team %% tiles * lanes + member %% lanes;\n"
             "const index first = team / tiles %% chunks * members + member / lanes;\n");
}

lk_status lk_gpu_print_launch(lk_gpu_module *module, const lk_kernel *kernel,
                              const lk_launch_config *config)
{
    const lk_program *program = config->program;
    const char *kind = program->by_rows ? "rows" : program->reduced > 1 ? "sums" : "map";
    LK_TRY(lk_module_begin(module, kind, config->grid));
    printer *p = &(printer){module->body, config, program->code, .length = program->length};
    print_geometry(p);
    EACH (p, i)
        if (p->code[i].action == LK_ACCUMULATE)
            declare_sum(p, i);
    PRINT(p, "ROLLED(iteration, iterations) {\n"
             "const index o = team / (tiles * chunks) + iteration * teams;\n"
             "const bool inside = o < outer && i < inner && first < reduced;\n");
    print_early_loads(p);
    print_passes(p);
    PRINT(p, "}\n");
    EACH (p, i)
        if (p->code[i].action == LK_ACCUMULATE)
            print_sum_end(p, i);
    return lk_module_end(module, kernel);
}
