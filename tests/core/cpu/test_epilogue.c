/* A matmul and the program after it give the same as one kernel, however the rows are cut. */
#include "tests/support/rig.h"

enum { DEPTH = 5, GATES = 2, STEPS = 3, RESULTS = 2 };

typedef enum form {
    IN_PLACE,
    PRODUCT_KEPT,
    COLUMN_SUMS,
    ROW_SUMS,
    SLICES,
    BATCHED,
    AFTER_ANOTHER_PROGRAM,
    RECURRENT,
    FIRST_UNFUSED,
    TRANSPOSED = FIRST_UNFUSED,
    SHIFTED,
    OVERWRITES_B,
    FORM_COUNT
} form;

static lk_value integers(rig *r, lk_shape shape)
{
    return rig_input(r, LK_F32, shape, random_small_integers(lk_shape_size(&shape)));
}

static lk_value gated(lk_graph *g, lk_value product)
{
    lk_value gates[GATES];
    lk_split(g, product, 1, GATES, gates);
    return lk_clamp(g, lk_sub(g, gates[0], gates[1]), -9, 9);
}

static lk_value step(lk_graph *g, lk_value *states, void *weight)
{
    return *states = gated(g, lk_matmul(g, *states, weight, NULL));
}

static lk_value recur(rig *r, int64_t rows, int64_t columns)
{
    lk_value state = integers(r, LK_SHAPE(rows, columns / GATES));
    lk_value weight = integers(r, LK_SHAPE(columns / GATES, columns));
    return lk_scan(r->g, &(lk_recurrence){STEPS, false, &state, 1, step, (void *)weight});
}

/* Whole numbers, so that sums are exact. */
static void build(rig *r, form how, int64_t rows, int64_t columns, lk_value *kept)
{
    lk_graph *g = r->g;
    seed_random(how);
    lk_value a = integers(r, LK_SHAPE(rows, DEPTH)), b = integers(r, LK_SHAPE(DEPTH, columns));
    lk_value c = lk_matmul(g, a, b, integers(r, LK_SHAPE(columns))), y = NULL;
    if (how == BATCHED)
        c = lk_matmul(g, integers(r, LK_SHAPE(rows, 3, DEPTH)),
                      integers(r, LK_SHAPE(rows, DEPTH, columns)), NULL);
    if (how == AFTER_ANOTHER_PROGRAM)
        kept[1] = rig_keep(r, lk_neg(g, a));
    lk_value other = integers(r, c->shape);
    switch (how) {
    case COLUMN_SUMS: y = lk_sum(g, lk_max(g, c, other), LK_AXIS(0)); break;
    case ROW_SUMS: y = lk_sub(g, c, lk_sum(g, lk_max(g, c, other), LK_AXIS(1))); break;
    case SLICES: y = gated(g, c); break;
    case RECURRENT: y = recur(r, rows, columns); break;
    case TRANSPOSED: y = lk_neg(g, lk_transpose(g, c)); break;
    case SHIFTED:
        y = lk_sub(g, lk_slice(g, c, 0, 1, rows - 1), lk_slice(g, c, 0, 0, rows - 1));
        break;
    case OVERWRITES_B: lk_assign(g, kept[1] = b, y = lk_neg(g, lk_slice(g, c, 0, 0, DEPTH))); break;
    default: y = lk_max(g, c, other);
    }
    kept[0] = rig_keep(r, lk_all_reduce(g, y)); /* which makes y a temporary */
    if (how == PRODUCT_KEPT)
        kept[1] = rig_keep(r, lk_transpose(g, c));
    rig_run(r);
}

static bool has_epilogue(const rig *r)
{
    int count = 0;
    const lk_kernel *kernels = lk_plan_kernels(r->plan, &count);
    LK_EACH (kernel, kernels, count)
        if (kernel->matmul_operands)
            return true;
    return false;
}

static void compare(form how, int64_t rows, int64_t columns)
{
    rig plain = rig_open_reference();
    lk_value expected[RESULTS] = {0};
    build(&plain, how, rows, columns, expected);
    for (int threads = 1; threads <= 3; threads += 2) {
        note_case("form %d of %d x %d on %d threads", how, (int)rows, (int)columns, threads);
        rig fused = rig_open(threads);
        fused.device->poison = true;
        lk_value got[RESULTS] = {0};
        build(&fused, how, rows, columns, got);
        assert_int_equal(has_epilogue(&fused), how < FIRST_UNFUSED);
        for (int i = 0; i < RESULTS && got[i]; i++)
            assert_same(rig_read(&fused, got[i]), rig_read(&plain, expected[i]), lk_size(got[i]));
        rig_close(&fused);
    }
    rig_close(&plain);
    lk_region_free(&test_region);
}

static void fused_equals_unfused(void)
{
    static const int64_t sizes[][2] = {{DEPTH, 4}, {3001, 10}, {700, 64}, {601, 192}, {97, 250}};
    for (form how = 0; how < FORM_COUNT; how++)
        for (int i = 0; i < LK_COUNT(sizes); i++)
            compare(how, sizes[i][0], sizes[i][1]);
}

int main(void)
{
    TEST_ON_EACH_ISA(fused_equals_unfused);
    return run_added_tests();
}
