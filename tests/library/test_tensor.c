/* Tensors and graphs, through the public API. The known values are those of ND4J's own tests. */
#include "core/base/tensor.h"
#include "lockstep/lockstep.h"
#include "tests/library/allocations.h"
#include "tests/support/test.h"

#include <fenv.h>
#include <pthread.h>

static lk_workspace *w;

static lk_tensor *range(lk_dtype dtype, lk_shape shape)
{
    int64_t count = lk_shape_size(&shape);
    return lk_tensor_reshape(w, lk_tensor_linspace(w, dtype, 1, (double)count, count), shape);
}

static double *values_of(const lk_tensor *x)
{
    assert_ok(lk_workspace_status(w));
    lk_shape shape = lk_tensor_shape(x);
    double *values = zeros(lk_shape_size(&shape));
    for (int64_t i = 0; i < lk_shape_size(&shape); i++)
        values[i] = lk_tensor_at(w, x, i);
    return values;
}

#define assert_values(x, tolerance, ...)                                                       \
    assert_close(values_of(x), ((double[]){__VA_ARGS__}), LK_COUNT(((double[]){__VA_ARGS__})), \
                 tolerance)

static void known_sums_and_norms(void)
{
    assert_values(lk_tensor_norm(w, range(LK_F64, LK_SHAPE(2, 4)), LK_AXES(1), false, 2), 1e-9,
                  5.47722558, 13.19090596);
    assert_values(lk_tensor_sum(w, range(LK_F32, LK_SHAPE(150, 4)), LK_AXES(0), false), 0, 44850,
                  45000, 45150, 45300);
    lk_tensor *six =
        lk_tensor_sum(w, range(LK_F32, LK_SHAPE(1, 2, 2, 2, 2, 2)), LK_AXES(2, 3), false);
    assert_values(six, 0, 28, 32, 36, 40, 92, 96, 100, 104);
    assert_string_equal(lk_shape_text(lk_tensor_shape(six)).text, "[1, 2, 2, 2]");
    assert_values(lk_tensor_sum(w, range(LK_F32, LK_SHAPE(2, 2, 2)), LK_AXES(-1), false), 0, 3, 7,
                  11, 15);

    lk_tensor *even =
        lk_tensor_reshape(w, lk_tensor_linspace(w, LK_F32, 1, 1000, 128000), LK_SHAPE(128, 1000));
    const double *rows = values_of(lk_tensor_sum(w, even, LK_AXES(1), false));
    const double *columns = values_of(lk_tensor_sum(w, even, LK_AXES(0), false));
    assert_true(fabs(rows[0] - 4898.472) < 0.05 && fabs(rows[1] - 12703.220) < 0.05);
    assert_true(fabs(columns[0] - 63564.996) < 0.05 && fabs(columns[5] - 63569.990) < 0.05);
}

static void known_scatter_clip_and_is_max(void)
{
    float rows[] = {100, 101, 102, 200, 201, 202};
    lk_tensor *changed =
        lk_tensor_scatter_update(w, range(LK_F32, LK_SHAPE(10, 3)), 0,
                                 lk_tensor_wrap(w, (int[]){2, 5}, LK_I32, LK_SHAPE(2), LK_C_ORDER),
                                 lk_tensor_wrap(w, rows, LK_F32, LK_SHAPE(2, 3), LK_C_ORDER));
    for (int i = 0; i < 30; i++)
        assert_true(lk_tensor_at(w, changed, i) ==
                    (i / 3 == 2 || i / 3 == 5 ? rows[i / 15 * 3 + i % 3] : (float)i + 1));

    lk_tensor *x = lk_tensor_normal(w, LK_F64, LK_SHAPE(3, 5), 0);
    x = lk_tensor_divide(w, x, lk_tensor_norm(w, x, LK_AXES(1), true, 2));
    x = lk_tensor_multiply(
        w, x, lk_tensor_wrap(w, (double[]){1.1, 1, 0.9}, LK_F64, LK_SHAPE(3, 1), LK_C_ORDER));
    assert_values(
        lk_tensor_norm(w, lk_tensor_clip_by_norm(w, x, LK_AXES(1), 1), LK_AXES(1), false, 2), 1e-14,
        1, 1, 0.9);

    lk_tensor *view = lk_tensor_slice(w, x, 1, 0, 5, 2);
    assert_same(values_of(lk_tensor_is_max(w, view, LK_ALL_AXES)),
                values_of(lk_tensor_is_max(w, lk_tensor_copy(w, view), LK_ALL_AXES)), 9);
}

static void bytes_go_out_and_in_and_stay_aligned(void)
{
    for (lk_dtype dtype = 0; dtype < LK_UTF8; dtype++) {
        lk_tensor *x = lk_tensor_cast(w, lk_tensor_linspace(w, LK_F64, 0, 9, 10), dtype);
        assert_int_equal((uintptr_t)lk_tensor_data(x) % 64, 0);
        void *bytes = memcpy(zeros(10), lk_tensor_data(x), 10 * lk_dtypes[dtype].size);
        for (int i = 0; i < 10; i++)
            assert_true(lk_tensor_at(w, lk_tensor_wrap(w, bytes, dtype, LK_SHAPE(10), LK_C_ORDER),
                                     i) == (dtype == LK_BOOL ? i > 0 : i));
    }
    int stored[] = {1, 2, 3, 4, 5, 6};
    assert_values(lk_tensor_wrap(w, stored, LK_I32, LK_SHAPE(2, 3), LK_FORTRAN_ORDER), 0, 1, 3, 5,
                  2, 4, 6);
}

static lk_tensor *evaluate(const lk_tensor *symbol)
{
    lk_tensor *result = NULL;
    assert_ok(lk_function_run(lk_function_create(w, &symbol, 1, &result)));
    return result;
}

static lk_tensor *gradient_of(const lk_tensor *y, const lk_tensor *x)
{
    lk_tensor *gradient = NULL;
    assert_ok(lk_tensor_gradients(w, y, &x, 1, &gradient));
    return evaluate(gradient);
}

static void known_gradients(void)
{
    lk_tensor *values = range(LK_F64, LK_SHAPE(3, 4)), *x = lk_tensor_symbol(w, values);
    lk_tensor *upstream = range(LK_F64, LK_SHAPE(3, 1));
    lk_tensor *expected = lk_tensor_divide(w, lk_tensor_multiply(w, upstream, values),
                                           lk_tensor_norm(w, values, LK_AXES(1), true, 2));
    for (int keep = 0; keep < 2; keep++) {
        lk_tensor *y = lk_tensor_norm(w, x, LK_AXES(1), keep, 2);
        y = lk_tensor_multiply(w, y, lk_tensor_reshape(w, upstream, lk_tensor_shape(y)));
        assert_close(values_of(gradient_of(y, x)), values_of(expected), 12, 1e-14);
    }

    lk_tensor *flat = lk_tensor_symbol(w, lk_tensor_full(w, LK_F32, LK_SHAPE(1, 3), 7)),
              *bias = range(LK_F32, LK_SHAPE(3));
    lk_tensor *normed = lk_tensor_add(w, lk_tensor_standardize(w, flat, LK_AXES(1), 1e-4), bias);
    assert_values(evaluate(normed), 0, 1, 2, 3);
    assert_values(gradient_of(lk_tensor_multiply(w, normed, bias), flat), 1e-4, -100, 0, 100);
}

static void every_gradient_matches_differences(void)
{
    lk_tensor *a = lk_tensor_symbol(w, lk_tensor_uniform(w, LK_F64, LK_SHAPE(3, 5), 1));
    lk_tensor *b = lk_tensor_symbol(
        w, lk_tensor_permute(w, lk_tensor_normal(w, LK_F64, LK_SHAPE(5, 3), 2), LK_AXES(1, 0)));
    lk_tensor *picks = lk_tensor_wrap(w, (int[]){2, -1, 0}, LK_I32, LK_SHAPE(3), LK_C_ORDER);
    lk_tensor *results[] = {
        lk_tensor_power(w, a, b),
        lk_tensor_slice(w, a, 1, 1, 5, 3),
        lk_tensor_index(w, b, 0, -1),
        lk_tensor_maximum(w, a, b),
        lk_tensor_where(w, lk_tensor_less(w, a, b), a, lk_tensor_clip(w, b, -0.5, 0.5)),
        lk_tensor_min(w, b, LK_AXES(0), false),
        lk_tensor_variance(w, b, LK_ALL_AXES, true),
        lk_tensor_log_sum_exp(w, b, LK_AXES(0), false),
        lk_tensor_norm(w, b, LK_AXES(1), false, 3),
        lk_tensor_softmax(w, b, LK_AXES(0)),
        lk_tensor_standardize(w, b, LK_AXES(1), 0.1),
        lk_tensor_clip_by_norm(w, b, LK_AXES(1), 2),
        lk_tensor_matmul(w, lk_tensor_reshape(w, a, LK_SHAPE(3, 1, 5)),
                         lk_tensor_reshape(w, b, LK_SHAPE(3, 5, 1))),
        lk_tensor_tensordot(w, a, b, LK_AXES(0), LK_AXES(0)),
        lk_tensor_gather(w, a, 1, picks),
        lk_tensor_scatter_add(w, a, 0, picks, b),
        lk_tensor_scatter_update(w, a, 0, picks, b),
        lk_tensor_concatenate(w, (const lk_tensor *[]){a, b, a}, 3, 1),
    };
    double error = 0;
    for (int i = 0; i < LK_COUNT(results); i++) {
        note_case("result %d", i);
        lk_tensor *weights = lk_tensor_normal(w, LK_F64, lk_tensor_shape(results[i]), 3);
        assert_ok(lk_check_gradients(w, lk_tensor_multiply(w, results[i], weights),
                                     (const lk_tensor *[]){a, b}, 2, &error));
        assert_close(&error, &(double){0}, 1, 1e-7);
    }
    assert_ok(lk_check_gradients(w, lk_tensor_detach(w, a), (const lk_tensor *[]){a}, 1, &error));
    assert_close(&error, &(double){1}, 1, 1e-7);
    const lk_tensor *shared =
        lk_tensor_symbol(w, lk_tensor_broadcast(w, range(LK_F64, LK_SHAPE(1)), LK_SHAPE(3)));
    assert_invalid(lk_check_gradients(w, lk_tensor_tanh(w, shared), &shared, 1, &error),
                   "broadcast");
    assert_int_equal(lk_workspace_status(w), LK_INVALID);
}

static void loops_allocate_once(void)
{
    lk_tensor *x = lk_tensor_full(w, LK_F64, LK_SHAPE(300, 300), 1),
              *symbol = lk_tensor_symbol(w, x), *square = NULL;
    lk_function *f = lk_function_create(
        w, (const lk_tensor *[]){lk_tensor_multiply(w, symbol, symbol)}, 1, &square);
    for (int turn = 0; turn < 4; turn++) {
        allocations = 0;
        assert_ok(lk_workspace_enter(w));
        lk_tensor *mean = lk_tensor_mean(
            w, lk_tensor_matmul(w, x, lk_tensor_softmax(w, x, LK_AXES(0))), LK_AXES(1), true);
        lk_tensor_assign(w, x, lk_tensor_add(w, x, mean));
        assert_ok(lk_workspace_leave(w));
        assert_ok(lk_function_run(f));
        assert_true(turn == 0 || allocations == 0);
    }
    assert_values(square, 1e-12, 256);
}

static void a_workspace_keeps_its_first_failure_and_goes_on(void)
{
    lk_tensor *x = lk_tensor_symbol(w, range(LK_F32, LK_SHAPE(2, 3)));
    assert_null(lk_tensor_exp(w, lk_tensor_matmul(w, x, x)));
    assert_invalid(lk_workspace_status(w), "lk_tensor_matmul: cannot multiply [2, 3] by [2, 3]");
    assert_values(evaluate(lk_tensor_sum(w, x, LK_ALL_AXES, false)), 0, 21);

    assert_null(lk_tensor_add(NULL, x, x));
    assert_invalid(lk_workspace_status(NULL), "NULL");
    assert_invalid(lk_workspace_leave(w), "no scope");
    assert_invalid(lk_tensor_gradients(w, NULL, (const lk_tensor *[]){x}, 1, &x),
                   "y must be a symbol");
    assert_invalid(lk_tensor_save(w, x, "x.npy"), "a symbol has no values");
    assert_invalid(lk_function_run(lk_function_create(w, NULL, 1, NULL)), "NULL");
    assert_null(lk_tensor_wrap(w, (char *)w + 1, LK_F32, LK_SHAPE(1), LK_C_ORDER));
    assert_invalid(lk_workspace_status(w), "no scope");
}

static void printing(void)
{
    char text[256] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    lk_tensor *x = range(LK_F32, LK_SHAPE(2, 2));
    assert_ok(lk_tensor_print(w, lk_tensor_divide(w, x, lk_tensor_number(w, x, 10)), stream));
    assert_ok(lk_tensor_print(w, range(LK_I16, LK_SHAPE(2000)), stream));
    assert_ok(
        lk_tensor_print(w, lk_tensor_strings(w, (const char *[]){"a\033[0m"}, LK_SCALAR), stream));
    fclose(stream);
    assert_string_equal(text, "f32 [2, 2]\n[[0.1, 0.2],\n [0.3, 0.4]]\ni16 [2000]\n[1, 2, 3, ..., "
                              "1998, 1999, 2000]\nutf8 []\n\"a\\u001b[0m\"\n");
}

static void *multiply_often(void *total)
{
    lk_workspace *own = NULL;
    lk_workspace_create(1, &own);
    lk_tensor *ones = lk_tensor_full(own, LK_F32, LK_SHAPE(8, 8), 1);
    for (int i = 0; i < 2000; i++)
        *(double *)total += lk_tensor_at(own, lk_tensor_matmul(own, ones, ones), 63);
    lk_workspace_free(own);
    return NULL;
}

int openblas_get_num_threads(void);
void openblas_set_num_threads(int threads);

static void threads_work_apart_and_leave_the_hosts_settings(void)
{
    pthread_t other;
    double totals[2] = {0};
    openblas_set_num_threads(2);
    int blas_threads = openblas_get_num_threads();
    assert_int_equal(pthread_create(&other, NULL, multiply_often, &totals[0]), 0);
    multiply_often(&totals[1]);
    pthread_join(other, NULL);
    assert_same(totals, ((double[]){16000, 16000}), 2);
    assert_int_equal(openblas_get_num_threads(), blas_threads);

    fesetround(FE_UPWARD);
    lk_tensor *half = lk_tensor_full(w, LK_F32, LK_SCALAR, 2.5);
    double rounded = lk_tensor_at(w, lk_tensor_round(w, half), 0);
    volatile float tiny = 0x1p-126F, third = 3;
    tiny /= 2;
    third = 2 / third + 0x1p-40F;
    fesetround(FE_TONEAREST);
    assert_true(rounded == 2 && tiny > 0 && third > 2.0F / 3);
}

int main(void)
{
    if (lk_workspace_create(2, &w) != LK_OK)
        return 1;
    TEST(known_sums_and_norms);
    TEST(known_scatter_clip_and_is_max);
    TEST(bytes_go_out_and_in_and_stay_aligned);
    TEST(known_gradients);
    TEST(every_gradient_matches_differences);
    TEST(loops_allocate_once);
    TEST(a_workspace_keeps_its_first_failure_and_goes_on);
    TEST(printing);
    TEST(threads_work_apart_and_leave_the_hosts_settings);
    int failed = run_added_tests();
    lk_workspace_free(w);
    return failed;
}
