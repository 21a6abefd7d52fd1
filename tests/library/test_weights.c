/* A program's trainer gives its parameters to another through a file, alone or under mpirun. */
#include "lockstep/lockstep.h"
#include "tests/support/documents.h"

static const char job[] = "data: {train: {x: {shape: [3]}}}\n"
                          "layers: [standardize, {name: a, type: dense, units: 4}, tanh,\n"
                          "         {name: b, type: dense, units: 2}]\n"
                          "losses: [{type: mse, target: 1}]\n"
                          "train: {dtype: f64, optimizer: {type: adam, lr: 0.1}}";
enum { ROWS = 5, OUTPUTS = 2 * ROWS };

static lk_world *world;
static lk_workspace *w;
static lk_examples batch = {"x"};

static lk_trainer *make(const char *setting)
{
    lk_trainer *t = NULL;
    assert_ok(lk_trainer_from_text(world, &(lk_resources){"cpu", 1}, job, &setting, 1, &t));
    return t;
}

static double *predictions(lk_trainer *t)
{
    lk_tensor *output = lk_trainer_apply(t, w, &batch, 1, NULL);
    assert_ok(lk_workspace_status(w));
    return lk_tensor_data(output);
}

static lk_trainer *trained_and_exported(void)
{
    enter_temporary_folder();
    lk_trainer *t = make("train.seed=1");
    assert_invalid(lk_trainer_export_safetensors(t, "model"), "0.mean");
    assert_ok(lk_trainer_set_parameter(t, "0.mean", lk_tensor_number(w, batch.values, 0.5)));
    assert_ok(lk_trainer_set_parameter(t, "0.std", lk_tensor_number(w, batch.values, 2)));
    assert_ok(lk_trainer_step(t, &batch, 1, NULL));
    assert_ok(lk_trainer_export_safetensors(t, "model"));
    return t;
}

static void another_trainer_predicts_the_same(void)
{
    lk_trainer *t = trained_and_exported(), *fed = make("train.seed=2"), *saved = NULL;
    assert_ok(lk_trainer_load_parameters(fed, "model", false));
    assert_same(predictions(fed), predictions(t), OUTPUTS);

    assert_ok(lk_trainer_step(fed, &batch, 1, NULL));
    assert_ok(lk_trainer_save(fed, "later.h5"));
    assert_ok(lk_trainer_from_checkpoint(world, &(lk_resources){"cpu", 1}, "later.h5", &saved));
    assert_ok(lk_trainer_load_parameters(saved, "model", false));
    assert_same(predictions(saved), predictions(t), OUTPUTS);
    lk_trainer_free(t);
    lk_trainer_free(fed);
    lk_trainer_free(saved);
}

static void loading_keeps_the_step_and_the_moments(void)
{
    lk_trainer *t = trained_and_exported(), *twin = trained_and_exported();
    assert_ok(lk_trainer_load_parameters(t, "model", false));
    assert_int_equal(lk_trainer_steps_done(t), 1);
    assert_ok(lk_trainer_step(t, &batch, 1, NULL));
    assert_ok(lk_trainer_step(twin, &batch, 1, NULL));
    assert_same(predictions(t), predictions(twin), OUTPUTS);
    lk_trainer_free(t);
    lk_trainer_free(twin);
}

static void a_failure_changes_nothing(void)
{
    lk_trainer *t = trained_and_exported(), *other = make("layers.3.name=c");
    double *before = lk_tensor_data(lk_trainer_parameter(other, w, "a.bias"));
    assert_invalid(lk_trainer_load_parameters(other, "model", false), "c.weight, c.bias");
    assert_invalid(lk_trainer_load_parameters(other, NULL, false), "NULL");
    assert_invalid(lk_trainer_export_safetensors(t, NULL), "NULL");
    assert_same(lk_tensor_data(lk_trainer_parameter(other, w, "a.bias")), before, 4);
    assert_invalid(lk_trainer_step(other, &batch, 1, NULL), "0.mean");

    assert_invalid(lk_trainer_load_parameters(other, "model", true), "does not use");
    assert_ok(lk_trainer_load_parameter_subset(other, "model", true,
                                               (lk_names){(const char *[]){"b"}, 1}));
    assert_same(lk_tensor_data(lk_trainer_parameter(other, w, "a.bias")),
                lk_tensor_data(lk_trainer_parameter(t, w, "a.bias")), 4);
    lk_trainer_free(t);
    lk_trainer_free(other);
}

int main(void)
{
    if (lk_workspace_create(1, &w) != LK_OK || lk_world_open(&world) != LK_OK)
        return 1;
    batch.values = lk_tensor_normal(w, LK_F64, LK_SHAPE(ROWS, 3), 0);
    TEST(another_trainer_predicts_the_same);
    TEST(loading_keeps_the_step_and_the_moments);
    TEST(a_failure_changes_nothing);
    int failed = run_added_tests();
    lk_world_close(world);
    lk_workspace_free(w);
    return failed;
}
