/* `lockstep summary`. */
#include "lockstep/summary.h"

#include "launch/scores.h"
#include "launch/session.h"
#include "launch/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* 1,234,567 */
static cell grouped(int64_t number)
{
    return number < 1000 ? cell_of("%" PRId64, number)
                         : cell_of("%s,%03d", grouped(number / 1000).text, (int)(number % 1000));
}

static cell layer_cell(const void *context, int64_t row, int column)
{
    static const char *const headings[] = {"layer", "type", "output", "parameters", "FLOPs", ""};
    const lk_summary *s = context;
    if (row == 0)
        return cell_of("%s", headings[column]);
    bool is_total = row > s->layer_count;
    const lk_layer_summary *l = is_total ? &s->total : &s->layers[row - 1];
    if (is_total && column < 3)
        return cell_of("%s", column ? "" : "total");
    switch (column) {
    case 0: return cell_of("%s", l->name);
    case 1:
        return cell_of("%s%s%s", l->type ? l->type : "field", l->activation ? ", " : "",
                       l->activation ? l->activation : "");
    case 2: return shape_cell(l->shape.dims, l->shape.rank);
    case 3: return l->parameters || is_total ? grouped(l->parameters) : (cell){""};
    case 4: return l->flops > 0 || is_total ? amount_cell(l->flops, "") : (cell){""};
    default:
        return l->trained == l->parameters ? (cell){""}
               : l->trained                ? cell_of("%s trained", grouped(l->trained).text)
                                           : cell_of("not trained");
    }
}

static cell memory_cell(const void *context, int64_t row, int column)
{
    static const char *const holders[] = {[LK_HELD_BY_EACH_RANK] = "each rank",
                                          [LK_HELD_BY_RANK_0] = "rank 0 only",
                                          [LK_HELD_BY_THE_NODE] = "shared by the node",
                                          [LK_HELD_BY_NEIGHBOURS] =
                                              "mapped from the other ranks, and no more memory"};
    const lk_memory_forecast *m = context;
    if (row == 0 && column == 0)
        return cell_of("memory on %d rank%s", m->ranks, m->ranks > 1 ? "s" : "");
    for (const lk_memory_part *p = m->parts; row > 0 && p < m->parts + m->part_count; p++)
        if (p->bytes > 0 && --row == 0)
            return column == 1   ? amount_cell(p->bytes, "B")
                   : column == 0 ? cell_of("  %s", p->name)
                                 : cell_of("%s", m->ranks > 1 ? holders[p->holder] : "");
    if (row == 0 || column == 2)
        return (cell){""};
    const char *const totals[] = {m->ranks > 1 ? "rank 0" : "total", "each other rank",
                                  "all, on one node"};
    return column ? amount_cell((double[]){m->rank_0, m->other_rank, m->node}[row - 1], "B")
                  : cell_of("%s", totals[row - 1]);
}

static void print_memory(const lk_summary *s)
{
    const lk_memory_forecast *m = &s->memory;
    int64_t rows = m->ranks > 1 ? 4 : 2;
    double on_gpu = m->across_nodes,
           held[LK_HELD_BY_NEIGHBOURS + 1] = {[LK_HELD_BY_EACH_RANK] = m->across_nodes};
    for (const lk_memory_part *p = m->parts; p < m->parts + m->part_count; p++) {
        rows += p->bytes > 0;
        held[p->holder] += p->bytes;
        on_gpu += p->moves_to_gpu ? p->bytes : 0;
    }
    print_table(&(table){rows, 3, "lrl", true, memory_cell, m});
    if (s->checkpoint)
        puts("That is for training, without the data.");
    if (m->ranks > 1)
        printf("On several nodes, allow %s a rank, %s a node, and %s more for rank 0.\n",
               amount_cell(held[LK_HELD_BY_EACH_RANK], "B").text,
               amount_cell(held[LK_HELD_BY_THE_NODE], "B").text,
               amount_cell(held[LK_HELD_BY_RANK_0], "B").text);
    printf("On GPUs, roughly %s of a rank's memory is its GPU's.\n", amount_cell(on_gpu, "B").text);
}

static cell all_reduce_cell(const void *context, int64_t row, int column)
{
    static const char *const heads[] = {"all-reduce", "messages a node", "bytes a node", "time",
                                        "compute for 90%"};
    if (row == 0)
        return cell_of("%s", heads[column]);
    const lk_all_reduce_estimate *e = &((const lk_summary *)context)->all_reduces[row - 1];
    switch (column) {
    case 0: return cell_of("  on %d nodes", e->nodes);
    case 1: return cell_of("%.0f", e->node_messages);
    case 2: return amount_cell(e->node_bytes, "B");
    default: return cell_of("%.1f ms", 1e3 * (column == 3 ? e->seconds : e->least_compute_seconds));
    }
}

static void print_all_reduce(const lk_summary *s)
{
    enum { MANY_RANKS = 16 };
    if (s->all_reduce_count == 0 || s->memory.ranks < MANY_RANKS)
        return;
    putchar('\n');
    print_table(&(table){1 + s->all_reduce_count, 5, "lrrrr", true, all_reduce_cell, s});
    puts(
        "That is for each step at 100 Gbit/s. With so much computation, it scales at 90% or more.");
}

static void print_length(const lk_summary *s)
{
    puts("FLOPs are those of the matmuls and convolutions in one example's forward pass.");
    if (s->examples == 0)
        return;
    printf("%s steps in batches of %s, over %s examples", grouped(s->steps).text,
           grouped(s->batch_size).text, grouped(s->examples).text);
    if (s->validation_examples)
        printf(", and %s more for validation", grouped(s->validation_examples).text);
    puts(".");
}

static void print_progress(const lk_summary *s)
{
    const lk_checkpoint_summary *c = s->checkpoint;
    printf("\nStep %s", grouped(c->step).text);
    if (s->steps)
        printf(" of %s", grouped(s->steps).text);
    printf(", %s after %s", c->is_finished ? "finished" : "unfinished",
           duration_cell(c->seconds).text);
    if (!isnan(c->loss))
        printf(", with a training loss of %.6g", c->loss);
    puts(".");
    if (c->best_step) {
        fputs("The best ", stdout);
        put_text(stdout, c->best.name);
        printf(" was %.6g, at step %s.\n", c->best.value, grouped(c->best_step).text);
    }
    if (c->scores.count > 0) {
        printf("\nValidation at step %s:\n", grouped(c->validated_step).text);
        print_scores(&c->scores, lk_summary_class_names(s));
    } else if (c->validated_step) {
        puts("Its other metrics are in its run's log; `lockstep eval` measures them anew.");
    }
}

/* Lockstep's YAML spells control characters out, but a checkpoint may have been edited. */
static void print_job(const char *job)
{
    putchar('\n');
    while (*job) {
        int length = (int)strcspn(job, "\n");
        length = length < (int)sizeof(cell) ? length : (int)sizeof(cell) - 1;
        put_text(stdout, cell_of("%.*s", length, job).text);
        job += length;
        if (*job == '\n')
            putchar(*job++);
    }
}

static void print_summary(const lk_summary *s)
{
    print_table(&(table){2 + s->layer_count, 6, "lllrrl", true, layer_cell, s});
    putchar('\n');
    print_length(s);
    putchar('\n');
    print_memory(s);
    print_all_reduce(s);
    if (s->checkpoint) {
        print_progress(s);
        print_job(s->job);
    }
}

enum { PATH_WIDTH = 24, SHAPE_WIDTH = 20, MOST_NAMES = 24 };

static void put_padded(const char *text, int column_width)
{
    int width = put_text(stdout, text);
    printf("%*s", 2 + (width < column_width ? column_width - width : 0), "");
}

static void put_names(const char *before, lk_names names)
{
    for (int i = 0; i < names.count && i <= MOST_NAMES; i++) {
        fputs(i ? ", " : before, stdout);
        put_text(stdout, i < MOST_NAMES ? names.items[i] : "...");
    }
}

static void print_dataset(void *context, const lk_dataset_summary *d)
{
    (void)context;
    put_padded(d->path, PATH_WIDTH);
    put_padded(shape_cell(d->shape, d->rank).text, SHAPE_WIDTH);
    printf("%-6s  %7s  %s%s", d->type, amount_cell((double)d->stored_bytes, "B").text,
           d->chunk ? "chunks of " : d->layout, d->chunk ? shape_cell(d->chunk, d->rank).text : "");
    put_names(", ", d->filters);
    put_names("\n    columns: ", d->columns);
    for (int i = 0; i < d->class_count; i++) {
        const char *column = d->classes[i].column;
        fputs(column ? "\n    classes of " : "\n    classes", stdout);
        put_text(stdout, column ? column : "");
        put_names(": ", d->classes[i].names);
    }
    put_names("\n    ", (lk_names){&d->problem, d->problem != NULL});
    putchar('\n');
}

lk_status summary(session *s)
{
    const arguments *args = &s->args;
    const char *path = args->operands.items[0];
    lk_file_kind kind = lk_file_kind_of(path);
    if (kind == LK_FILE_CHECKPOINT && flag_value(args, SET))
        return lk_set_error(
            LK_INVALID,
            cell_of("--set changes a job, but %s is a checkpoint; give the job's file", path).text);
    if (kind == LK_FILE_DATA)
        return flag_value(args, JSON) ? lk_data_print_json(stdout, path)
                                      : lk_summarize_data(path, print_dataset, NULL);
    lk_summary_options options = {.settings = args->flags[SET],
                                  .ranks = flag_value(args, RANKS) ? (int)flag_number(args, RANKS)
                                                                   : lk_world_size(s->world),
                                  .threads = s->resources.threads,
                                  .listener = s->resources.listener};
    lk_summary *result = NULL;
    lk_status status = kind == LK_FILE_JOB ? lk_summarize_job(path, &options, &result)
                                           : lk_summarize_checkpoint(path, &options, &result);
    if (status == LK_OK && flag_value(args, JSON))
        lk_summary_print_json(stdout, result);
    else if (status == LK_OK)
        print_summary(result);
    lk_summary_free(result);
    return status;
}
