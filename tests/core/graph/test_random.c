#include "core/base/random.h"
#include "tests/support/rig.h"

/* From the known answers for philox4x32-10 that come with Random123. */
static void philox_gives_the_published_answers(void)
{
    assert_int_equal(lk_philox(0, 0, 0), 0xe169c58d6627e8d5);
    assert_int_equal(lk_philox(UINT64_MAX, UINT64_MAX, UINT64_MAX), 0x41c83b0e408f276d);
    assert_int_equal(lk_philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88),
                     0x94fdccebd16cfe09);
}

static void keys_differ_by_name_and_seed(void)
{
    assert_int_not_equal(lk_random_key(0, "ab"), lk_random_key(0, "ba"));
    assert_int_not_equal(lk_random_key(0, "ab"), lk_random_key(1, "ab"));
}

static double *draw(lk_dtype dtype, int64_t key, int64_t stream, int64_t count)
{
    rig r = rig_open(1);
    lk_value index = lk_index(r.g, LK_SHAPE(count));
    double *draws = rig_evaluate(
        &r, lk_uniform(r.g, dtype, lk_integer(r.g, key), lk_integer(r.g, stream), index));
    rig_close(&r);
    return draws;
}

static void a_draw_is_philox_of_its_counters(void)
{
    enum { COUNT = 1031 };
    double *expected = zeros(COUNT);
    for (int i = 0; i < COUNT; i++)
        expected[i] = (double)(lk_philox((uint64_t)-5, INT64_MAX, i) >> 11) * 0x1p-53;
    assert_same(draw(LK_F64, -5, INT64_MAX, COUNT), expected, COUNT);
    assert_close(draw(LK_F32, -5, INT64_MAX, COUNT), expected, COUNT, 0x1p-24);
}

static void draws_are_uniform_and_streams_independent(void)
{
    enum { SIDE = 10, CELLS = SIDE * SIDE, EACH = 1000, COUNT = CELLS * EACH };
    double *a = draw(LK_F32, 7, 0, COUNT), *b = draw(LK_F32, 7, 1, COUNT), *cells = zeros(CELLS);
    for (int i = 0; i < COUNT; i++) {
        assert_true(a[i] >= 0 && a[i] < 1 && b[i] >= 0 && b[i] < 1);
        cells[(int)(a[i] * SIDE) * SIDE + (int)(b[i] * SIDE)]++;
    }
    double chi_square = 0;
    for (int i = 0; i < CELLS; i++)
        chi_square += pow(cells[i] - EACH, 2) / EACH;
    assert_in_range(chi_square, 50, 160); /* 99 on average, give or take 14 */
}

int main(void)
{
    TEST(philox_gives_the_published_answers);
    TEST(keys_differ_by_name_and_seed);
    TEST_ON_EACH_ISA(a_draw_is_philox_of_its_counters);
    TEST(draws_are_uniform_and_streams_independent);
    return run_added_tests();
}
