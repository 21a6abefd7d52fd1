/* The faster forms of a linear map and of its activation give the written values and gradients. */
#include "tests/support/rig.h"

enum { ROWS = 9, WIDTH = 32, UNITS = 5, BATCH = 3, PICKS = 11, EXTRA = 4 };
enum { TABLE, WEIGHT, BIAS, OTHER, BETWEEN, VALUE };
typedef enum form { GATHERED, TIME_FIRST, JOINED, ONE_OUTPUT, ONE_INPUT, FORM_COUNT } form;

static lk_value integers(rig *r, lk_shape shape)
{
    return rig_input(r, LK_F32, shape, random_small_integers(lk_shape_size(&shape)));
}

/* Some indices are out of range, and none names the table's first row, which is NaN. */
static lk_value pick(rig *r, lk_value table)
{
    double indices[BATCH * PICKS];
    for (int i = 0; i < BATCH * PICKS; i++)
        indices[i] = i % 7 ? (double)random_integer(1, ROWS + 1) : -1 - i;
    return lk_gather(r->g, table, rig_input(r, LK_I64, LK_SHAPE(BATCH, PICKS), indices));
}

static lk_value build_input(rig *r, form how, lk_value table, lk_value other)
{
    switch (how) {
    case GATHERED: return pick(r, table);
    case TIME_FIRST: return lk_permute(r->g, pick(r, table), (const int[]){1, 0, 2});
    case JOINED: return lk_concat(r->g, (lk_value[]){pick(r, table), other, pick(r, table)}, 3, 2);
    case ONE_OUTPUT: return other;
    default: return lk_slice(r->g, other, 2, 1, 1);
    }
}

/* Keeps the gradients by the first `count` of the values, and the result. Returns its node. */
static lk_value build(rig *r, form how, int count, lk_value *kept)
{
    seed_random(how);
    double *table = random_small_integers((int64_t)ROWS * WIDTH);
    table[0] = NAN;
    lk_value v[VALUE] = {[TABLE] = rig_input(r, LK_F32, LK_SHAPE(ROWS, WIDTH), table)};
    v[OTHER] = integers(r, LK_SHAPE(BATCH, PICKS, EXTRA));
    v[BETWEEN] = lk_alias(r->g, build_input(r, how, v[TABLE], v[OTHER]));
    v[WEIGHT] = integers(r, LK_SHAPE(how == ONE_OUTPUT ? 1 : UNITS, lk_dim(v[BETWEEN], -1)));
    v[BIAS] = integers(r, LK_SHAPE(lk_dim(v[WEIGHT], 0)));
    lk_value y = lk_linear(r->g, v[BETWEEN], v[WEIGHT], v[BIAS]);
    kept[VALUE] = rig_keep(r, y);
    lk_value both = lk_add(r->g, lk_sum_all(r->g, v[TABLE]), lk_sum_all(r->g, v[OTHER]));
    lk_value loss = lk_add(r->g, lk_mul(r->g, y, integers(r, y->shape)), both);
    rig_keep_gradients(r, loss, v, count, kept);
    rig_run(r);
    return y;
}

static void compare(int count)
{
    for (form how = 0; how < FORM_COUNT; how++) {
        rig fast = rig_open(2), plain = rig_open_reference();
        fast.g->rewrites = fast.device->poison = true;
        lk_value got[VALUE + 1] = {0}, expected[VALUE + 1] = {0};
        assert_int_not_equal(build(&fast, how, count, got)->base->op, LK_OP_MATMUL);
        build(&plain, how, count, expected);
        for (int i = 0; i <= VALUE; i++) {
            note_case("value %d of form %d", i, how);
            if (got[i])
                assert_same(rig_read(&fast, got[i]), rig_read(&plain, expected[i]),
                            lk_size(got[i]));
        }
        rig_close(&fast);
        rig_close(&plain);
    }
}

static void gradients_by_the_parameters_agree(void)
{
    compare(BETWEEN);
}

static void a_bypassed_value_still_has_its_gradient(void)
{
    compare(BETWEEN + 1);
}

static lk_value quartic(lk_graph *g, lk_value x)
{
    return lk_square(g, lk_square(g, x));
}

static lk_value step(lk_graph *g, lk_value *states, void *weight)
{
    return *states =
               lk_clamp(g, lk_recomputed(g, quartic, lk_matmul(g, *states, weight, NULL)), -2, 17);
}

/* Of a second derivative and of a loop. Returns how many inputs the activation's node has. */
static int activate(rig *r, lk_value *kept)
{
    seed_random(1);
    lk_graph *g = r->g;
    lk_value v[2], slope = NULL;
    for (int i = 0; i < 2; i++)
        v[i] = rig_input(r, LK_F64, LK_SHAPE(EXTRA, EXTRA),
                         random_reals(EXTRA * (int64_t)EXTRA, -1, 1));
    lk_value y = lk_recomputed(g, quartic, lk_matmul(g, v[0], v[1], NULL));
    lk_pull_back(g, y, y, v, 1, &slope);
    lk_value states = lk_scan(g, &(lk_recurrence){2, false, v, 1, step, (void *)v[1]});
    rig_keep_gradients(r, lk_add(g, lk_square(g, slope), states), v, 2, kept);
    rig_run(r);
    return y->input_count;
}

static void a_kept_derivative_gives_the_same_gradients(void)
{
    rig fast = rig_open(1), plain = rig_open_reference();
    fast.g->rewrites = fast.device->poison = true;
    lk_value got[2], expected[2];
    int written = activate(&plain, expected);
    assert_int_equal(activate(&fast, got), written + 1);
    for (int i = 0; i < 2; i++)
        assert_close(rig_read(&fast, got[i]), rig_read(&plain, expected[i]), lk_size(got[i]),
                     1e-13);
    rig_close(&fast);
    rig_close(&plain);
}

int main(void)
{
    TEST(gradients_by_the_parameters_agree);
    TEST(a_bypassed_value_still_has_its_gradient);
    TEST(a_kept_derivative_gives_the_same_gradients);
    return run_added_tests();
}
