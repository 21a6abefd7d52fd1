/* A trainer that is fed from memory. Under mpirun, each rank runs these tests with the others. */
#include "lockstep/lockstep.h"
#include "tests/library/allocations.h"
#include "tests/support/test.h"

#include "core/cuda/open.h"
#include "core/device/device.h"

#include <mpi.h>
#include <unistd.h>

enum { ROWS = 11 };

static const char job[] =
    "data: {train: {x: {shape: [4]}, y: {shape: []}}}\n"
    "layers: [{name: h, type: dense, units: 6, bias: false}, batch_norm, tanh,\n"
    "         {type: dropout, rate: 0.25}, {name: out, type: dense, units: 3}]\n"
    "losses: [{type: cross_entropy, target: y}]\n"
    "train: {dtype: f64, optimizer: {type: adam, lr: 0.05}}";

static lk_world *alone, *everyone;
static lk_workspace *w;
static lk_tensor *x, *y;
static int rank, ranks = 1;

static lk_status try_to_make(lk_world *world, const char *text, const char *const *settings,
                             lk_trainer **t)
{
    int count = 0;
    while (settings[count])
        count++;
    return lk_trainer_from_text(world, &(lk_resources){tests_a_gpu() ? "cuda" : "cpu", 1}, text,
                                settings, count, t);
}

static lk_trainer *make(lk_world *world, const char *text, const char *const *settings)
{
    lk_trainer *t = NULL;
    assert_ok(try_to_make(world, text, settings, &t));
    return t;
}

#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

static double step_on(lk_trainer *t, int64_t first, int64_t end)
{
    double loss = 0;
    lk_examples batch[] = {{"y", lk_tensor_slice(w, y, 0, first, end, 1)},
                           {"x", lk_tensor_slice(w, x, 0, first, end, 1)}};
    assert_ok(lk_trainer_step(t, batch, first < end ? 2 : 0, &loss));
    return loss;
}

static double *predictions(lk_trainer *t)
{
    lk_tensor *output = lk_trainer_apply(t, w, &(lk_examples){"x", x}, 1, NULL);
    assert_ok(lk_workspace_status(w));
    return lk_tensor_data(lk_tensor_cast(w, output, LK_F64));
}

static void a_step_is_the_formula(void)
{
    lk_trainer *t = make(alone, "",
                         SETTINGS("data.train.x.shape=[4]", "data.train.y.shape=[]",
                                  "layers.+={name: line, type: dense, units: 1}",
                                  "losses.+={type: mse, target: y}",
                                  "train={dtype: f64, optimizer: {type: sgd, lr: 0.5}}"));
    assert_string_equal(lk_trainer_parameter_name(t, 1), "line.bias");
    assert_null(lk_trainer_parameter_name(t, 2));
    assert_ok(lk_trainer_set_parameter(t, "line.weight", lk_tensor_zeros(w, LK_I8, LK_SCALAR)));
    assert_ok(lk_trainer_set_parameter(t, "line.bias", lk_tensor_zeros(w, LK_F32, LK_SHAPE(1))));
    lk_tensor *target = lk_tensor_cast(w, y, LK_F64);
    double loss = step_on(t, 0, ROWS),
           mean_square = lk_tensor_at(w, lk_tensor_matmul(w, target, target), 0) / ROWS;
    assert_close(&loss, &mean_square, 1, 1e-14);
    lk_tensor *expected =
        lk_tensor_divide(w, lk_tensor_matmul(w, target, x), lk_tensor_number(w, x, ROWS));
    assert_close(lk_tensor_data(lk_trainer_parameter(t, w, "line.weight")),
                 lk_tensor_data(expected), 4, 1e-14);
    assert_true(isnan(step_on(t, 0, 0)));
    assert_int_equal(lk_trainer_steps_done(t), 1);
    lk_trainer_free(t);
}

static void check_any_shares(const char *sharding, const char *split, const char *layer)
{
    lk_trainer *one = make(alone, job, SETTINGS(split, layer)),
               *all = make(everyone, job, SETTINGS(sharding, split, layer));
    const char *name = lk_trainer_parameter_name(one, 0);
    lk_tensor *start = lk_tensor_tanh(w, lk_trainer_parameter(all, w, name));
    assert_ok(lk_trainer_set_parameter(one, name, start));
    assert_ok(lk_trainer_set_parameter(all, name, start));
    for (int step = 0; step < 6;
         step++) { /* the last ranks have none at first, and then the first */
        int first = rank == 0 ? 0 : (int)lk_imin(rank * (5 - step) * 3L, ROWS);
        int end = rank == ranks - 1 ? ROWS : (int)lk_imin((rank + 1) * (5 - step) * 3L, ROWS);
        double losses[] = {step_on(all, first, end), step_on(one, 0, ROWS)};
        assert_close(losses, losses + 1, 1, 1e-12);
    }
    assert_close(predictions(all), predictions(one), ROWS * 3L, 1e-11);
    lk_trainer_free(one);
    lk_trainer_free(all);
}

static void ranks_may_give_any_share(void)
{
    check_any_shares("distributed.shard_optimizer=true", NULL, NULL);
}

static void ranks_may_give_any_share_of_micro_batches_to_sharded_parameters(void)
{
    check_any_shares("distributed.shard_parameters=true", "train.micro_batch_size=4",
                     "layers.1=layer_norm");
}

/* A step on other examples comes between, so no gradient may be left over from the step before. */
static void lbfgs_fits_a_line_to_the_batches_that_it_is_given(void)
{
    static const char line[] = "data: {train: {x: {shape: [4]}, y: {shape: []}}}\n"
                               "layers: [{name: line, type: dense, units: 1}]\n"
                               "losses: [{type: mse, target: y}]\n"
                               "train: {dtype: f64, optimizer: {type: lbfgs, tolerance_change: 0}}";
    lk_trainer *t = make(everyone, line, SETTINGS(NULL));
    int first = rank * ROWS / ranks, end = (rank + 1) * ROWS / ranks;
    step_on(t, 0, 3);
    lk_tensor *target = lk_tensor_cast(w, y, LK_F64);
    double expected = 0, *before = predictions(t), loss = step_on(t, first, end);
    for (int i = 0; i < ROWS; i++)
        expected += pow(before[i] - lk_tensor_at(w, target, i), 2) / ROWS;
    assert_close(&loss, &expected, 1, 1e-13);

    for (int step = 0; step < 30; step++)
        step_on(t, first, end);
    lk_tensor *fit = lk_tensor_wrap(w, predictions(t), LK_F64, LK_SHAPE(ROWS), LK_C_ORDER);
    lk_tensor *normal = lk_tensor_matmul(w, lk_tensor_subtract(w, fit, target), x);
    for (int i = 0; i < 4; i++)
        assert_true(fabs(lk_tensor_at(w, normal, i)) < 1e-5);
    lk_trainer_free(t);
    assert_invalid(try_to_make(alone, line, SETTINGS("train.schedule=plateau"), &t),
                   "which lk_trainer_step does not run");
}

static void predictions_use_the_average_from_where_it_was_set(void)
{
    lk_trainer *t = make(alone, job,
                         SETTINGS("layers=[{name: line, type: dense, units: 1, bias: false}]",
                                  "losses=[{type: mse, target: y}]", "train.ema=0.75"));
    assert_ok(lk_trainer_set_parameter(t, "line.weight", lk_tensor_zeros(w, LK_F64, LK_SCALAR)));
    step_on(t, 0, ROWS);
    lk_tensor *trained =
        lk_tensor_reshape(w, lk_trainer_parameter(t, w, "line.weight"), LK_SHAPE(4));
    lk_tensor *expected =
        lk_tensor_divide(w, lk_tensor_matmul(w, x, trained), lk_tensor_number(w, x, 4));
    assert_true(lk_tensor_at(w, expected, 0) != 0);
    assert_close(predictions(t), lk_tensor_data(expected), ROWS, 1e-14);
    lk_trainer_free(t);
}

static void a_rank_may_come_later_than_the_timeout(void)
{
    lk_trainer *t = make(everyone, job, SETTINGS("distributed.timeout=1"));
    if (rank == 1)
        usleep(1500000);
    step_on(t, 0, ROWS);
    assert_int_equal(lk_trainer_steps_done(t), 1);
    lk_trainer_free(t);
}

static void bitwise_needs_whole_micro_batches(void)
{
    const char *const *settings = SETTINGS("train.bitwise=true", "train.micro_batch_size=4");
    lk_trainer *one = make(alone, job, settings), *all = make(everyone, job, settings);
    for (int step = 0; step < 2; step++)
        assert_true(step_on(all, rank * 4L, ranks == 1 ? ROWS : rank * 4L + 4) ==
                    step_on(one, 0, ROWS));
    assert_same(predictions(all), predictions(one), ROWS * 3L);
    if (ranks > 1)
        assert_invalid(lk_trainer_step(all, (lk_examples[]){{"x", x}, {"y", y}}, 2, NULL),
                       "rank 0 must give 12, not 11");
    lk_trainer_free(one);
    lk_trainer_free(all);
}

static void resuming_gives_the_same_bits(void)
{
    lk_text path;
    snprintf(path.text, sizeof path.text, "steps-%d.h5", ranks > 1 ? getppid() : getpid());
    lk_trainer *first = make(everyone, job, SETTINGS(NULL)),
               *second = make(everyone, job, SETTINGS(NULL)), *loaded = NULL;
    step_on(first, rank, ROWS);
    assert_ok(lk_trainer_save(first, path.text));
    assert_ok(lk_trainer_from_checkpoint(alone, &(lk_resources){tests_a_gpu() ? "cuda" : "cpu"},
                                         path.text, &loaded));
    assert_same(predictions(loaded), predictions(first), ROWS * 3L);
    assert_invalid(lk_trainer_resume(second, "none.h5"), "none.h5");
    assert_ok(lk_trainer_resume(second, path.text));
    assert_true(step_on(first, rank, ROWS) == step_on(second, rank, ROWS));
    assert_same(predictions(second), predictions(first), ROWS * 3L);
    assert_int_equal(lk_trainer_steps_done(second), 2);
    unlink(path.text);
    lk_trainer_free(first);
    lk_trainer_free(second);
    lk_trainer_free(loaded);
}

static void one_ranks_bad_batch_fails_on_all_and_changes_nothing(void)
{
    lk_trainer *t = make(everyone, job, SETTINGS(NULL));
    const double *before = predictions(t);
    const struct {
        lk_examples second;
        const char *words;
    } faults[] = {
        {{"z", y}, "the job has no field 'z'"},
        {{"x", x}, "'x' is given twice"},
        {{NULL, y}, "NULL"},
        {{"y", NULL}, "field 'y' needs a tensor of numbers, not NULL"},
        {{"y", x}, "each of shape [], but all it has is [11, 4]"},
        {{"y", lk_tensor_slice(w, y, 0, 1, ROWS, 1)}, "'y' has 10 examples, but field 'x' has 11"},
        {{"y", lk_tensor_full(w, LK_U8, LK_SHAPE(ROWS), 3)}, "example 0 holds the class 3"},
    };
    for (int i = 0; i < LK_COUNT(faults); i++) {
        lk_examples batch[] = {{"x", x},
                               rank == ranks - 1 ? faults[i].second : (lk_examples){"y", y}};
        assert_invalid(lk_trainer_step(t, batch, 2, NULL), faults[i].words);
    }
    assert_invalid(lk_trainer_step(t, &(lk_examples){"x", x}, 1, NULL), "'y' is needed");
    lk_examples mixed[] = {{"x", x}, {"y", lk_tensor_cast(w, y, rank ? LK_U8 : LK_I64)}};
    if (ranks > 1)
        assert_invalid(lk_trainer_step(t, mixed, 2, NULL),
                       "rank 1 gives field 'y' as u8, but another as i64");
    lk_examples spoilt[] = {{"x", lk_tensor_full(w, LK_F32, LK_SHAPE(ROWS, 4), NAN)}, {"y", y}};
    assert_int_equal(lk_trainer_step(t, spoilt, rank == 0 ? 2 : 0, NULL), LK_FAILED);
    assert_invalid(lk_trainer_set_parameter(t, "out.bais", x), "did you mean 'out.bias'");
    assert_invalid(lk_trainer_set_parameter(t, "out.bias", x), "cannot broadcast [11, 4] to [3]");
    assert_invalid(lk_trainer_run(t, &(lk_run_options){.folder = "none"}),
                   "a program must feed it");
    assert_invalid(lk_trainer_run(t, &(lk_run_options){"none", .stop_at_step = 3}), "needs `stop`");
    assert_invalid(lk_trainer_step(NULL, NULL, 0, NULL), "NULL");
    assert_same(predictions(t), before, ROWS * 3L);
    assert_true(step_on(t, 0, ROWS) > 0 && predictions(t)[0] != before[0]);
    lk_trainer_free(t);
}

static void what_cannot_be_checked_or_measured_ahead_is_refused_in_time(void)
{
    lk_trainer *t = make(
        alone, job, SETTINGS("layers=[{name: s, type: standardize}, {type: dense, units: 3}]"));
    lk_examples batch[] = {{"x", x}, {"y", y}};
    assert_invalid(lk_trainer_step(t, batch, 2, NULL), "'s.mean' on; set that parameter first");
    assert_ok(lk_trainer_set_parameter(t, "s.mean", lk_tensor_mean(w, x, LK_AXES(0), false)));
    assert_null(lk_trainer_apply(t, w, batch, 1, NULL));
    assert_invalid(lk_workspace_status(w), "'s.std' on; set that parameter first");
    assert_invalid(lk_trainer_set_parameter(t, "s.std", lk_tensor_full(w, LK_F64, LK_SHAPE(1), 0)),
                   "cannot take 0");
    assert_ok(lk_trainer_set_parameter(t, "s.std", lk_tensor_number(w, x, 2)));
    assert_ok(lk_trainer_step(t, batch, 2, NULL));
    lk_trainer_free(t);

    t = make(
        alone, job,
        SETTINGS(
            "layers=[square, {name: e, type: embedding, vocabulary: 5, units: 3}, global_pool]"));
    batch[0].values = lk_tensor_full(w, LK_I32, LK_SHAPE(ROWS, 4), 3);
    assert_invalid(lk_trainer_step(t, batch, 2, NULL),
                   "holds the class 9, but layer 'e' takes whole numbers from 0 to 4");
    lk_trainer_free(t);
    assert_invalid(try_to_make(alone, job, SETTINGS("train.schedule=cosine"), &t),
                   "needs train.steps");
}

static void sizes_seen_before_allocate_nothing(void)
{
    lk_trainer *t = make(everyone, job, SETTINGS("train.micro_batch_size=4"));
    for (int turn = 0; turn < 6; turn++) {
        allocations = 0;
        assert_ok(lk_workspace_enter(w));
        step_on(t, turn % 2 * 8L, ROWS);
        predictions(t);
        assert_ok(lk_workspace_leave(w));
        assert_true(turn < 2 ? allocations > 0 : allocations == 0);
    }
    lk_trainer_free(t);
}

static lk_tensor *scaled_tanh(lk_workspace *own, const lk_tensor *const *inputs,
                              const double *settings, void *context)
{
    lk_tensor *bias =
        lk_tensor_parameter(own, "bias", LK_SHAPE(lk_tensor_shape(*inputs).dims[1]), 0, 0);
    lk_tensor *z = lk_tensor_multiply(own, *inputs, lk_tensor_number(own, *inputs, settings[0]));
    return context ? lk_tensor_matmul(own, z, z) : lk_tensor_add(own, lk_tensor_tanh(own, z), bias);
}

static lk_tensor *squared_error(lk_workspace *own, const lk_tensor *const *inputs,
                                const double *settings, void *context)
{
    (void)settings, (void)context;
    lk_tensor *error = lk_tensor_subtract(own, inputs[0], inputs[1]);
    return lk_tensor_multiply(own, error, error);
}

static void registered_layers_and_losses_train_like_built_in_ones(void)
{
    const lk_setting settings[] = {{"gain", 1}, {0}};
    assert_ok(lk_register_layer(&(lk_extension){"scaled_tanh", scaled_tanh, .settings = settings}));
    assert_ok(lk_register_layer(&(lk_extension){"broken", scaled_tanh, .context = w}));
    assert_ok(lk_register_loss(&(lk_extension){"squared_error", squared_error}));
    assert_invalid(lk_register_layer(&(lk_extension){"dense", scaled_tanh}),
                   "a layer 'dense' already");
    assert_invalid(lk_register_loss(&(lk_extension){"other", squared_error,
                                                    .settings = (lk_setting[]){{"weight"}, {0}}}),
                   "a name of its own");

    lk_trainer *own =
        make(alone, job,
             SETTINGS("layers=[{name: d, type: dense, units: 1}, {type: scaled_tanh, gain: 2}]",
                      "losses.0.type=squared_error"));
    lk_trainer *known =
        make(alone, job,
             SETTINGS("layers=[{name: d, type: dense, units: 1}, {type: rescale, scale: 2}, tanh]",
                      "losses.0.type=mse"));
    double losses[] = {step_on(own, 0, ROWS), step_on(known, 0, ROWS)};
    assert_close(losses, losses + 1, 1, 1e-14);
    assert_close(lk_tensor_data(lk_trainer_parameter(own, w, "d.weight")),
                 lk_tensor_data(lk_trainer_parameter(known, w, "d.weight")), 4, 1e-12);
    assert_true(fabs(lk_tensor_at(w, lk_trainer_parameter(own, w, "1.bias"), 0)) > 0.04);
    lk_trainer_free(own);
    lk_trainer_free(known);
    assert_invalid(try_to_make(alone, job, SETTINGS("layers.2=broken"), &own),
                   "layer '2': lk_tensor_matmul: cannot multiply");
    assert_invalid(try_to_make(alone, job, SETTINGS("layers.2=scaled_tan"), &own),
                   "did you mean 'scaled_tanh'");
}

static void two_trainers_work_on_other_communicators(void)
{
    if (ranks == 1)
        skip();
    MPI_Comm half;
    lk_world *world = NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    assert_ok(lk_world_from_mpi(MPI_Comm_c2f(half), &world));
    MPI_Comm_free(&half);
    lk_trainer *trainers[] = {make(world, job, SETTINGS(NULL)), make(everyone, job, SETTINGS(NULL)),
                              make(alone, job, SETTINGS(NULL))};
    for (int step = 0; step < 2; step++) {
        double losses[] = {step_on(trainers[0], 0, rank < 2 ? ROWS : 0),
                           step_on(trainers[1], 0, rank == 1 ? ROWS : 0)};
        double expected = step_on(trainers[2], 0, ROWS);
        assert_close(losses, ((double[]){expected, expected}), 2, 1e-12);
    }
    for (int i = 0; i < LK_COUNT(trainers); i++)
        lk_trainer_free(trainers[i]);
    lk_world_close(world);
}

static void memory_of_the_gpu_is_copied_and_fed(void)
{
    if (!tests_a_gpu())
        skip();
    lk_device *gpu = NULL;
    void *memory = NULL;
    assert_ok(lk_cuda_open(0, &gpu));
    assert_ok(lk_device_allocate(gpu, ROWS * sizeof(double[4]), &memory));
    assert_ok(lk_device_download(gpu, zeros(1), memory, 1)); /* waits until it is zeroed */
    lk_tensor *there =
        lk_tensor_assign(w, lk_tensor_wrap_gpu(w, memory, LK_F64, LK_SHAPE(ROWS, 4), 0), x);
    assert_same(lk_tensor_data(lk_tensor_copy(w, there)), lk_tensor_data(lk_tensor_copy(w, x)),
                ROWS * 4L);
    lk_trainer *t = make(alone, job, SETTINGS(NULL));
    assert_same(lk_tensor_data(lk_trainer_apply(t, w, &(lk_examples){"x", there}, 1, NULL)),
                predictions(t), ROWS * 3L);
    assert_null(lk_tensor_exp(w, there));
    assert_invalid(lk_workspace_status(w), "is on a GPU; copy it first");
    lk_trainer_free(t);
    lk_device_release(gpu, memory);
    lk_device_close(gpu);
}

int main(void)
{
    bool launched = getenv("OMPI_COMM_WORLD_SIZE");
    if (launched) {
        MPI_Init(NULL, NULL);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    }
    if (lk_workspace_create(1, &w) != LK_OK || lk_world_alone(&alone) != LK_OK ||
        (launched ? lk_world_from_mpi(MPI_Comm_c2f(MPI_COMM_WORLD), &everyone)
                  : lk_world_alone(&everyone)) != LK_OK)
        return 1;
    x = lk_tensor_permute(w, lk_tensor_normal(w, LK_F64, LK_SHAPE(4, ROWS), 0), LK_AXES(1, 0));
    y = lk_tensor_argmax(w, lk_tensor_slice(w, x, 1, 0, 3, 1), LK_AXES(1), false);
    TEST(a_step_is_the_formula);
    TEST(ranks_may_give_any_share);
    TEST(ranks_may_give_any_share_of_micro_batches_to_sharded_parameters);
    TEST(lbfgs_fits_a_line_to_the_batches_that_it_is_given);
    TEST(predictions_use_the_average_from_where_it_was_set);
    TEST(a_rank_may_come_later_than_the_timeout);
    TEST(bitwise_needs_whole_micro_batches);
    TEST(resuming_gives_the_same_bits);
    TEST(one_ranks_bad_batch_fails_on_all_and_changes_nothing);
    TEST(what_cannot_be_checked_or_measured_ahead_is_refused_in_time);
    TEST(sizes_seen_before_allocate_nothing);
    TEST(registered_layers_and_losses_train_like_built_in_ones);
    TEST(two_trainers_work_on_other_communicators);
    TEST(memory_of_the_gpu_is_copied_and_fed);
    int failed = run_added_tests();
    lk_world_close(everyone);
    lk_world_close(alone);
    lk_workspace_free(w);
    if (launched)
        MPI_Finalize();
    return failed;
}
