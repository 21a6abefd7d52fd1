#include "io/job/settings.h"
#include "nn/builder/create.h"
#include "nn/train/layout.h"
#include "tests/support/documents.h"

#include <string.h>

/* It has parameters of every role, and enough of them for several buckets. */
static const char job[] =
    "data: {train: {x: a.h5:/x, y: a.h5:/y}}\n"
    "layers: [standardize, {type: dense, units: 7, frozen: true},\n"
    "         {type: dense, units: 1000}, batch_norm, {type: dense, units: 900}]\n"
    "losses: [{type: cross_entropy, target: y}]\n"
    "train: {batch_size: 8, epochs: 1, optimizer: adam}\n";

typedef struct layout_case {
    const char *name;
    lk_placement placement;
    bool sharded;
    int64_t buckets;
} layout_case;

static const layout_case cases[] = {
    {"inference", {.ranks = 1}, false, 4},
    {"one node", {2, 3, .on_one_node = true, .shard_optimizer = "auto"}, true, 4},
    {"two nodes", {2, 3, .shard_optimizer = "auto"}, false, 4},
    {"gpus", {1, 2, .on_gpus = true, .on_one_node = true, .shard_optimizer = "auto"}, false, 1},
    {"many ranks", {99, 100, .shard_optimizer = "true"}, true, 4},
};

static lk_model *make_model(void)
{
    static const lk_field fields[] = {{"x", .shape = {1, {5}}}, {.name = "y"}};
    lk_tree *tree = parse(job);
    lk_model *model = NULL;
    assert_ok(lk_settings_read(&test_region, tree, &(lk_settings){0}));
    assert_ok(lk_model_create(tree, fields, LK_COUNT(fields), &model));
    return model;
}

static void check_offsets(const lk_buffer_layout *layout)
{
    const lk_model *model = layout->model;
    char *values =
        lk_region_alloc(&test_region, lk_layout_bytes(layout, layout->parameters_size), 1);
    int64_t free_gradient = lk_layout_bucketed_size(layout);
    for (int i = 0; i < model->parameter_count; i++) {
        const lk_parameter *p = &model->parameters[i];
        lk_tensor array = lk_layout_parameter(layout, values, p);
        char *start = array.data, *end = start + lk_tensor_bytes(&array);
        assert_true(end <= values + lk_layout_bytes(layout, layout->parameters_size));
        assert_null(memchr(start, 1, end - start)); /* no earlier parameter lies there */
        memset(start, 1, end - start);
        bool is_in_a_bucket = layout->offsets[i].value < lk_layout_bucketed_size(layout);
        assert_int_equal(is_in_a_bucket, p->role == LK_TRAINED);
        if (p->role == LK_TRAINED)
            assert_int_equal(layout->offsets[i].gradient, layout->offsets[i].value);
        if (p->role == LK_STATISTIC) {
            assert_true(layout->offsets[i].gradient >= free_gradient);
            free_gradient = layout->offsets[i].gradient + lk_shape_size(&p->shape) + 1;
        }
    }
    assert_true(lk_layout_loss_offset(layout) >= free_gradient);
}

/* Over all ranks, each element has one place, and no two have the same. */
static void each_element_has_its_own_place(const void *context)
{
    lk_placement placement = *(const lk_placement *)context;
    lk_model *model = make_model();
    for (placement.rank = 0; placement.rank < placement.ranks; placement.rank++) {
        lk_buffer_layout l;
        assert_ok(lk_layout_create(&test_region, model, placement, &l));
        assert_true(l.parameters_size < 1.1 * (double)l.trained_size / l.ranks + 5000);
        bool *taken = lk_region_alloc(&test_region, l.parameters_size, sizeof *taken);
        LK_EACH (p, model->parameters, model->parameter_count) {
            bool is_sharded = p->role == LK_TRAINED || p->role == LK_FIXED;
            lk_own_part own = is_sharded ? lk_layout_own_part(&l, p) : (lk_own_part){0};
            for (int64_t i = 0; i < lk_shape_size(&p->shape); i++) {
                lk_location at = lk_layout_locate(&l, p, i, false);
                bool is_own = i >= own.first && i < own.first + own.size;
                assert_int_equal(at.rank == LK_EVERY_RANK, !is_sharded);
                assert_int_equal(at.rank == l.rank, is_own);
                assert_true(at.rank < l.ranks && at.offset + at.size <= l.parameters_size);
                assert_true(!is_own || at.offset == own.offset + i - own.first);
                if (is_own || !is_sharded)
                    assert_false(taken[at.offset]);
                taken[at.offset] |= is_own || !is_sharded;
            }
        }
    }
    lk_model_free(model);
}

static void check_layout(const void *context)
{
    const layout_case *row = context;
    lk_model *model = make_model();
    lk_buffer_layout layout;
    assert_ok(lk_layout_create(&test_region, model, row->placement, &layout));
    assert_int_equal(layout.sharded, row->sharded);
    assert_int_equal(layout.buckets, row->buckets);
    assert_int_equal(layout.shard_size % LK_BLOCK, 0);
    assert_int_equal(layout.shard_size * (row->sharded ? layout.ranks : 1), layout.bucket_size);
    assert_int_equal(layout.shard_start + layout.shard_size,
                     layout.bucket_size); /* the last rank */
    check_offsets(&layout);
    lk_model_free(model);
}

int main(void)
{
    for (int i = 0; i < LK_COUNT(cases); i++)
        add_row_test(check_layout, &cases[i], "layout", cases[i].name);
    static const lk_placement sharded = {.ranks = 3, .shard_parameters = true};
    add_row_test(each_element_has_its_own_place, &sharded, "layout", "sharded parameters");
    return run_added_tests();
}
