#include "dist/eval/pass.h"

#include "dist/api/trainer.h"
#include "io/fs/file.h"

#include <inttypes.h>
#include <string.h>

lk_pass lk_pass_over(lk_loader *feed, lk_graph_builder *build, void *context)
{
    return (lk_pass){feed, build, .context = context, .variant = feed->trainer->passes++};
}

static lk_column *append(lk_pass *pass, lk_column column)
{
    lk_column *columns =
        lk_region_grow(&pass->region, pass->columns, pass->column_count, sizeof column);
    if (!columns)
        return NULL;
    column.bytes = lk_shape_size(&column.shape) * lk_dtypes[column.dtype].size;
    pass->columns = columns;
    columns[pass->column_count] = column;
    return &columns[pass->column_count++];
}

lk_status lk_pass_add_column(lk_pass *pass, lk_column column)
{
    const lk_loader *feed = pass->feed;
    lk_column *c = append(pass, column);
    if (!c || !(c->share = lk_region_alloc(&pass->region, feed->largest_share, c->bytes)))
        return LK_NO_MEMORY;
    if (c->kept && feed->trainer->is_root &&
        !(c->all = lk_region_alloc(&pass->region, feed->examples, c->bytes)))
        return LK_NO_MEMORY;
    return lk_device_allocate(feed->trainer->device, feed->largest_piece * c->bytes, &c->piece);
}

static bool is_input(const lk_loader *feed, const char *path)
{
    const lk_trainer *t = feed->trainer;
    bool found = t->checkpoint_path && lk_same_file(path, t->checkpoint_path);
    const lk_tree *splits[] = {feed->split, lk_job_split(&t->job, "train"),
                               lk_job_split(&t->job, "validation")};
    for (int i = 0; i < LK_COUNT(splits); i++)
        LK_EACH_CHILD (spec, splits[i])
            found |= lk_source_reads(spec, path);
    return found;
}

/* The source whose rows the indices count, unless they count windows. */
static const lk_source *find_indexed(const lk_data_split *split)
{
    const lk_source *first = NULL;
    LK_EACH (source, split->sources, split->count) {
        if (source->windowed)
            return NULL;
        first = source->table && !first ? source : first;
    }
    return first;
}

lk_status lk_pass_write_to(lk_pass *pass, const char *path, const char *flag)
{
    const lk_loader *feed = pass->feed;
    if (!append(pass, (lk_column){"index", LK_I64, .share = (char *)feed->indices}))
        return LK_NO_MEMORY;
    if (!feed->trainer->is_root)
        return LK_OK;
    if (is_input(feed, path))
        return lk_fail(LK_INVALID,
                       "%s %s would replace the checkpoint or its data; choose another file", flag,
                       path);
    lk_result *items = lk_region_alloc(&pass->region, pass->column_count, sizeof *items);
    if (!items)
        return LK_NO_MEMORY;
    lk_results results = {feed->examples, feed->indices, items, .classes = pass->classes};
    LK_EACH (c, pass->columns, pass->column_count - 1) /* the indices are the last */
        if (c->name || c->decides)
            *(c->name ? &items[results.count++] : &results.logits) =
                (lk_result){c->name, c->dtype, c->shape, c->share};
    results.source = find_indexed(&feed->data);
    return lk_result_file_begin(path, &results, &pass->file);
}

void lk_watch_interrupt(lk_trainer *t)
{
    lk_world_arm_cancel(t->world, (lk_stop_cause){t->interrupt, .deadline = INFINITY});
}

lk_status lk_ignore_interrupt(lk_trainer *t, lk_status status)
{
    lk_world_disarm_cancel(t->world);
    return status == LK_STOPPED ? lk_fail(LK_FAILED, "stopped before the end; nothing was written")
                                : status;
}

/* The trainer's tally holds zeros meanwhile. */
static lk_status set_tally_aside(lk_pass *pass, int64_t piece)
{
    const lk_trainer *t = pass->feed->trainer;
    int64_t bytes = pass->tally_size * (int64_t)sizeof(double);
    LK_TRY(lk_device_download(t->device, pass->tallies + (1 + piece) * pass->tally_size,
                              t->memory.accumulators, bytes));
    return lk_device_upload(t->device, t->memory.accumulators, t->tally, bytes);
}

static lk_status add_tallies(lk_pass *pass, int rank, const lk_local_batch *share)
{
    const lk_trainer *t = pass->feed->trainer;
    int64_t size = pass->tally_size, pieces = lk_ceil_div(share->count, share->piece);
    double *sum = pass->tallies, *terms = sum + size;
    LK_TRY(lk_world_send_to_root(t->world, rank, terms, pieces * size * (int64_t)sizeof(double)));
    for (int64_t i = 0; t->is_root && i < pieces * size; i++)
        sum[i % size] += terms[i];
    return LK_OK;
}

static lk_status compute_share(lk_pass *pass, int64_t position, int64_t examples)
{
    lk_loader *feed = pass->feed;
    LK_TRY(lk_world_check_cancelled(feed->trainer->world)); /* its share may have no piece */
    LK_TRY(lk_loader_read(feed, &(lk_sampler){0}, position, examples));
    if (pass->edit)
        pass->edit(feed);
    for (int64_t piece = 0; piece * feed->share.piece < feed->share.count; piece++) {
        lk_plan *plan = NULL;
        int64_t rows = lk_local_batch_rows(&feed->share, piece);
        LK_TRY(lk_world_check_cancelled(feed->trainer->world));
        LK_TRY(lk_loader_plan(feed, pass->build, pass->variant, rows, pass->context, &plan));
        LK_TRY(lk_loader_upload(feed, piece));
        LK_TRY(lk_plan_run(plan));
        lk_world_beat(feed->trainer->world);
        LK_TRY(pass->tallies ? set_tally_aside(pass, piece) : LK_OK);
        LK_EACH (c, pass->columns, pass->column_count)
            if (c->piece)
                LK_TRY(lk_device_download(feed->trainer->device,
                                          c->share + piece * feed->share.piece * c->bytes, c->piece,
                                          rows * c->bytes));
    }
    return pass->inspect ? pass->inspect(pass->context) : LK_OK;
}

/* After a write has failed, rank 0 still takes what the others are sending. */
static lk_status collect_shares(lk_pass *pass, int64_t position, int64_t examples)
{
    const lk_trainer *t = pass->feed->trainer;
    lk_status status = LK_OK;
    for (int rank = 0; rank < lk_world_size(t->world); rank++) {
        lk_local_batch share = lk_loader_share(pass->feed, examples, rank);
        int64_t first = position + share.first;
        if (!t->is_root && rank != lk_world_rank(t->world))
            continue;
        LK_TRY(pass->tallies ? add_tallies(pass, rank, &share) : LK_OK);
        LK_EACH (c, pass->columns, pass->column_count) {
            if (c->name || c->kept || c->decides)
                LK_TRY(lk_world_send_to_root(t->world, rank, c->share, share.count * c->bytes));
            if (c->all)
                memcpy(c->all + first * c->bytes, c->share, share.count * c->bytes);
        }
        if (pass->file && status == LK_OK)
            status = lk_result_file_write(pass->file, share.count);
    }
    return status;
}

/* With nothing to collect or inspect, the ranks need not meet before the end. */
static lk_status run_until(lk_pass *pass, int64_t end)
{
    const lk_trainer *t = pass->feed->trainer;
    int64_t size = t->job.settings.batch_size;
    lk_status status = LK_OK;
    for (int64_t position = 0; status == LK_OK && position < end; position += size) {
        int64_t examples = lk_imin(size, end - position);
        status = compute_share(pass, position, examples);
        if (pass->column_count > 0 || pass->tallies || pass->inspect) {
            LK_TRY(lk_world_agree(t->world, status));
            LK_TRY(lk_world_agree(t->world, collect_shares(pass, position, examples)));
        }
    }
    return lk_world_agree(t->world, status);
}

lk_status lk_pass_run(lk_pass *pass)
{
    return run_until(pass, pass->feed->examples);
}

static lk_status put_tally(const lk_trainer *t, double *destination, int64_t size)
{
    return lk_world_agree(t->world, lk_device_upload(t->device, destination, t->tally,
                                                     size * (int64_t)sizeof(double)));
}

static lk_status tally_until(lk_pass *pass, int64_t end, int64_t size, double *destination)
{
    const lk_trainer *t = pass->feed->trainer;
    int64_t bytes = size * (int64_t)sizeof(double);
    memset(t->tally, 0, bytes);
    LK_TRY(put_tally(t, t->memory.accumulators, size));
    if (pass->tallies)
        memset(pass->tallies, 0, bytes);
    LK_TRY(run_until(pass, end));
    if (pass->tallies) {
        LK_TRY(lk_world_broadcast(t->world, memcpy(t->tally, pass->tallies, bytes), bytes));
    } else {
        LK_TRY(lk_world_agree(
            t->world, lk_device_download(t->device, t->tally, t->memory.accumulators, bytes)));
        LK_TRY(lk_world_all_reduce(t->world, t->tally, LK_F64, size));
    }
    return put_tally(t, destination, size);
}

lk_status lk_pass_accumulate(lk_pass *pass, int64_t size, bool preview)
{
    const lk_trainer *t = pass->feed->trainer;
    int64_t examples = pass->feed->examples;
    if (t->job.model->bitwise && !pass->tallies) {
        int64_t pieces = lk_ceil_div(pass->feed->largest_share, t->job.settings.micro_batch_size);
        pass->tally_size = size;
        pass->tallies = lk_region_alloc(&pass->region, (1 + pieces) * size, sizeof(double));
        LK_TRY(lk_world_agree(t->world, pass->tallies ? LK_OK : LK_NO_MEMORY));
    }
    memset(t->tally, 0, size * sizeof(double));
    LK_TRY(put_tally(t, t->memory.shift_estimate, size));
    if (preview)
        LK_TRY(tally_until(pass, lk_imin(t->job.settings.batch_size, examples), size,
                           t->memory.shift_estimate));
    return tally_until(pass, examples, size, t->memory.accumulators);
}

lk_status lk_pass_end(lk_pass *pass, lk_status status)
{
    int64_t first = 0, count = pass->file ? lk_result_file_count_nan(pass->file, &first) : 0;
    status = lk_result_file_finish(pass->file, status);
    if (status == LK_OK && count > 0)
        lk_warn(pass->feed->trainer,
                "%" PRId64 " of the %" PRId64 " results are NaN, the first at index %" PRId64
                "; if their data lacks values, import it with --fill or --drop-missing",
                count, pass->feed->examples, first);
    LK_EACH (c, pass->columns, pass->column_count)
        lk_device_release(pass->feed->trainer->device, c->piece);
    lk_region_free(&pass->region);
    *pass = (lk_pass){0};
    return status;
}
