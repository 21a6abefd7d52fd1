/* Registered layers: their derivatives, their indices, and their independence of the batch. */
#include "lockstep/lockstep.h"
#include "tests/support/test.h"

#include <math.h>

enum { STEPS = 3 };

static lk_world *world;
static lk_workspace *w;

static lk_tensor *derivative(lk_workspace *s, const lk_tensor *const *in, const double *settings,
                             void *context)
{
    lk_tensor *gradient = NULL;
    (void)settings, (void)context;
    lk_tensor_gradients(s, lk_tensor_sum(s, in[0], LK_ALL_AXES, false), &in[1], 1, &gradient);
    return gradient;
}

/* The first six treat each example alone. */
enum { SOFTMAX, FLATTENED, TRANSPOSED, OUTER, SIZED_CONSTANT, LOOKUP, FIRST_MIXER };
enum { CENTERED = FIRST_MIXER, ROLLED, TORN, PAIRS, BY_SIZE, RANDOM, WEIGHT_GRADIENT, KINDS };

static lk_tensor *example(lk_workspace *s, const lk_tensor *const *in, const double *settings,
                          void *context)
{
    const lk_tensor *x = in[0], *table = lk_tensor_parameter(s, "table", LK_SHAPE(STEPS), 1, 1);
    lk_shape shape = lk_tensor_shape(x);
    int64_t rows = shape.dims[0];
    lk_tensor *matrix = lk_tensor_reshape(s, x, LK_SHAPE(rows, STEPS)), *gradient = NULL;
    lk_tensor *columns = lk_tensor_permute(s, matrix, LK_AXES(1, 0));
    (void)context;
    switch ((int)*settings) {
    case SOFTMAX: return lk_tensor_softmax(s, x, LK_AXES(1));
    case FLATTENED:
        return lk_tensor_reshape(s, lk_tensor_sin(s, lk_tensor_reshape(s, x, LK_SHAPE(-1))), shape);
    case TRANSPOSED: return lk_tensor_matmul(s, table, columns);
    case OUTER: return lk_tensor_matmul(s, x, lk_tensor_permute(s, x, LK_AXES(0, 2, 1)));
    case SIZED_CONSTANT: return lk_tensor_full(s, LK_F32, LK_SHAPE(rows, 1009), 1);
    case LOOKUP: return lk_tensor_gather(s, table, 0, lk_tensor_cast(s, x, LK_I64));
    case CENTERED: return lk_tensor_subtract(s, x, lk_tensor_sum(s, x, LK_AXES(0), true));
    case ROLLED:
        return lk_tensor_concatenate(s,
                                     (const lk_tensor *[]){lk_tensor_slice(s, x, 0, 1, rows, 1),
                                                           lk_tensor_slice(s, x, 0, 0, 1, 1)},
                                     2, 0);
    case TORN: return lk_tensor_reshape(s, columns, shape);
    case PAIRS: return lk_tensor_sum(s, lk_tensor_matmul(s, matrix, columns), LK_AXES(1), true);
    case BY_SIZE: return lk_tensor_divide(s, x, lk_tensor_number(s, x, (double)rows));
    case RANDOM: return lk_tensor_normal(s, LK_F32, shape, 1);
    default:
        lk_tensor_gradients(s, lk_tensor_multiply(s, matrix, table), &table, 1, &gradient);
        return lk_tensor_multiply(s, matrix, gradient);
    }
}

static lk_status make(const char *layers, const char *loss, const char *dtype, lk_trainer **t)
{
    char job[1024];
    snprintf(job, sizeof job,
             "data: {train: {x: {shape: [%d, 1]}}}\nlayers: [%s]\n"
             "losses: [{type: mse, input: %s, target: 0}]\n"
             "train: {dtype: %s, optimizer: {type: sgd, lr: 1}}",
             STEPS, layers, loss, dtype);
    return lk_trainer_from_text(world, &(lk_resources){tests_a_gpu() ? "cuda" : "cpu", 1}, job,
                                NULL, 0, t);
}

static lk_status make_network(const char *layer, const char *dtype, lk_trainer **t)
{
    char layers[512];
    snprintf(layers, sizeof layers,
             "{name: h, type: dense, units: 4}, %s, {name: u, type: dense, units: 1}, "
             "{name: du, type: derivative, inputs: [u, x]}, "
             "{name: ddu, type: derivative, inputs: [du, x]}",
             layer);
    return make(layers, "u", dtype, t);
}

static double *apply(lk_trainer *t, const lk_tensor *x, const char *layer)
{
    lk_tensor *y = lk_trainer_apply(t, w, &(lk_examples){"x", x}, 1, layer);
    assert_ok(lk_workspace_status(w));
    return lk_tensor_data(lk_tensor_cast(w, y, LK_F64));
}

static lk_tensor *wrap(double *x)
{
    return lk_tensor_wrap(w, x, LK_F64, LK_SHAPE(1, STEPS, 1), LK_C_ORDER);
}

static void second_derivative_matches_differences(const void *layer)
{
    const double step = 1e-5;
    double x[STEPS] = {0.3, -0.7, 1.1}, slopes[STEPS] = {0};
    lk_trainer *t = NULL;
    assert_ok(make_network(layer, "f64", &t));
    const double *second = apply(t, wrap(x), "ddu");
    for (int i = 0; i < STEPS; i++)
        for (int way = -1; way <= 1; way += 2) {
            x[i] += way * step;
            const double *first = apply(t, wrap(x), "du");
            slopes[i] += way * (first[0] + first[1] + first[2]) / (2 * step);
            x[i] -= way * step;
        }
    assert_close(second, slopes, STEPS, 1e-7);
    lk_trainer_free(t);
}

static void the_type_of_the_data_changes_no_derivative(const void *dtype)
{
    static const lk_dtype types[] = {LK_F64, LK_F16, LK_I64, LK_U8};
    double x[STEPS] = {1, 0, 2};
    lk_trainer *t = NULL, *exact = NULL;
    assert_ok(make_network("{type: attention, activation: gelu}", "f64", &exact));
    assert_ok(make_network("{type: attention, activation: gelu}", dtype, &t));
    for (int i = 0; i < LK_COUNT(types); i++) {
        const double *got = apply(t, lk_tensor_cast(w, wrap(x), types[i]), "ddu");
        const double *want = apply(exact, wrap(x), "ddu");
        for (int j = 0; j < STEPS; j++)
            assert_true(fabs(got[j] / want[j] - 1) < (*(const char *)dtype == 'b' ? 0.2 : 1e-3));
    }
    lk_trainer_free(t);
    lk_trainer_free(exact);
}

static void a_loss_on_a_derivative_trains(const void *dtype)
{
    static const char layers[] =
        "{type: conv1d, channels: 4, kernel: 2, activation: silu}, attention, "
        "{name: u, type: max_pool1d, kernel: 2}, {name: du, type: derivative, inputs: [u, x]}";
    double x[STEPS] = {1, 0, 2}, first = 0, last = 0;
    lk_trainer *t = NULL;
    assert_ok(make(layers, "du", dtype, &t));
    for (int step = 0; step < 30; step++)
        assert_ok(lk_trainer_step(t, &(lk_examples){"x", wrap(x)}, 1, step ? &last : &first));
    assert_true(last < first / 2);
    lk_trainer_free(t);
}

static void a_derivative_by_what_a_pool_reads_is_not_lost(void)
{
    double x[STEPS] = {1, 3, 2}, want[STEPS] = {0, 1, 0};
    lk_trainer *t = NULL;
    assert_ok(make("{name: h, type: relu}, {name: u, type: max_pool1d, kernel: 3}, "
                   "{type: derivative, inputs: [u, h]}",
                   "u", "f64", &t));
    assert_close(apply(t, wrap(x), NULL), want, STEPS, 0);
    lk_trainer_free(t);
}

static void a_recurrent_layer_has_no_second_derivative(void)
{
    lk_trainer *t = NULL;
    assert_invalid(make_network("{type: gru, units: 2}", "f32", &t), "differentiated twice");
    assert_invalid(
        make("{name: u, type: rnn, units: 2}, {name: du, type: derivative, inputs: [u, x]}", "du",
             "f32", &t),
        "differentiated twice");
}

static lk_status make_example(int kind, lk_trainer **t)
{
    char layer[64];
    snprintf(layer, sizeof layer, "{name: own, type: example, kind: %d}", kind);
    return make(layer, "own", "f32", t);
}

static void a_layer_that_mixes_examples_is_refused(void)
{
    for (int kind = 0; kind < KINDS; kind++) {
        lk_trainer *t = NULL;
        note_case("kind %d", kind);
        if (kind < FIRST_MIXER)
            assert_ok(make_example(kind, &t));
        else
            assert_invalid(make_example(kind, &t), "layer 'own': an example's result depends");
        lk_trainer_free(t);
    }
}

static void the_indices_of_a_layer_are_checked(void)
{
    double x[STEPS] = {0, -3, 2}, loss = 0;
    lk_trainer *t = NULL;
    assert_ok(make_example(LOOKUP, &t));
    assert_ok(lk_trainer_step(t, &(lk_examples){"x", wrap(x)}, 1, &loss));
    x[1] = 3;
    assert_invalid(lk_trainer_step(t, &(lk_examples){"x", wrap(x)}, 1, &loss), "the class 3");
    lk_trainer_free(t);
}

static void the_indices_of_a_function_are_checked_and_the_last_replaces(void)
{
    int64_t indices[] = {2, 0, -1, 0, 2};
    lk_tensor *given = lk_tensor_wrap(w, indices, LK_I64, LK_SHAPE(5), LK_C_ORDER), *result = NULL;
    const lk_tensor *y = lk_tensor_scatter_update(w, lk_tensor_zeros(w, LK_F64, LK_SHAPE(3)), 0,
                                                  lk_tensor_symbol(w, given),
                                                  lk_tensor_linspace(w, LK_F64, 1, 5, 5));
    lk_function *f = lk_function_create(w, &y, 1, &result);
    assert_ok(lk_function_run(f));
    assert_close(lk_tensor_data(result), ((double[]){4, 0, 5}), 3, 0);
    indices[1] = -4;
    assert_invalid(lk_function_run(f), "the index -4 lies outside an axis of size 3");
    indices[1] = 1;
    assert_ok(lk_function_run(f));
}

int main(void)
{
    static const char *const layers[] = {
        "elu",
        "selu",
        "gelu",
        "gelu_tanh",
        "silu",
        "mish",
        "softsign",
        "softplus",
        "log_softmax",
        "rms_norm",
        "l2_normalize",
        "{type: group_norm, groups: 2}",
        "{type: batch_norm, activation: sin}",
        "{type: attention, heads: 2, causal: true}",
        "{type: learned_attention, queries: 2}",
        "{type: conv1d, channels: 2, kernel: 2, groups: 2, activation: tanh}",
        "{type: locally_connected1d, channels: 2, kernel: 2, activation: tanh}",
        "{type: max_pool1d, kernel: 2, stride: 1, padding: 1, activation: tanh}",
        "{type: avg_pool1d, kernel: 2, activation: tanh}",
        "{type: global_pool, mode: pnorm}"};
    static const char *const dtypes[] = {"f32", "f64", "bf16"};
    for (int i = 0; i < LK_COUNT(layers); i++)
        add_row_test(second_derivative_matches_differences, layers[i], "twice", layers[i]);
    for (int i = 0; i < LK_COUNT(dtypes); i++) {
        add_row_test(the_type_of_the_data_changes_no_derivative, dtypes[i], "types", dtypes[i]);
        add_row_test(a_loss_on_a_derivative_trains, dtypes[i], "training", dtypes[i]);
    }
    TEST(a_derivative_by_what_a_pool_reads_is_not_lost);
    TEST(a_recurrent_layer_has_no_second_derivative);
    TEST(a_layer_that_mixes_examples_is_refused);
    TEST(the_indices_of_a_layer_are_checked);
    TEST(the_indices_of_a_function_are_checked_and_the_last_replaces);
    const lk_setting settings[] = {{"kind", 0}, {0}};
    if (lk_world_alone(&world) || lk_workspace_create(1, &w) ||
        lk_register_layer(&(lk_extension){"derivative", derivative, .inputs = 2}) ||
        lk_register_layer(&(lk_extension){"example", example, .settings = settings}))
        return 1;
    int failures = run_added_tests();
    lk_workspace_free(w);
    lk_world_close(world);
    return failures;
}
