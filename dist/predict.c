/* Predicts batch by batch: each rank computes its share, and rank 0 writes the shares in order. */
#include "dist/trainer.h"

#include "io/file.h"
#include "io/row_file.h"

#include <string.h>

typedef struct output {
    const char *name;
    lk_shape shape; /* of one example */
    int64_t bytes;
    void *piece; /* on the device */
    char *share; /* on the host */
} output;

typedef struct prediction {
    lk_trainer *t;
    lk_region region;
    lk_feed *feed;
    lk_row_file *file;
    output *outputs;
    lk_signal *signals;
    lk_value *values;
    int count;
} prediction;

static bool build_outputs(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    prediction *p = context;
    lk_model *model = p->t->job.model;
    (void)variant;
    lk_build_signals(g, model, &p->t->memory, batch, p->signals, p->count, p->values);
    for (int i = 0; i < p->count; i++)
        lk_assign(g, lk_input(g, p->outputs[i].piece, model->dtype, p->values[i]->shape),
                  p->values[i]);
    return true;
}

static lk_status choose_outputs(prediction *p, const char *const *layers, int count, bool *needed)
{
    for (int i = -1; i < count; i++) {
        const char *name = i < 0 ? "output" : layers[i];
        bool again = false;
        for (int earlier = 0; earlier < p->count; earlier++)
            again |= strcmp(p->outputs[earlier].name, name) == 0;
        if (again)
            continue;
        if (lk_model_find_signal(p->t->job.model, name, &p->signals[p->count]) != LK_OK)
            return lk_fail(LK_INVALID, "--layer: %s", lk_error_message());
        needed[p->signals[p->count]] = true;
        p->outputs[p->count++].name = name;
    }
    return LK_OK;
}

static lk_status allocate_outputs(prediction *p)
{
    lk_graph g = {0};
    build_outputs(&g, &(lk_batch){1, p->feed->fields}, 0, p);
    for (int i = 0; i < p->count; i++)
        p->outputs[i].shape = lk_shape_example(&p->values[i]->shape);
    lk_status status = g.status;
    lk_graph_free(&g);
    LK_TRY(status);
    for (output *o = p->outputs; o < p->outputs + p->count; o++) {
        o->bytes = lk_shape_size(&o->shape) * lk_dtypes[p->t->job.model->dtype].size;
        o->share = lk_region_alloc(&p->region, p->feed->largest_share, o->bytes);
        if (!o->share)
            return LK_NO_MEMORY;
        LK_TRY(lk_device_allocate(p->t->device, p->feed->largest_piece * o->bytes, &o->piece));
    }
    return LK_OK;
}

static lk_status check_not_input(const prediction *p, const lk_tree *split, const char *path)
{
    const lk_trainer *t = p->t;
    bool is_input = t->checkpoint_path && lk_same_file(path, t->checkpoint_path);
    const lk_tree *splits[] = {split, lk_job_split(&t->job, "train"),
                               lk_job_split(&t->job, "validation")};
    for (int i = 0; i < LK_COUNT(splits); i++)
        LK_EACH_CHILD (spec, splits[i])
            is_input |= lk_source_reads(spec, path);
    return is_input
               ? lk_fail(
                     LK_INVALID,
                     "--output %s would replace the checkpoint or its data; choose another file",
                     path)
               : LK_OK;
}

static lk_status begin_file(prediction *p, const lk_tree *split, const char *path)
{
    int64_t examples = p->feed->examples;
    LK_TRY(check_not_input(p, split, path));
    LK_TRY(lk_row_file_begin(path, false, &p->file));
    for (const output *o = p->outputs; o < p->outputs + p->count; o++)
        LK_TRY(lk_row_file_add(p->file, o->name, p->t->job.model->dtype,
                               lk_shape_batch(examples, &o->shape)));
    return lk_row_file_add(p->file, "index", LK_I64, LK_SHAPE(examples));
}

static lk_status prepare(prediction *p, lk_data data, const char *const *layers, int count,
                         const char *path)
{
    const lk_model *model = p->t->job.model;
    lk_tree *split = NULL;
    bool *needed =
        lk_region_alloc(&p->region, model->field_count + model->layer_count, sizeof *needed);
    p->outputs = lk_region_alloc(&p->region, count + 1, sizeof *p->outputs);
    p->signals = lk_region_alloc(&p->region, count + 1, sizeof *p->signals);
    p->values = lk_region_alloc(&p->region, count + 1, sizeof(lk_value));
    if (!needed || !p->outputs || !p->signals || !p->values)
        return LK_NO_MEMORY;
    LK_TRY(choose_outputs(p, layers, count, needed));
    lk_model_needs(model, needed);
    LK_TRY(lk_choose_split(p->t, data, &split));
    LK_TRY(lk_feed_open(p->t, split, needed, &p->feed));
    LK_TRY(lk_feed_prepare(p->feed, NULL));
    LK_TRY(allocate_outputs(p));
    return p->t->is_root ? begin_file(p, split, path) : LK_OK;
}

static lk_status compute_share(prediction *p, int64_t position, int64_t examples)
{
    lk_feed *feed = p->feed;
    LK_TRY(lk_feed_read(feed, &(lk_order){0}, position, examples));
    for (int64_t piece = 0; piece * feed->share.piece < feed->share.count; piece++) {
        lk_plan *plan = NULL;
        int64_t rows = lk_share_rows(&feed->share, piece);
        LK_TRY(lk_feed_plan(feed, build_outputs, 0, rows, p, &plan));
        LK_TRY(lk_feed_upload(feed, piece));
        LK_TRY(lk_plan_run(plan));
        for (const output *o = p->outputs; o < p->outputs + p->count; o++)
            LK_TRY(lk_device_download(p->t->device, o->share + piece * feed->share.piece * o->bytes,
                                      o->piece, rows * o->bytes));
    }
    return LK_OK;
}

/* After a write has failed, rank 0 still takes what the others are sending. */
static lk_status write_shares(prediction *p, int64_t position, int64_t examples)
{
    lk_world *world = p->t->world;
    lk_status status = LK_OK;
    for (int rank = 0; rank < lk_world_size(world); rank++) {
        lk_share share = lk_feed_share(p->feed, examples, rank);
        for (int i = 0; (p->t->is_root || rank == lk_world_rank(world)) && i <= p->count; i++) {
            void *rows = i < p->count ? (void *)p->outputs[i].share : p->feed->indices;
            int64_t bytes = i < p->count ? p->outputs[i].bytes : (int64_t)sizeof(int64_t);
            LK_TRY(lk_world_collect(world, rank, rows, share.count * bytes));
            if (p->file && status == LK_OK)
                status = lk_row_file_write(p->file, i, position + share.first, share.count, rows);
        }
    }
    return status;
}

lk_status lk_trainer_predict(lk_trainer *t, lk_data data, const char *const *layers,
                             int layer_count, const char *path)
{
    prediction p = {.t = t};
    int64_t size = t->job.settings.batch_size;
    lk_status status = lk_world_agree(t->world, prepare(&p, data, layers, layer_count, path));
    for (int64_t position = 0; status == LK_OK && p.feed && position < p.feed->examples;
         position += size) {
        int64_t examples = lk_least(size, p.feed->examples - position);
        status = lk_world_agree(t->world, compute_share(&p, position, examples));
        if (status == LK_OK)
            status = lk_world_agree(t->world, write_shares(&p, position, examples));
    }
    status = lk_world_agree(t->world, lk_row_file_finish(p.file, status));
    for (int i = 0; i < p.count; i++)
        lk_device_release(t->device, p.outputs[i].piece);
    lk_feed_close(p.feed);
    lk_region_free(&p.region);
    return status;
}
