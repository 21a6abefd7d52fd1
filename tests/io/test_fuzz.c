/* A short, seeded run of each fuzz target: altered input is taken, or refused with a message. */
#include "tests/support/documents.h"
#include "tests/support/fuzz_targets.h"

static void altered_input_does_no_harm(const void *row)
{
    enum { TRIALS = 60 };
    const fuzz_target *target = row;
    int64_t last = (int64_t)target->seed_size - 1;
    int refusals = 0;
    assert_ok(target->parse(target->seed, target->seed_size));
    for (int trial = 0; trial < TRIALS; trial++) {
        char *bytes = lk_region_copy(&test_region, target->seed, target->seed_size, 1);
        for (int64_t changes = random_integer(1, 3); changes > 0; changes--)
            bytes[random_integer(0, last)] =
                (char)(trial % 2 ? random_integer(0, 255) : random_integer('0', '9'));
        lk_set_message("%s", "");
        lk_status status = target->parse(bytes, trial % 5 ? last + 1 : random_integer(0, last));
        assert_true(status == LK_OK || *lk_error_message());
        refusals += status != LK_OK;
    }
    assert_true(refusals > 0);
}

int main(void)
{
    enter_temporary_folder();
    for (const fuzz_target *target = fuzz_targets; target->name; target++)
        add_row_test(altered_input_does_no_harm, target, "fuzz", target->name);
    return run_added_tests();
}
