/* Makes the library's allocations fail, one at a time, while it loads, plans, trains, saves and
 * exports. Under ASan every small object is an allocation of its own, and a leak is an error. */
#include "io/hdf5/attribute.h"
#include "lockstep/onnx.h"
#include "tests/support/documents.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the linker's --wrap prescribes these names */
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
int __real_posix_memalign(void **memory, size_t alignment, size_t size);

static _Atomic int64_t made, doomed = -1;

static bool is_doomed(void)
{
    return made++ == doomed;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return is_doomed() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return is_doomed() ? NULL : __real_realloc(memory, size);
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size)
{
    return is_doomed() ? ENOMEM : __real_posix_memalign(memory, alignment, size);
}
/* NOLINTEND(clang-diagnostic-reserved-*) */

static lk_status train_to(lk_world *world, const char *folder, int64_t step)
{
    lk_trainer *trainer = NULL;
    lk_resources resources = {"cpu", 1};
    lk_run_options options = {folder, .stop = true, .stop_at_step = step, .trace = "trace.json"};
    lk_status status =
        lk_trainer_from_job(world, &resources, FIRST_RELEASE "/job.yaml", NULL, 0, &trainer);
    if (status == LK_OK)
        status = lk_trainer_run(trainer, &options);
    if (status == LK_OK)
        status = lk_trainer_export_onnx(trainer, NULL, 0, "model.onnx");
    lk_trainer_free(trainer);
    return status;
}

static lk_status start_and_continue(lk_world *world, const char *folder)
{
    LK_TRY(train_to(world, folder, 1));
    return train_to(world, folder, 3);
}

/* LOCKSTEP_TEST_ALLOCATIONS=all tries every one, and not just a sample. */
static void a_failed_allocation_is_an_error_that_spoils_nothing(void)
{
    enum { SAMPLE = 40 };
    lk_world *world = NULL;
    enter_temporary_folder();
    assert_ok(lk_world_alone(&world));
    made = 0;
    assert_ok(start_and_continue(world, "sound"));
    int64_t count = made,
            stride = getenv("LOCKSTEP_TEST_ALLOCATIONS") ? 1 : lk_ceil_div(count, SAMPLE);
    int64_t failures = 0, trials = 0;
    for (int64_t victim = random_integer(0, stride - 1); victim < count;
         victim += stride, trials++) {
        const char *folder = lk_region_format(&test_region, "run%" PRId64, victim);
        note_case("allocation %" PRId64 " of %" PRId64, victim, count);
        made = 0;
        doomed = victim;
        lk_status status = start_and_continue(world, folder);
        doomed = -1;
        failures += status != LK_OK;
        if (status != LK_OK &&
            (status != LK_NO_MEMORY || !strstr(lk_error_message(), "out of memory")))
            fail_test("status %d: %s", status, lk_error_message());
        assert_ok(train_to(world, folder, 3));
    }
    print_message("%" PRId64 " of %" PRId64 " allocations failed in turn\n", trials, count);
    assert_true(failures > trials / 2); /* the others only make a message or a link less exact */
    lk_world_close(world);
}

static void names_that_do_not_fit_in_memory_are_not_taken_for_absent(void)
{
    lk_world *world = NULL;
    enter_temporary_folder();
    assert_ok(lk_world_alone(&world));
    lk_scoped_id file = H5Fcreate("data.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    assert_true(lk_attribute_write(file, "classes", H5T_FORTRAN_S1, LK_SHAPE(2), "ab"));
    for (int victim = 0; victim >= -1; victim--) {
        lk_scoped_region region = {0};
        made = 0;
        doomed = victim;
        assert_int_equal(lk_attribute_strings(&region, file, "classes").count, victim ? 2 : 0);
        doomed = -1;
        assert_int_equal(lk_world_agree(world, LK_OK), victim ? LK_OK : LK_NO_MEMORY);
    }
    lk_world_close(world);
}

int main(void)
{
    TEST(a_failed_allocation_is_an_error_that_spoils_nothing);
    TEST(names_that_do_not_fit_in_memory_are_not_taken_for_absent);
    return run_added_tests();
}
