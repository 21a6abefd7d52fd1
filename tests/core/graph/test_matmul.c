/* The matmul against three loops. */
#include "tests/support/rig.h"

/* A window on a wider matrix, so that its leading dimension is not its length. */
static lk_value operand(rig *r, lk_dtype dtype, const double *values, lk_shape shape,
                        bool transposed)
{
    int64_t rows = shape.dims[transposed], length = shape.dims[!transposed], pitch = length + 3;
    double *stored = zeros(rows * pitch);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = -1; j < pitch - 1; j++)
            stored[i * pitch + j + 1] =
                j < 0 || j >= length ? NAN : values[transposed ? j * rows + i : i * length + j];
    lk_value x = lk_slice(r->g, rig_input(r, dtype, LK_SHAPE(rows, pitch), stored), 1, 1, length);
    return transposed ? lk_transpose(r->g, x) : x;
}

static void check_every_form(int m, int k, int n)
{
    int64_t size = (int64_t)m * n;
    double *a = random_small_integers((int64_t)m * k), *b = random_small_integers((int64_t)k * n);
    double *bias = random_small_integers(n), *plain = zeros(size), *biased = zeros(size);
    for (int i = 0; i < m; i++)
        for (int p = 0; p < k; p++)
            for (int j = 0; j < n; j++)
                plain[i * n + j] += a[i * k + p] * b[p * n + j];
    for (int64_t i = 0; i < size; i++)
        biased[i] = plain[i] + bias[i % n];

    for (int form = 0; form < 8; form++) {
        lk_dtype dtype = form & 4 ? LK_F64 : LK_F32;
        note_case("%d x %d x %d, form %d", m, k, n, form);
        rig r = rig_open(1);
        lk_value left = operand(&r, dtype, a, LK_SHAPE(m, k), form & 1);
        lk_value right = operand(&r, dtype, b, LK_SHAPE(k, n), form & 2);
        lk_value row = rig_input(&r, dtype, LK_SHAPE(n), bias);
        assert_same(rig_evaluate(&r, lk_matmul(r.g, left, right, NULL)), plain, size);
        assert_same(rig_evaluate(&r, lk_matmul(r.g, left, right, row)), biased, size);
        rig_close(&r);
    }
}

static void small_products_of_every_width(void)
{
    for (int n = 1; n <= 67; n += tests_a_gpu() ? 11 : 1)
        check_every_form((int)random_integer(1, 14), (int)random_integer(1, 9), n);
}

static void thin_products_across_blocks_and_panel_depths(void)
{
    check_every_form(385, 3, 530);
    check_every_form(771, 5, 1);
    check_every_form(7, 512, 33);
    check_every_form(13, 1027, 70);
    check_every_form(571, 513, 17);
    check_every_form(19, 513, 509);
}

/* The portable instruction set hands these to OpenBLAS, where that is fit. */
static void large_products(void)
{
    check_every_form(261, 259, 263);
    check_every_form(65, 500, 530);
}

static lk_value multiply_state(lk_graph *g, lk_value *state, void *weight)
{
    return *state = lk_matmul(g, *state, weight, NULL);
}

/* The weight moves each element one column on. It spans several slabs and blocks, and its last
 * panel is partial. */
static void a_weight_stays_packed_through_a_scan(void)
{
    enum { ROWS = 3, WIDTH = 541, STEPS = 4 };
    double *x = random_small_integers(ROWS * (int64_t)WIDTH),
           *shift = zeros(WIDTH * (int64_t)WIDTH);
    double expected[STEPS][ROWS][WIDTH];
    for (int j = 0; j < WIDTH; j++) {
        shift[j * WIDTH + (j + 1) % WIDTH] = 1;
        for (int i = 0; i < STEPS * ROWS; i++)
            expected[i / ROWS][i % ROWS][(j + 1 + i / ROWS) % WIDTH] = x[i % ROWS * WIDTH + j];
    }
    for (int form = 0; form < 4; form++) {
        rig r = rig_open(1 + form / 2);
        lk_value state = rig_input(&r, LK_F32, LK_SHAPE(ROWS, WIDTH), x);
        lk_value weight = operand(&r, LK_F32, shift, LK_SHAPE(WIDTH, WIDTH), form % 2);
        lk_value y = lk_scan(r.g, &(lk_recurrence){.steps = STEPS,
                                                   .states = &state,
                                                   .state_count = 1,
                                                   .body = multiply_state,
                                                   .context = (void *)weight});
        assert_same(rig_evaluate(&r, y), (double *)expected, lk_size(y));
        rig_close(&r);
    }
}

static void an_empty_batch_gives_gradients_of_zero(void)
{
    rig r = rig_open(1);
    lk_value in[] = {rig_input(&r, LK_F32, LK_SHAPE(0, 3), NULL),
                     rig_input(&r, LK_F32, LK_SHAPE(3, 5), NULL),
                     rig_input(&r, LK_F32, LK_SHAPE(5), NULL)};
    lk_value gradients[3];
    rig_keep_gradients(&r, lk_tanh(r.g, lk_matmul(r.g, in[0], in[1], in[2])), in, 3, gradients);
    rig_run(&r);
    assert_same(rig_read(&r, gradients[1]), zeros(15), 15);
    assert_same(rig_read(&r, gradients[2]), zeros(5), 5);
    rig_close(&r);
}

int main(void)
{
    TEST_ON_EACH_ISA(small_products_of_every_width);
    TEST_ON_EACH_ISA(thin_products_across_blocks_and_panel_depths);
    TEST_ON_EACH_ISA(large_products);
    TEST_ON_EACH_ISA(a_weight_stays_packed_through_a_scan);
    TEST(an_empty_batch_gives_gradients_of_zero);
    return run_added_tests();
}
