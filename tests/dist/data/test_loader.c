/* Loaders, without a model: from a file, and from the caller's memory. */
#include "dist/comm/cancel.h"
#include "dist/data/cache.h"
#include "dist/data/file_loader.h"
#include "dist/data/memory_loader.h"
#include "lockstep/import.h"
#include "tests/support/documents.h"

enum { EXAMPLES = 7, BATCH = 3, MICRO_BATCH = 2 };

static lk_runtime runtime;
static lk_settings settings = {.scratch = "none"};
static lk_cache_budget budget = {&settings};
static const lk_field field = {"x", {.rank = 1, .dims = {2}}};
static const lk_class_rule below_12 = {.output = 0, .classes = 12, .ignored = -1};
static const bool needed[] = {true};

static lk_loader *create(lk_loader_kind kind, const lk_class_rule *rule)
{
    lk_loader *l = NULL;
    lk_batch_format format = {&field, 1, BATCH, MICRO_BATCH, rule, rule ? 1 : 0};
    assert_ok(lk_loader_create(&runtime, kind, format, &l));
    return l;
}

/* Example i holds 2i and 2i + 1. */
static lk_loader *open_file(int64_t cache_bytes, const lk_class_rule *rule)
{
    lk_loader *l = create(LK_LOADS_TRAINING_SET, rule);
    lk_tree *split = parse("{x: 'data.h5:/x'}");
    settings.cache_bytes = cache_bytes;
    l->budget = &budget;
    l->split = split;
    assert_ok(lk_source_open(&test_region, split->first, NULL, 0, l->data.sources));
    assert_ok(lk_split_align(&l->region, &l->data));
    assert_ok(lk_loader_prepare(l));
    return l;
}

/* Micro-batch by micro-batch, the device gets the examples at these positions of the sampler. */
static void assert_uploads(lk_loader *l, const lk_sampler *sampler, int64_t position, int64_t count)
{
    assert_int_equal(l->batch.count, count);
    for (int64_t row = 0; row < count; row++) {
        assert_ok(lk_loader_upload(l, row / MICRO_BATCH));
        for (int64_t i = 0; i < 2; i++)
            assert_int_equal(
                lk_read_element(l->fields->data, l->fields->dtype, row % MICRO_BATCH * 2 + i),
                2 * lk_sampler_at(sampler, position + row) + i);
    }
}

static void assert_reads_an_epoch(lk_loader *l, int64_t epoch)
{
    lk_sampler sampler = lk_sampler_shuffled(EXAMPLES, 1, 5, epoch);
    for (int64_t position = 0; position < EXAMPLES; position += BATCH) {
        int64_t count = lk_imin(BATCH, EXAMPLES - position);
        assert_ok(lk_loader_read(l, &sampler, position, count));
        assert_uploads(l, &sampler, position, count);
        assert_int_equal(l->indices[count - 1], lk_sampler_at(&sampler, position + count - 1));
    }
}

static void cached_data_takes_its_budget_until_it_closes(void)
{
    lk_loader *l = open_file(1 << 20, NULL);
    assert_ok(lk_loader_start(l));
    assert_null(l->prefetcher);
    assert_int_equal(budget.used_bytes, EXAMPLES * lk_loader_example_bytes(l, 0));
    assert_reads_an_epoch(l, 0);
    lk_loader_close(l);
    assert_int_equal(budget.used_bytes, 0);
}

static void data_beyond_the_budget_is_prefetched_in_any_order(void)
{
    lk_loader *l = open_file(0, NULL);
    assert_ok(lk_loader_start(l));
    assert_non_null(l->prefetcher);
    assert_ok(lk_loader_read(l, &(lk_sampler){0}, 2, 1));
    assert_uploads(l, &(lk_sampler){0}, 2, 1);
    assert_reads_an_epoch(l, 0);
    assert_reads_an_epoch(l, 1);
    lk_loader_close(l);
}

static void a_cancelled_start_leaves_no_copy_with_holes(void)
{
    lk_loader *l = open_file(1 << 20, NULL);
    lk_world_arm_cancel(runtime.world, (lk_stop_cause){.deadline = 0, .grace = -INFINITY});
    assert_int_equal(lk_loader_start(l), LK_STOPPED);
    lk_world_disarm_cancel(runtime.world);
    assert_ok(lk_loader_start(l));
    assert_reads_an_epoch(l, 0);
    lk_loader_close(l);
}

static void a_bad_label_in_a_file_is_named_by_its_row(void)
{
    lk_loader *l = open_file(1 << 20, &below_12);
    assert_invalid(lk_loader_start(l), "data.h5:/x: row 6 holds the class 12");
    lk_loader_close(l);

    l = open_file(0, &below_12);
    assert_ok(lk_loader_start(l));
    assert_ok(lk_loader_read(l, &(lk_sampler){0}, 3, 3));
    assert_invalid(lk_loader_read(l, &(lk_sampler){0}, 6, 1), "row 6 holds the class 12");
    lk_loader_close(l);
}

/* The file's first examples. */
static lk_status take(lk_loader *l, lk_workspace *w, lk_dtype dtype, int64_t rows, bool *has_moved)
{
    lk_tensor *x = lk_tensor_full(w, dtype, LK_SHAPE(rows, 2), 0);
    for (int i = 0; i < 2 * rows; i++)
        if (dtype == LK_F32)
            ((float *)x->data)[i] = (float)i;
        else
            ((double *)x->data)[i] = i;
    *has_moved = false;
    return lk_loader_take(l, w, &(lk_examples){"x", x}, 1, needed, has_moved);
}

static void buffers_move_only_for_more_rows_or_another_type(void)
{
    static const struct {
        lk_dtype dtype;
        int rows;
        bool moves;
    } batches[] = {{LK_F32, 1, true},  {LK_F32, 2, true}, {LK_F32, 5, false},
                   {LK_F32, 0, false}, {LK_F64, 3, true}, {LK_F64, 1, false}};
    lk_loader *l = create(LK_LOADS_FROM_MEMORY, &below_12);
    lk_workspace *w = NULL;
    bool has_moved = false;
    assert_ok(lk_workspace_create(1, &w));
    for (int i = 0; i < LK_COUNT(batches); i++) {
        note_case("batch %d", i);
        assert_ok(take(l, w, batches[i].dtype, batches[i].rows, &has_moved));
        assert_int_equal(has_moved, batches[i].moves);
        assert_uploads(l, &(lk_sampler){0}, 0, batches[i].rows);
    }
    assert_invalid(take(l, w, LK_F32, EXAMPLES, &has_moved), "example 6 holds the class 12");
    assert_true(has_moved);
    lk_workspace_free(w);
    lk_loader_close(l);
}

static void write_the_data(void)
{
    const char *source = "x.csv";
    enter_temporary_folder();
    write_text(source, "a,b\n0,1\n2,3\n4,5\n6,7\n8,9\n10,11\n12,13\n");
    assert_ok(lk_import(&(lk_import_options){"csv", {&source, 1}, .to = "data.h5:/x"}));
}

int main(void)
{
    const lk_resources resources = {"cpu", 2};
    lk_world *world = NULL;
    write_the_data();
    assert_ok(lk_world_alone(&world));
    runtime = lk_runtime_of(world, &resources);
    assert_ok(lk_runtime_open_device(&runtime, &resources));
    TEST(cached_data_takes_its_budget_until_it_closes);
    TEST(data_beyond_the_budget_is_prefetched_in_any_order);
    TEST(a_cancelled_start_leaves_no_copy_with_holes);
    TEST(a_bad_label_in_a_file_is_named_by_its_row);
    TEST(buffers_move_only_for_more_rows_or_another_type);
    int result = run_added_tests();
    lk_runtime_close(&runtime);
    lk_world_close(world);
    return result;
}
