/* Checkpoint files and the run directory, without a model or a trainer. */
#include "io/hdf5/attribute.h"
#include "io/run/checkpoint_writer.h"
#include "io/run/run_directory.h"
#include "tests/support/documents.h"

static double weights[] = {1.5, -0.25, 3e100, 7, 0.1, -2};
static lk_fingerprint fingerprints[] = {{11, 6, UINT64_MAX}, {12, 3, 5}};

static lk_tensor matrix(void *data, lk_dtype dtype)
{
    return (lk_tensor){.data = data, .dtype = dtype, .shape = LK_SHAPE(2, 3)};
}

static lk_header header_at(int64_t step)
{
    return (lk_header){"layers: [\u00e9]\n",
                       {.step = step,
                        .epoch = 2,
                        .position = 3,
                        .examples = 10,
                        .loss = 0.1,
                        .best_step = 1,
                        .origin = UINT64_MAX,
                        .partition = {7, 8, 2, 10}},
                       .provenance.train = {fingerprints, LK_COUNT(fingerprints)}};
}

static lk_tensor copy_of_weights(void)
{
    return matrix(memcpy(lk_alloc(1, sizeof weights), weights, sizeof weights), LK_F64);
}

/* One array is written at once, and the other waits for the end. */
static void save(const char *path, lk_header header)
{
    lk_checkpoint_writer *c = NULL;
    lk_tensor first = copy_of_weights(), second = copy_of_weights();
    assert_ok(lk_checkpoint_begin(path, &header,
                                  (lk_checkpoint_size){.deferred_bytes = sizeof weights}, &c));
    assert_ok(lk_checkpoint_write_shape(c, &(lk_field){"x", LK_SHAPE(4, 3), .is_wide = true}));
    assert_ok(lk_checkpoint_write(c, "parameters", "fc.weight", &first));
    assert_ok(lk_checkpoint_write(c, "mean", "fc.weight", &second));
    assert_ok(lk_checkpoint_finish(c, lk_checkpoint_seal(c)));
}

static lk_checkpoint *open_whole(const char *path, lk_header *header)
{
    lk_checkpoint *c = NULL;
    assert_ok(lk_checkpoint_open(path, &c));
    assert_ok(lk_checkpoint_read_header(c, &test_region, header));
    return c;
}

static void the_header_comes_back_whole(void)
{
    lk_header saved = header_at(5), read;
    lk_field field = {"x", .is_integer = true};
    save("a.h5", saved);
    lk_checkpoint *c = open_whole("a.h5", &read);
    assert_string_equal(read.job, saved.job);
    assert_memory_equal(&read.progress, &saved.progress, sizeof read.progress);
    assert_int_equal(read.provenance.train.count, 2);
    assert_memory_equal(read.provenance.train.items, fingerprints, sizeof fingerprints);
    assert_int_equal(read.provenance.validation.count, 0);
    assert_ok(lk_checkpoint_read_shape(c, &field));
    assert_true(field.is_wide && !field.is_integer &&
                lk_shape_equal(&field.shape, &LK_SHAPE(4, 3)));
    lk_checkpoint_close(c);
}

static void arrays_are_converted_but_never_reshaped(void)
{
    double exact[6];
    float rounded[6];
    lk_tensor wide = matrix(exact, LK_F64), narrow = matrix(rounded, LK_F32);
    save("a.h5", header_at(5));
    lk_checkpoint *c = open_whole("a.h5", &(lk_header){0});
    assert_ok(lk_checkpoint_read(c, "mean", "fc.weight", &wide));
    assert_same(exact, weights, 6);
    assert_ok(lk_checkpoint_read(c, NULL, "fc.weight", &narrow));
    assert_true(rounded[4] == 0.1F);
    assert_false(lk_checkpoint_has(c, "variance", "fc.weight"));
    wide.shape = LK_SHAPE(3, 2);
    assert_invalid(lk_checkpoint_read(c, NULL, "fc.weight", &wide), "but the model needs [3, 2]");
    lk_checkpoint_close(c);
}

static void a_flipped_bit_in_an_array_is_found(void)
{
    char *bytes = NULL;
    size_t size = 0;
    lk_atomic_file file;
    float rounded[6];
    lk_tensor array = matrix(rounded, LK_F32);
    save("a.h5", header_at(5));
    assert_ok(lk_read_file(&test_region, "a.h5", 1 << 24, &bytes, &size));
    char *stored = memmem(bytes, size, weights, sizeof weights);
    assert_non_null(stored);
    *stored ^= 1; /* which rounding to f32 would hide */
    assert_ok(lk_atomic_file_begin(&file, "a.h5"));
    assert_ok(lk_atomic_file_finish(&file, lk_atomic_file_write(&file, bytes, size)));
    lk_checkpoint *c = open_whole("a.h5", &(lk_header){0});
    assert_invalid(lk_checkpoint_read(c, NULL, "fc.weight", &array), "a.h5 is damaged");
    lk_checkpoint_close(c);
}

static void assert_edit_is_refused(const char *name, int64_t value, const char *cause,
                                   bool is_damaged)
{
    lk_checkpoint *c = NULL;
    save("a.h5", header_at(5));
    hid_t file = H5Fopen("a.h5", H5F_ACC_RDWR, H5P_DEFAULT);
    H5Adelete(file, name);
    assert_true(lk_attribute_write(file, name, H5T_NATIVE_INT64, (lk_shape){0}, &value));
    lk_hdf5_close(file);
    assert_ok(lk_checkpoint_open("a.h5", &c));
    assert_invalid(lk_checkpoint_read_header(c, &test_region, &(lk_header){0}), cause);
    assert_int_equal(lk_checkpoint_is_damaged(c), is_damaged);
    lk_checkpoint_close(c);
}

static void a_changed_header_is_damage_but_a_newer_format_is_not(void)
{
    assert_edit_is_refused("step", 6, "its header does not match", true);
    assert_edit_is_refused("epoch", -1, "'epoch' is missing or out of range", true);
    assert_edit_is_refused("position", 10, "beyond its data", true);
    assert_edit_is_refused("format_version", 3, "has format version 3", false);
}

static int64_t step_of(const char *path)
{
    lk_header header;
    lk_checkpoint_close(open_whole(path, &header));
    return header.progress.step;
}

static void pruning_keeps_the_newest_and_the_best(void)
{
    lk_run_lock *lock = NULL;
    lk_saved_steps saved = {0}, listed = {0};
    assert_ok(lk_run_directory_prepare("run", &lock));
    for (int64_t step = 1; step <= 5; step++) {
        lk_path path;
        lk_header header = header_at(step);
        assert_ok(lk_run_directory_checkpoint("run", step, &path));
        save(path.text, header);
        assert_ok(lk_run_directory_link("run", &header.progress, true));
        assert_ok(lk_run_directory_prune("run", &header.progress, 2, &saved));
    }
    assert_ok(lk_run_directory_list("run", &listed));
    assert_int_equal(listed.count, 3);
    assert_memory_equal(listed.steps, ((int64_t[]){1, 4, 5}), 3 * sizeof(int64_t));
    assert_int_equal(step_of("run/best.h5"), 1);
    assert_int_equal(step_of("run/latest.h5"), 5);
    free(saved.steps);
    free(listed.steps);
    lk_run_lock_release(lock);
}

int main(void)
{
    enter_temporary_folder();
    TEST(the_header_comes_back_whole);
    TEST(arrays_are_converted_but_never_reshaped);
    TEST(a_flipped_bit_in_an_array_is_found);
    TEST(a_changed_header_is_damage_but_a_newer_format_is_not);
    TEST(pruning_keeps_the_newest_and_the_best);
    return run_added_tests();
}
