#include "dist/eval/tile_scores.h"

#include "dist/comm/watchdog.h"
#include "nn/metrics/score.h"
#include "nn/model/layer.h"
#include "nn/train/graphs.h"

#include <stdlib.h>

static int64_t total_bytes(const lk_train_state *state)
{
    return state->model->accumulator_size * (int64_t)sizeof(double);
}

static lk_status accumulate(lk_tile_scorer *s)
{
    const lk_train_state *state = s->operands.pass.state;
    lk_device *device = state->runtime->device;
    double *loss = &state->buffers.scalars->sink;
    lk_graph g = {0};
    lk_build_scores_of(&g, &state->layout, &state->buffers, s->tensors, loss);
    LK_TRY(lk_graph_run_once(device, &g));
    lk_world_beat(state->runtime->world);
    return lk_device_download(device, &s->loss, loss, sizeof s->loss);
}

/* The first example gives the shift estimate, as the first batch does without tiles. */
static lk_status start_sums(lk_tile_scorer *s)
{
    const lk_train_state *state = s->operands.pass.state;
    const lk_train_buffers *buffers = &state->buffers;
    lk_device *device = state->runtime->device;
    LK_TRY(lk_device_upload(device, buffers->shift_estimate, s->totals, total_bytes(state)));
    LK_TRY(lk_device_upload(device, buffers->accumulators, s->totals, total_bytes(state)));
    if (!lk_model_scores_need_shift(state->model))
        return LK_OK;
    LK_TRY(accumulate(s));
    LK_TRY(device->backend->copy(device, buffers->shift_estimate, buffers->accumulators,
                                 total_bytes(state)));
    return lk_device_upload(device, buffers->accumulators, s->totals, total_bytes(state));
}

static lk_status upload_and_score(lk_tile_scorer *s, const lk_tile *tile)
{
    const lk_loader *l = s->operands.pass.loader;
    for (int i = 0; i < s->operands.count; i++) {
        lk_tensor *x = &s->tensors[s->operands.outputs[i]];
        LK_TRY(lk_device_allocate(l->runtime->device, lk_tensor_bytes(x), &x->data));
        LK_TRY(lk_device_upload(l->runtime->device, x->data, s->examples[i].bytes,
                                lk_tensor_bytes(x)));
    }
    if (tile->example == 0)
        LK_TRY(start_sums(s));
    LK_TRY(accumulate(s));
    s->index = l->data.first_index + tile->ref.example;
    return s->file ? lk_result_file_write(s->file, 1) : LK_OK;
}

static lk_status score_example(lk_tile_scorer *s, const lk_tile *tile)
{
    lk_status status = upload_and_score(s, tile);
    LK_EACH (id, s->operands.outputs, s->operands.count) {
        lk_device_release(s->operands.pass.state->runtime->device, s->tensors[*id].data);
        s->tensors[*id].data = NULL;
    }
    return status;
}

static lk_status place_tile(lk_tile_scorer *s, const lk_tile *tile, int operand, int64_t row)
{
    const lk_column *c = &s->operands.pass.columns[operand];
    lk_tile own = lk_tile_of_value(tile, &c->shape, &c->tile_axes);
    lk_tensor *whole = &s->tensors[s->operands.outputs[operand]];
    *whole = (lk_tensor){.dtype = c->dtype, .shape = lk_shape_batch(1, &own.extent)};
    LK_TRY(lk_buffer_reserve(&s->examples[operand], lk_tensor_bytes(whole)));
    lk_hyperslab_copy_part(&own.inner, &own.box, c->host + row * c->bytes,
                           &(lk_hyperslab){.shape = own.extent}, s->examples[operand].bytes,
                           lk_dtypes[c->dtype].size);
    return LK_OK;
}

static lk_status receive_tiles(lk_pass *pass, int64_t position, int64_t count)
{
    lk_tile_scorer *s = (lk_tile_scorer *)pass;
    for (int64_t row = 0; row < count; row++) {
        lk_tile tile = lk_tile_at(pass->loader->data.tiling, position + row);
        for (int i = 0; i < s->operands.count; i++)
            LK_TRY(place_tile(s, &tile, i, row));
        if (tile.is_last)
            LK_TRY(score_example(s, &tile));
    }
    return LK_OK;
}

static lk_status open_operands(lk_tile_scorer *s, const lk_train_state *state, lk_loader *loader)
{
    lk_scoped_region scratch = {0};
    int outputs = lk_model_output_count(state->model), count = 0;
    bool *is_operand = lk_region_alloc(&scratch, outputs, sizeof *is_operand);
    lk_output_id *ids = lk_region_alloc(&scratch, outputs, sizeof *ids);
    if (!is_operand || !ids)
        return LK_NO_MEMORY;
    lk_model_mark_criterion_inputs(state->model, is_operand);
    for (lk_output_id id = 0; id < outputs; id++)
        if (is_operand[id] && lk_model_copies(state->model, id) > 1)
            return lk_fail(LK_INVALID, "eval --tile cannot score the stack '%s'; unstack it",
                           lk_model_output_name(state->model, id));
        else if (is_operand[id])
            ids[count++] = id;
    LK_TRY(lk_output_pass_open(&s->operands, state, loader, ids, count));
    for (int i = 0; i < count; i++)
        LK_TRY(lk_output_pass_add(&s->operands, (lk_column){0}));
    return LK_OK;
}

lk_status lk_tile_scorer_open(lk_tile_scorer *s, const lk_train_state *state, lk_loader *loader,
                              const lk_job *job, const char *path)
{
    const lk_model *model = state->model;
    LK_EACH (metric, model->metrics, model->metric_count)
        if (metric->record_size)
            return lk_tree_fail(metric->options,
                                "eval --tile cannot compute '%s', which keeps every output; leave "
                                "it out with --set metrics=[...]",
                                metric->name);
    for (lk_output_id id = 0; id < lk_model_output_count(model); id++) {
        const lk_layer *layer = lk_model_layer(model, id);
        if (job->scored[id] && (layer ? layer->type->masks : model->fields[id].lengths))
            return lk_fail(LK_INVALID, "eval --tile cannot score the masked sequence '%s'",
                           lk_model_output_name(model, id));
    }
    LK_TRY(open_operands(s, state, loader));
    lk_region *region = &s->operands.pass.region;
    s->operands.pass.receive = receive_tiles;
    s->examples = lk_region_alloc(region, s->operands.count, sizeof *s->examples);
    s->tensors = lk_region_alloc(region, lk_model_output_count(model), sizeof *s->tensors);
    s->totals = lk_region_alloc(region, model->accumulator_size, sizeof *s->totals);
    if (!s->examples || !s->tensors || !s->totals)
        return LK_NO_MEMORY;
    if (!path || !state->runtime->is_root)
        return LK_OK;
    LK_TRY(lk_check_output_path(job, loader, path, "--per-example"));
    const lk_data_split *whole = lk_whole_split(&loader->data);
    s->result = (lk_result){"loss", LK_F64, .rows = &s->loss};
    return lk_result_file_begin(
        path, &(lk_results){whole->examples, &s->index, &s->result, 1, .split = whole}, &s->file);
}

lk_status lk_tile_scorer_run(lk_tile_scorer *s)
{
    const lk_train_state *state = s->operands.pass.state;
    const lk_runtime *rt = state->runtime;
    LK_TRY(lk_pass_run(&s->operands.pass));
    lk_status status = LK_OK;
    if (rt->is_root)
        status = lk_device_download(rt->device, s->totals, state->buffers.accumulators,
                                    total_bytes(state));
    LK_TRY(lk_world_agree(rt->world, status));
    return lk_world_broadcast(rt->world, s->totals, total_bytes(state));
}

lk_status lk_tile_scorer_end(lk_tile_scorer *s, lk_status status)
{
    LK_EACH (example, s->examples, s->operands.count)
        free(example->bytes);
    return lk_pass_end(&s->operands.pass, lk_result_file_finish(s->file, status));
}
