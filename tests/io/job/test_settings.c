/* The keys that steer a run, and the batches that follow from them. */
#include "io/job/settings.h"
#include "tests/support/documents.h"

static lk_status read_train(const char *keys, lk_settings *settings)
{
    const char *job = lk_region_format(
        &test_region,
        "{data: {train: {x: a}}, layers: [], losses: [], train: {optimizer: sgd, %s}}", keys);
    return lk_settings_read(&test_region, parse(job), settings);
}

/* On ten examples. The end must be foreseen rightly from every step. */
static void check_batches(const char *keys, const int64_t *batches, int steps)
{
    lk_settings settings;
    lk_progress progress = {.examples = 10};
    assert_ok(read_train(keys, &settings));
    for (int step = 0; step < steps; step++) {
        assert_int_equal(lk_settings_last_step(&settings, &progress), steps);
        assert_int_equal(lk_settings_next_batch(&settings, &progress), batches[step]);
        lk_settings_advance(&settings, &progress);
    }
    assert_int_equal(lk_settings_last_step(&settings, &progress), progress.step);
}

static void batches_follow_the_length_and_drop_last(void)
{
    check_batches("batch_size: 4, epochs: 2", (int64_t[]){4, 4, 2, 4, 4, 2}, 6);
    check_batches("batch_size: 4, epochs: 2, drop_last: true", (int64_t[]){4, 4, 4, 4}, 4);
    check_batches("batch_size: 4, epochs: 1, steps: 4", (int64_t[]){4, 4, 2, 4}, 4);
    check_batches("batch_size: 99, epochs: 2", (int64_t[]){10, 10}, 2);
}

static void keys_that_need_others_say_so(void)
{
    lk_settings settings;
    assert_invalid(read_train("batch_size: 4", &settings), "needs 'epochs' or 'steps'");
    assert_invalid(read_train("batch_size: 4, steps: 1, early_stopping: {patience: 1}", &settings),
                   "needs data.validation");
}

int main(void)
{
    TEST(batches_follow_the_length_and_drop_last);
    TEST(keys_that_need_others_say_so);
    return run_added_tests();
}
