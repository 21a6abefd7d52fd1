/* A trainer whose data was being loaded when it was stopped can be used again. */
#include "dist/api/trainer.h"
#include "dist/comm/cancel.h"
#include "tests/support/documents.h"

static void a_stopped_load_leaves_no_copy_with_holes(void)
{
    static const char job[] = "data: {train: {x: 'data.h5:/x'}}\n"
                              "layers: [{type: dense, units: 1}]\n"
                              "losses: [mean]\n"
                              "train: {batch_size: 2, epochs: 1, optimizer: sgd}\n";
    const char *source = "x.csv";
    lk_world *world = NULL;
    lk_trainer *t = NULL;
    enter_temporary_folder();
    write_text(source, "1,2\n3,4\n");
    assert_ok(lk_import(&(lk_import_options){"csv", {&source, 1}, .to = "data.h5:/x"}));
    assert_ok(lk_world_alone(&world));
    assert_ok(lk_trainer_from_text(world, &(lk_resources){"cpu", 2}, job, NULL, 0, &t));

    lk_world_arm_cancel(world, (lk_stop_cause){.deadline = 0, .grace = -INFINITY});
    assert_true(lk_world_is_stopping(world));
    assert_int_equal(lk_loader_load(t->train), LK_STOPPED);
    lk_world_disarm_cancel(world);

    assert_ok(lk_loader_load(t->train));
    assert_ok(lk_loader_read(t->train, &(lk_sampler){0}, 0, 2));
    for (int i = 0; i < 4; i++)
        assert_true(lk_read_element(t->train->staged->fields[0], t->train->fields->dtype, i) ==
                    i + 1);
    lk_trainer_free(t);
    lk_world_close(world);
}

int main(void)
{
    TEST(a_stopped_load_leaves_no_copy_with_holes);
    return run_added_tests();
}
