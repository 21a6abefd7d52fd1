/* Scatter-add against a plain loop. */
#include "tests/support/rig.h"

/* Indices run from -1 to `rows`, so some are out of range. The share `repeated` of them are equal.
 */
static void check(lk_dtype dtype, int64_t count, int64_t rows, int64_t width, double repeated)
{
    note_case("%d indices into [%d, %d]", (int)count, (int)rows, (int)width);
    double *indices = random_reals(count, 0, 1), *terms = random_small_integers(count * width);
    double *expected = zeros(rows * width);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = indices[i] < repeated ? rows / 2 : random_integer(-1, rows);
        indices[i] = (double)row;
        for (int64_t column = 0; row >= 0 && row < rows && column < width; column++)
            expected[row * width + column] += terms[i * width + column];
    }
    rig r = rig_open(1);
    r.device->poison = true;
    lk_value table = lk_scatter(r.g, rig_input(&r, dtype, LK_SHAPE(count, width), terms),
                                rig_input(&r, LK_I64, LK_SHAPE(count), indices), rows);
    assert_same(rig_evaluate(&r, table), expected, rows * width);
    rig_close(&r);
}

/* A GPU sorts runs of 64, 512, 4096... indices, and adds blocks of 32, 1024, 32768... rows. */
static void sums_around_the_limits_of_runs_and_blocks(void)
{
    check(LK_F32, 1, 1, 1, 1);
    check(LK_F32, 32, 3, 2, 1);
    check(LK_F64, 64, 100, 3, 0);
    check(LK_F32, 65, 2, 5, 0);
    check(LK_F64, 513, 7, 1, 0.5);
    check(LK_F32, 1024, 1, 3, 1);
    check(LK_I64, 4097, 300, 2, 0.7);
    check(LK_F32, 70001, 5000, 1, 0.95);
}

static void rows_are_added_in_their_order(void)
{
    rig r = rig_open(1);
    lk_value terms =
        rig_input(&r, LK_F32, LK_SHAPE(6, 1), (double[]){0x1p30, 1, -0x1p30, 0x1p30, 1, -0x1p30});
    lk_value indices = rig_input(&r, LK_I64, LK_SHAPE(6), (double[]){1, 0, 1, 0, 1, 0});
    double expected[] = {0, 1};
    assert_same(rig_evaluate(&r, lk_scatter(r.g, terms, indices, 2)), expected, 2);
    rig_close(&r);
}

int main(void)
{
    TEST(sums_around_the_limits_of_runs_and_blocks);
    TEST(rows_are_added_in_their_order);
    return run_added_tests();
}
