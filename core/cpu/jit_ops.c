/* The instructions for each op of a chain, as `apply` in simd/chain.inc defines it. A result
 * may replace an argument. */
#include "core/cpu/approximations.h"
#include "core/cpu/jit.h"

enum { FIRST = LK_JIT_REGISTERS, SECOND, CONSTANT };

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares its argument */
#define EACH_VECTOR(v) for (int v = 0; (v) < LK_JIT_VECTORS; (v)++)

/* They lie together, at rax. */
typedef struct constants {
    lk_assembler *a;
    const char *base;
} constants;

static constants point_at(lk_assembler *a, const void *base)
{
    lk_x86_bytes(a, "\x48\xB8"); /* mov rax, ... */
    lk_x86_number(a, (uintptr_t)base, 8);
    return (constants){a, base};
}

static int broadcast(constants c, int to, const void *number)
{
    lk_x86_broadcast(c.a, to, LK_AT_RAX + (int)((const char *)number - c.base));
    return to;
}

static void compute(lk_assembler *a, lk_x86_op op, int to, int x, int y)
{
    EACH_VECTOR (v)
        lk_x86_compute(a, op, lk_jit_vector(a, to, v), lk_jit_vector(a, x, v),
                       lk_jit_vector(a, y, v));
}

static void within(constants c, int to, int x, const float *range)
{
    compute(c.a, LK_X86_MIN, to, broadcast(c, CONSTANT, &range[1]), x);
    compute(c.a, LK_X86_MAX, to, broadcast(c, CONSTANT, &range[0]), to);
}

static int polynomial(constants c, const lk_polynomial *p, int to, int x)
{
    EACH_VECTOR (v)
        broadcast(c, to + v, &p->coefficients[0]);
    for (int i = 1; i < p->terms; i++)
        compute(c.a, LK_X86_MULTIPLY_ADD, to, x, broadcast(c, CONSTANT, &p->coefficients[i]));
    return to;
}

static void exponential(lk_assembler *a, int to, int x, int shifted, int n)
{
    constants c = point_at(a, &lk_exp_fit);
    within(c, to, x, lk_exp_fit.range);
    EACH_VECTOR (v)
        broadcast(c, shifted + v, &lk_exp_fit.log2_e);
    compute(a, LK_X86_MULTIPLY_ADD, shifted, to, broadcast(c, CONSTANT, &lk_exp_fit.rounds));
    compute(a, LK_X86_SUB, n, shifted, CONSTANT);
    for (int part = 0; part < 2; part++)
        compute(a, LK_X86_ADD_PRODUCT, to, n, broadcast(c, CONSTANT, &lk_exp_fit.minus_ln2[part]));
    EACH_VECTOR (v)
        lk_x86_shift_left(a, shifted + v, 23);
    compute(a, LK_X86_MUL, to, polynomial(c, &lk_exp_fit.series, n, to), shifted);
}

static void rational(lk_assembler *a, const lk_rational *fit, int to, int x, int square, int sum)
{
    constants c = point_at(a, fit);
    within(c, to, x, fit->range);
    compute(a, LK_X86_MUL, square, to, to);
    compute(a, LK_X86_MUL, to, to, polynomial(c, &fit->p, sum, square));
    compute(a, LK_X86_DIV, to, to, polynomial(c, &fit->q, sum, square));
    within(c, to, to, fit->bounds);
}

void lk_jit_approximate(lk_assembler *a, lk_scalar_op op, int to, int x, const int *spares)
{
    if (op == LK_EXP)
        exponential(a, to, x, spares[0], spares[1]);
    else
        rational(a, op == LK_TANH ? &lk_tanh_fit : &lk_erf_fit, to, x, spares[0], spares[1]);
}

static int in_register(lk_assembler *a, int operand)
{
    if (operand < LK_AT_RAX)
        return operand;
    lk_x86_load(a, FIRST, operand);
    return FIRST;
}

static void apply(lk_assembler *a, lk_scalar_op op, int to, int x, int y, int z)
{
    static const lk_x86_op arithmetic[LK_SCALAR_OP_COUNT] = {
        [LK_ADD] = LK_X86_ADD, [LK_SUB] = LK_X86_SUB, [LK_MUL] = LK_X86_MUL, [LK_DIV] = LK_X86_DIV};
    switch (op) {
    case LK_NEG: lk_x86_compute(a, LK_X86_XOR, to, CONSTANT, x); break;
    case LK_ABS: lk_x86_compute(a, LK_X86_AND_NOT, to, CONSTANT, x); break;
    case LK_SQRT: lk_x86_compute(a, LK_X86_SQRT, to, 0, x); break;
    case LK_MAX:
    case LK_MIN:
        x = in_register(a, x), y = in_register(a, y); /* one of them is in one already */
        lk_x86_compare(a, op == LK_MAX ? LK_X86_GREATER : LK_X86_LESS, x, y);
        lk_x86_blend(a, SECOND, y, x);
        lk_x86_compare(a, LK_X86_NOT_EQUAL, x, x);
        lk_x86_blend(a, to, SECOND, x);
        break;
    case LK_LESS:
    case LK_EQUAL:
        lk_x86_compare(a, op == LK_LESS ? LK_X86_LESS : LK_X86_EQUAL, in_register(a, x), y);
        lk_x86_blend(a, to, SECOND, CONSTANT);
        break;
    case LK_SELECT:
        lk_x86_compare(a, LK_X86_NOT_EQUAL, SECOND, x);
        lk_x86_blend(a, to, in_register(a, z), y);
        break;
    default: lk_x86_compute(a, arithmetic[op], to, in_register(a, x), y);
    }
}

/* A zero in SECOND, and a one or a sign bit in CONSTANT. */
void lk_jit_set_constants(lk_assembler *a, lk_scalar_op op)
{
    static const float floats[] = {-0.0F, 1};
    static const double doubles[] = {-0.0, 1};
    bool compares = op == LK_LESS || op == LK_EQUAL;
    const void *number = a->lane_bytes == 4 ? (const void *)&floats[compares] : &doubles[compares];
    if (compares || op == LK_SELECT)
        lk_x86_compute(a, LK_X86_XOR, SECOND, SECOND, SECOND);
    if (compares || op == LK_NEG || op == LK_ABS)
        broadcast(point_at(a, number), CONSTANT, number);
}

void lk_jit_apply(lk_assembler *a, lk_scalar_op op, int to, int x, int y, int z)
{
    EACH_VECTOR (v)
        apply(a, op, to + v, lk_jit_vector(a, x, v), lk_jit_vector(a, y, v),
              lk_jit_vector(a, z, v));
}
