#include "nn/optim/schedule.h"
#include "tests/support/documents.h"

enum { STEPS = 6 };

typedef struct schedule_case {
    const char *yaml;
    bool follows_length;
    double rates[STEPS]; /* of a run of STEPS steps with lr: 8 */
} schedule_case;

static const schedule_case cases[] = {
    {"constant", false, {8, 8, 8, 8, 8, 8}},
    {"{warmup_steps: 4}", false, {2, 4, 6, 8, 8, 8}},
    {"{type: linear, warmup_steps: 2}", true, {4, 8, 8, 6, 4, 2}},
    {"{type: linear, steps: 3, final: 0.25}", false, {8, 6, 4, 2, 2, 2}},
    {"{type: cosine, steps: 3}", false, {8, 6, 2, 0, 0, 0}},
    {"{type: cosine, warmup_steps: 4, final: 0.5}", true, {2, 4, 6, 8, 8, 6}},
    {"{type: step, every: 2, factor: 0.5}", false, {8, 8, 4, 4, 2, 2}},
};

static void check_schedule(const void *context)
{
    const schedule_case *row = context;
    lk_tree *train = parse("optimizer: {lr: 8}"), *schedule = parse(row->yaml);
    const void *type = NULL;
    lk_tree_append(train, "schedule", schedule);
    assert_ok(lk_options_choose(&test_region, schedule, &lk_schedules, &type));
    lk_model model = {.train = train, .schedule = type};
    double rates[STEPS];
    for (int done = 0; done < STEPS; done++)
        rates[done] = lk_model_rate(&model, &(lk_plateau){0}, done, STEPS);
    assert_close(rates, row->rates, STEPS, 1e-15);
    assert_int_equal(lk_model_rate_follows_length(&model), row->follows_length);
}

int main(void)
{
    for (int i = 0; i < LK_COUNT(cases); i++)
        add_row_test(check_schedule, &cases[i], "schedule", cases[i].yaml);
    return run_added_tests();
}
