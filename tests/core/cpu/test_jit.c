/* Compiled chains give the bits of the interpreter. */
#include "core/cpu/cpu.h"
#include "core/cpu/jit.h"
#include "tests/support/rig.h"

#include <string.h>

enum { INPUTS = 3, STEPS = 60 };

static const double specials[] = {NAN, INFINITY, -INFINITY, 0, -0.0, 1, -1, 1e-40, 1e30};

static lk_value random_op(lk_graph *g, lk_value a, lk_value b, lk_value c)
{
    static lk_value (*const unary[])(lk_graph *, lk_value) = {lk_neg, lk_abs,  lk_sqrt, lk_square,
                                                              lk_exp, lk_tanh, lk_erf,  lk_sin};
    static lk_value (*const binary[])(lk_graph *, lk_value, lk_value) = {
        lk_add, lk_sub, lk_mul, lk_div, lk_max, lk_min, lk_less, lk_equal};
    switch (random_integer(0, 6)) {
    case 0: return lk_select(g, a, b, c);
    case 1: return lk_sub(g, lk_like(g, a, 0.5), a);
    case 2:
    case 3: return unary[random_integer(0, LK_COUNT(unary) - 1)](g, a);
    default: return binary[random_integer(0, LK_COUNT(binary) - 1)](g, a, b);
    }
}

/* Returns how many results it has kept. */
static int run_random_program(rig *r, int seed, lk_value *results)
{
    seed_random(seed);
    int64_t rows = random_integer(40, 60), columns = random_integer(90, 300);
    const lk_shape shapes[] = {LK_SHAPE(rows, columns), LK_SHAPE(rows, 1), LK_SHAPE(columns)};
    lk_value values[INPUTS + STEPS];
    int count = 0, kept = 0;
    for (; count < INPUTS; count++) {
        lk_shape shape = shapes[count ? random_integer(0, 2) : 0];
        double *x = random_reals(lk_shape_size(&shape), -3, 3);
        for (int64_t i = 0; i < lk_shape_size(&shape); i += random_integer(1, 20))
            x[i] = specials[random_integer(0, LK_COUNT(specials) - 1)];
        lk_value input = rig_input(r, seed % 2 ? LK_F32 : LK_F64, shape, x);
        values[count] = lk_expand(r->g, input, shapes[0]);
    }
    for (; count < INPUTS + STEPS; count++) {
        lk_value picked[3];
        for (int i = 0; i < 3; i++)
            picked[i] = values[random_integer(0, 1) ? count - 1 : random_integer(0, count - 1)];
        values[count] = random_op(r->g, picked[0], picked[1], picked[2]);
    }
    for (int i = INPUTS; i < count; i += (int)random_integer(1, 6))
        results[kept++] = rig_keep(r, values[i]);
    results[kept++] = rig_keep(r, lk_sum(r->g, lk_tanh(r->g, values[count - 1]), 1 + seed / 2 % 2));
    rig_run(r);
    return kept;
}

static void compiled_equals_interpreted(void)
{
    for (int seed = 0; seed < 60; seed++) {
        note_case("seed %d", seed);
        rig compiled = rig_open(2), interpreted = rig_open(1);
        interpreted.device->interprets = true;
        lk_value got[STEPS + 1], expected[STEPS + 1];
        int count = run_random_program(&compiled, seed, got);
        run_random_program(&interpreted, seed, expected);
        for (int i = 0; i < count; i++) {
            double *x = rig_read(&compiled, got[i]), *y = rig_read(&interpreted, expected[i]);
            for (int64_t j = 0; j < lk_size(got[i]); j++)
                if (isnan(y[j]) ? !isnan(x[j]) : x[j] != y[j] || !signbit(x[j]) != !signbit(y[j]))
                    fail_test("result %d has %a, not %a", i, x[j], y[j]);
        }
        rig_close(&compiled);
        rig_close(&interpreted);
        lk_region_free(&test_region);
    }
}

static bool is_compiled(const rig *r, int64_t size)
{
    lk_graph g = {0};
    lk_value x = lk_input(&g, NULL, LK_F32, LK_SHAPE(size));
    lk_assign(&g, x, lk_tanh(&g, x));
    lk_plan *plan = NULL;
    assert_ok(lk_plan_create(r->device, &g, &plan));
    int count = 0;
    bool is = lk_chains_of(lk_plan_kernels(plan, &count))[1].compiled != NULL;
    lk_plan_free(plan);
    lk_graph_free(&g);
    return is;
}

static void large_plans_are_compiled(void)
{
    rig r = rig_open(1);
    assert_false(is_compiled(&r, 16));
    assert_int_equal(is_compiled(&r, 1 << 16),
                     strcmp(((lk_cpu *)r.device)->instructions->name, "portable") != 0);
    rig_close(&r);
}

static const lk_simd *true_simd;
static int spoiled_kind;

/* An interpreter that is wrong in the last element of one kind of link. */
static void run_spoiled_chain(const lk_link *chain, const void *const *values, int64_t first,
                              int64_t end)
{
    bool spoils = false;
    for (const lk_link *link = chain; link->kind != LK_LINK_END; link++)
        spoils |= link->kind == spoiled_kind;
    true_simd->run_chain(chain, values, first, end - spoils);
}

static void code_that_differs_is_not_used(void)
{
    static const int kinds[] = {LK_LINK(LK_NEG, 0), LK_LINK(LK_MIN, 1), LK_LINK(LK_SELECT, 2),
                                LK_LINK_SQUARE};
    for (int i = 0; i < 2 * LK_COUNT(kinds); i++) {
        rig r = rig_open(1);
        lk_cpu *cpu = (lk_cpu *)r.device;
        lk_dtype dtype = i % 2 ? LK_F32 : LK_F64;
        lk_instruction_set set = *cpu->instructions;
        lk_simd spoiled = *(true_simd = set.by_type[dtype]);
        spoiled.run_chain = run_spoiled_chain;
        spoiled_kind = kinds[i / 2];
        set.by_type[dtype] = &spoiled;
        cpu->instructions = &set;
        assert_false(is_compiled(&r, 1 << 16));
        rig_close(&r);
    }
}

int main(void)
{
    TEST_ON_EACH_ISA(compiled_equals_interpreted);
    TEST_ON_EACH_ISA(large_plans_are_compiled);
    TEST(code_that_differs_is_not_used);
    return run_added_tests();
}
