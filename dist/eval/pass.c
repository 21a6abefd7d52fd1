#include "dist/eval/pass.h"

#include "dist/comm/cancel.h"
#include "dist/comm/watchdog.h"
#include "dist/data/file_loader.h"
#include "io/fs/file.h"

#include <inttypes.h>
#include <string.h>

lk_pass lk_pass_over(const lk_train_state *state, lk_loader *loader, lk_pass_builder *build)
{
    return (lk_pass){state, loader, build, .plans.runtime = state->runtime};
}

lk_status lk_pass_end(lk_pass *pass, lk_status status)
{
    int64_t first = 0, count = pass->file ? lk_result_file_count_nan(pass->file, &first) : 0;
    int64_t examples = count ? lk_whole_split(&pass->loader->data)->examples : 0;
    status = lk_result_file_finish(pass->file, status);
    if (status == LK_OK && count > 0)
        lk_warn(pass->state->runtime,
                "%" PRId64 " of the %" PRId64 " results are NaN, the first at index %" PRId64
                "; if their data lacks values, import it with --fill or --drop-missing",
                count, examples, first);
    lk_plan_cache_clear(&pass->plans);
    LK_EACH (c, pass->columns, pass->column_count)
        lk_device_release(pass->state->runtime->device, c->device);
    lk_region_free(&pass->region);
    *pass = (lk_pass){0};
    return status;
}

static lk_column *append(lk_pass *pass, lk_column column)
{
    column.bytes = lk_shape_size(&column.shape) * lk_dtypes[column.dtype].size;
    lk_status status = LK_APPEND(&pass->region, pass->columns, pass->column_count, column);
    return status == LK_OK ? &pass->columns[pass->column_count - 1] : NULL;
}

lk_status lk_pass_add_column(lk_pass *pass, lk_column column)
{
    const lk_loader *l = pass->loader;
    lk_column *c = append(pass, column);
    if (!c || !(c->host = lk_region_alloc(&pass->region, l->max_local_batch, c->bytes)))
        return LK_NO_MEMORY;
    if (c->is_kept && l->runtime->is_root &&
        !(c->all = lk_region_alloc(&pass->region, l->data.examples, c->bytes)))
        return LK_NO_MEMORY;
    return lk_device_allocate(l->runtime->device, l->max_micro_batch * c->bytes, &c->device);
}

lk_status lk_check_output_path(const lk_job *job, const lk_loader *l, const char *path,
                               const char *flag)
{
    bool found = job->checkpoint_path && lk_same_file(path, job->checkpoint_path);
    const lk_tree *splits[] = {l->split, lk_job_split(job, "train"),
                               lk_job_split(job, "validation"), lk_job_split(job, "test")};
    for (int i = 0; i < LK_COUNT(splits); i++)
        LK_EACH_CHILD (spec, splits[i])
            found |= lk_source_reads(spec, path);
    return found ? lk_fail(LK_INVALID,
                           "%s %s would replace the checkpoint or its data; choose another file",
                           flag, path)
                 : LK_OK;
}

/* The source whose rows the indices count, unless they count windows. */
static const lk_source *find_indexed(const lk_data_split *split)
{
    const lk_source *first = NULL;
    LK_EACH (source, split->sources, split->count) {
        if (source->windowed)
            return NULL;
        first = lk_source_has_examples(source) && !first ? source : first;
    }
    return first;
}

lk_status lk_pass_write_to(lk_pass *pass, const lk_job *job, const char *path, const char *flag)
{
    const lk_loader *l = pass->loader;
    if (!append(pass, (lk_column){"index", LK_I64, .host = (char *)l->indices}))
        return LK_NO_MEMORY;
    if (!l->runtime->is_root)
        return LK_OK;
    LK_TRY(lk_check_output_path(job, l, path, flag));
    lk_result *items = lk_region_alloc(&pass->region, pass->column_count, sizeof *items);
    if (!items)
        return LK_NO_MEMORY;
    const lk_data_split *whole = lk_whole_split(&l->data);
    lk_results results = {whole->examples, l->indices, items, .classes = pass->classes,
                          .target = pass->target};
    LK_EACH (c, pass->columns, pass->column_count - 1) { /* the indices are the last */
        lk_result result = {c->name, c->dtype, c->shape, c->host, c->headings, c->tile_axes};
        if (c->name)
            items[results.count++] = result;
        else if (c->is_logits)
            results.logits = result;
    }
    results.source = find_indexed(&l->data);
    results.split = whole;
    results.tiling = l->data.tiling;
    return lk_result_file_begin(path, &results, &pass->file);
}

static int64_t total_bytes(const lk_pass *pass)
{
    return pass->total_count * (int64_t)sizeof(double);
}

/* The room for the micro-batch's partial sum serves first to clear the accumulators. */
static lk_status start_partial_sum(const lk_pass *pass, double *sum)
{
    return lk_device_upload(pass->state->runtime->device, pass->state->buffers.accumulators,
                            memset(sum, 0, total_bytes(pass)), total_bytes(pass));
}

/* A rank without examples only exchanges, since the others need its slices of the parameters. */
static bool build_graph(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    const lk_pass *pass = context;
    (void)variant;
    g->only_exchanges = batch->rows == 0;
    pass->build(g, &(lk_batch){lk_imax(batch->rows, 1), batch->fields}, pass);
    return true;
}

static double *partial_sum_of(const lk_pass *pass, int64_t index)
{
    return pass->partial_sums ? pass->partial_sums + index * pass->total_count : NULL;
}

static lk_status prepare_micro_batch(lk_pass *pass, int64_t index, lk_plan **plan)
{
    lk_loader *l = pass->loader;
    const lk_runtime *rt = l->runtime;
    lk_batch batch = {lk_micro_batch_rows(&l->batch, index), l->fields};
    LK_TRY(lk_world_check_cancelled(rt->world));
    LK_TRY(
        lk_plan_cache_get(&pass->plans, (lk_plan_kind){build_graph, .context = pass}, batch, plan));
    if (batch.rows == 0)
        return LK_OK;
    LK_TRY(lk_loader_upload(l, index));
    int64_t first = pass->position + l->batch.first + index * l->batch.micro_batch_size;
    if (pass->state->model->always_draws)
        LK_TRY(lk_device_upload(rt->device, &pass->state->buffers.scalars->inputs.first, &first,
                                sizeof first));
    return pass->partial_sums ? start_partial_sum(pass, partial_sum_of(pass, index)) : LK_OK;
}

static lk_status run_micro_batch(lk_pass *pass, int64_t index, lk_plan *plan)
{
    const lk_loader *l = pass->loader;
    const lk_runtime *rt = l->runtime;
    int64_t rows = lk_micro_batch_rows(&l->batch, index);
    LK_TRY(lk_plan_run(plan));
    lk_world_beat(rt->world);
    if (pass->state->layout.shards_parameters) /* so that NCCL has finished before MPI begins */
        LK_TRY(lk_device_download(rt->device, &(char){0}, pass->state->buffers.parameters, 1));
    if (rows == 0)
        return LK_OK;
    double *sum = partial_sum_of(pass, index);
    if (sum)
        LK_TRY(lk_device_download(rt->device, sum, pass->state->buffers.accumulators,
                                  total_bytes(pass)));
    LK_EACH (c, pass->columns, pass->column_count)
        if (c->device)
            LK_TRY(lk_device_download(rt->device,
                                      c->host + index * l->batch.micro_batch_size * c->bytes,
                                      c->device, rows * c->bytes));
    return LK_OK;
}

/* A sharded plan is collective, so all ranks run one while any has a micro-batch. */
lk_status lk_pass_run_batch(lk_pass *pass)
{
    lk_world *world = pass->state->runtime->world;
    bool is_collective = pass->state->layout.shards_parameters;
    for (int64_t i = 0;; i++) {
        double rows = (double)lk_micro_batch_rows(&pass->loader->batch, i);
        lk_plan *plan = NULL;
        if (is_collective)
            LK_TRY(lk_world_all_reduce(world, &rows, LK_F64, 1));
        if (rows == 0)
            break;
        LK_TRY(lk_state_agree_if_sharded(pass->state, prepare_micro_batch(pass, i, &plan)));
        lk_status status = run_micro_batch(pass, i, plan);
        LK_TRY(is_collective ? lk_world_leave_on_failure(world, status) : status);
    }
    return lk_state_agree_if_sharded(pass->state, pass->inspect ? pass->inspect(pass) : LK_OK);
}

static lk_status read_batch(lk_pass *pass, int64_t position, int64_t examples)
{
    LK_TRY(lk_world_check_cancelled(pass->state->runtime->world)); /* it may get no examples */
    LK_TRY(lk_loader_read(pass->loader, &(lk_sampler){0}, position, examples));
    pass->position = position;
    if (pass->edit)
        pass->edit(pass->loader);
    return LK_OK;
}

static lk_status add_partial_sums(lk_pass *pass, int rank, const lk_local_batch *batch)
{
    const lk_runtime *rt = pass->state->runtime;
    int64_t count = lk_ceil_div(batch->count, batch->micro_batch_size);
    LK_TRY(lk_world_send_to_root(rt->world, rank, pass->partial_sums, count * total_bytes(pass)));
    for (int64_t i = 0; rt->is_root && i < count * pass->total_count; i++)
        pass->totals[i % pass->total_count] += pass->partial_sums[i];
    return LK_OK;
}

/* After a write has failed, rank 0 still takes what the others are sending. */
static lk_status gather_batch(lk_pass *pass, int64_t position, int64_t examples)
{
    const lk_runtime *rt = pass->state->runtime;
    lk_status status = LK_OK;
    for (int rank = 0; rank < rt->ranks; rank++) {
        lk_local_batch batch = lk_loader_local_batch(pass->loader, examples, rank);
        if (!rt->is_root && rank != rt->rank)
            continue;
        if (pass->partial_sums)
            LK_TRY(add_partial_sums(pass, rank, &batch));
        LK_EACH (c, pass->columns, pass->column_count) {
            if (c->name || c->is_kept || c->is_logits || pass->receive)
                LK_TRY(lk_world_send_to_root(rt->world, rank, c->host, batch.count * c->bytes));
            if (c->all)
                memcpy(c->all + (position + batch.first) * c->bytes, c->host,
                       batch.count * c->bytes);
        }
        if (pass->file && status == LK_OK)
            status = lk_result_file_write(pass->file, batch.count);
        if (pass->receive && rt->is_root && status == LK_OK)
            status = pass->receive(pass, position + batch.first, batch.count);
    }
    return status;
}

/* With nothing to gather or inspect, the ranks need not synchronize before the end. */
static lk_status run_until(lk_pass *pass, int64_t end)
{
    lk_world *world = pass->state->runtime->world;
    int64_t size = pass->loader->format.batch_size;
    lk_status status = LK_OK;
    for (int64_t position = 0; status == LK_OK && position < end; position += size) {
        int64_t examples = lk_imin(size, end - position);
        status = lk_state_agree_if_sharded(pass->state, read_batch(pass, position, examples));
        status = status == LK_OK ? lk_pass_run_batch(pass) : status;
        if (pass->column_count > 0 || pass->partial_sums || pass->inspect) {
            LK_TRY(lk_world_agree(world, status));
            LK_TRY(lk_world_agree(world, gather_batch(pass, position, examples)));
        }
    }
    return lk_world_agree(world, status);
}

lk_status lk_pass_run(lk_pass *pass)
{
    return run_until(pass, pass->loader->data.examples);
}

static lk_status upload_totals(const lk_pass *pass, double *to)
{
    const lk_runtime *rt = pass->state->runtime;
    return lk_world_agree(rt->world,
                          lk_device_upload(rt->device, to, pass->totals, total_bytes(pass)));
}

static lk_status accumulate_until(lk_pass *pass, int64_t end, double *destination)
{
    const lk_runtime *rt = pass->state->runtime;
    double *accumulators = pass->state->buffers.accumulators;
    memset(pass->totals, 0, total_bytes(pass));
    LK_TRY(upload_totals(pass, accumulators));
    LK_TRY(run_until(pass, end));
    if (pass->partial_sums) {
        LK_TRY(lk_world_broadcast(rt->world, pass->totals, total_bytes(pass)));
    } else {
        LK_TRY(lk_world_agree(rt->world, lk_device_download(rt->device, pass->totals, accumulators,
                                                            total_bytes(pass))));
        LK_TRY(lk_world_all_reduce(rt->world, pass->totals, LK_F64, pass->total_count));
    }
    return upload_totals(pass, destination);
}

static lk_status allocate_totals(lk_pass *pass, int64_t count)
{
    const lk_loader *l = pass->loader;
    bool bitwise = pass->state->model->bitwise;
    int64_t partial_sums =
        bitwise ? lk_ceil_div(l->max_local_batch, l->format.micro_batch_size) : 0;
    if (!(pass->totals =
              lk_region_alloc(&pass->region, (1 + partial_sums) * count, sizeof(double))))
        return LK_NO_MEMORY;
    pass->total_count = count;
    pass->partial_sums = bitwise ? pass->totals + count : NULL;
    return LK_OK;
}

/* Its batch is run again afterwards, so it must not reach the file. */
static lk_status estimate_shift(lk_pass *pass)
{
    const lk_loader *l = pass->loader;
    lk_result_file *file = pass->file;
    pass->file = NULL;
    lk_status status = accumulate_until(pass, lk_imin(l->format.batch_size, l->data.examples),
                                        pass->state->buffers.shift_estimate);
    pass->file = file;
    return status;
}

lk_status lk_pass_accumulate(lk_pass *pass, int64_t count, bool estimates_shift)
{
    const lk_train_buffers *buffers = &pass->state->buffers;
    int64_t examples = pass->loader->data.examples;
    if (!pass->totals)
        LK_TRY(lk_world_agree(pass->state->runtime->world, allocate_totals(pass, count)));
    memset(pass->totals, 0, total_bytes(pass));
    LK_TRY(upload_totals(pass, buffers->shift_estimate));
    if (estimates_shift)
        LK_TRY(estimate_shift(pass));
    return accumulate_until(pass, examples, buffers->accumulators);
}
