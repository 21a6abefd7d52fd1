/* The forward pass is built for two batches whose sizes are primes, so that the batch's axis can be
 * followed through any view. */
#include "nn/builder/independence.h"

#include "nn/loss/loss.h"
#include "nn/model/layer.h"

typedef enum dependence {
    SHARED,      /* the same whatever the batch */
    PER_EXAMPLE, /* each element belongs to one example */
    SUMMED,      /* a sum over the examples, whose derivative is still each one's own */
    MIXED,
} dependence;

typedef struct analysis {
    dependence kind;
    int64_t stride; /* in C order, from an element to that of the next example */
    uint64_t hash;  /* of its formula, which must not change with the size of the batch */
} analysis;

typedef struct lk_probe {
    analysis *results; /* of each call in the first pass */
    int calls;
    bool is_second, has_refused;
} lk_probe;

/* The nodes of one call. */
typedef struct walk {
    int64_t rows;
    int first;
    analysis *analyses;
    const lk_value *inputs;
    int input_count;
} walk;

static analysis analysis_of(const walk *w, lk_value x)
{
    if (x->id >= w->first)
        return w->analyses[x->id - w->first];
    for (int i = 0; i < w->input_count; i++)
        if (w->inputs[i] == x)
            return (analysis){PER_EXAMPLE, lk_example_size(x), i + 1};
    return (analysis){0};
}

static int64_t size_after(lk_value x, int axis)
{
    return lk_size_of_axes(x, axis + 1, x->shape.rank);
}

/* The axis that holds the batch, perhaps merged with others, or -1 if a reshape has torn it. */
static int batch_axis(const walk *w, lk_value x, int64_t stride)
{
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t after = size_after(x, axis);
        if (stride % after == 0 && lk_dim(x, axis) % (stride / after * w->rows) == 0)
            return axis;
    }
    return -1;
}

static int axis_after_view(lk_value y, int axis)
{
    switch (y->arrangement) {
    case LK_EXPANDED: return axis + y->shape.rank - y->inputs[0]->shape.rank;
    case LK_PERMUTED:
        for (int to = 0; to < y->shape.rank; to++)
            if (y->order[to] == axis)
                return to;
        return -1;
    default: return axis != y->cut.axis || lk_dim(y, axis) == lk_dim(*y->inputs, axis) ? axis : -1;
    }
}

/* The axis of `y` that an axis of one of its inputs becomes, or -1 if its entries meet. */
static int axis_after(lk_value y, int input, int axis)
{
    int last = y->shape.rank - 1;
    switch (y->op) {
    case LK_OP_MAP: return axis;
    case LK_OP_REDUCE: return y->axes & LK_AXIS(axis) ? -1 : axis;
    case LK_OP_MATMUL: return axis == last - input ? -1 : axis;
    case LK_OP_GATHER: return axis == 1 - input ? axis : -1;
    case LK_OP_SCATTER_ADD: return input == 0 && axis == 1 ? axis : -1;
    case LK_OP_VIEW:
    case LK_OP_VARIABLE: return axis_after_view(y, axis);
    default: return -1;
    }
}

static bool is_linear(lk_value y, int summed_inputs)
{
    if (y->op == LK_OP_MAP && y->scalar == LK_MUL)
        return summed_inputs == 1;
    if (y->op == LK_OP_MAP || y->op == LK_OP_REDUCE)
        return y->scalar == LK_ADD || y->scalar == LK_SUB || y->scalar == LK_NEG ||
               y->scalar == LK_CAST;
    return false;
}

static analysis through_input(const walk *w, lk_value y, int input)
{
    lk_value x = y->inputs[input];
    analysis f = analysis_of(w, x);
    if (f.kind != PER_EXAMPLE)
        return f;
    int from = batch_axis(w, x, f.stride), to = from < 0 ? -1 : axis_after(y, input, from);
    if (to >= 0)
        f.stride = f.stride / size_after(x, from) * size_after(y, to);
    else
        f.kind = y->op == LK_OP_REDUCE && y->scalar == LK_ADD ? SUMMED : MIXED;
    return f;
}

static uint64_t hashed(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static analysis of_derivative(const walk *w, lk_value y)
{
    analysis by = analysis_of(w, y->inputs[1]), of = analysis_of(w, y->inputs[2]);
    bool is_own = by.kind == PER_EXAMPLE ? of.kind != MIXED : of.kind == SHARED;
    return (analysis){is_own ? by.kind : MIXED, by.stride, hashed(by.hash, of.hash)};
}

/* What has no input with a batch can only get one by broadcasting, or by counting its positions. */
static analysis with_new_batch(const walk *w, lk_value y, analysis f)
{
    int64_t before = y->input_count > 0 ? lk_size(y->inputs[0]) : 1;
    bool grows = y->op == LK_OP_INDEX || y->arrangement == LK_EXPANDED;
    if (!grows || lk_size(y) / before % w->rows != 0)
        return f;
    f.kind = f.kind == SHARED && y->op != LK_OP_INDEX ? PER_EXAMPLE : MIXED;
    for (int axis = 0; axis < y->shape.rank; axis++)
        if (lk_dim(y, axis) % w->rows == 0)
            f.stride = size_after(y, axis);
    return f;
}

static analysis examine(const walk *w, lk_value y)
{
    if (lk_size(y) == 0)
        return (analysis){0};
    if (y->mark == LK_DERIVATIVE)
        return of_derivative(w, y);
    lk_arrangement arrangement = y->arrangement;
    if (y->op == LK_OP_VIEW && (arrangement == LK_UNARRANGED || arrangement == LK_RESHAPED))
        return analysis_of(w, y->inputs[0]);
    analysis all = {.hash = y->op == LK_OP_CONSTANT ? (uint64_t)y->number.integer : y->scalar};
    int summed = 0;
    for (int i = 0; i < y->input_count; i++) {
        analysis f = through_input(w, y, i);
        summed += analysis_of(w, y->inputs[i]).kind == SUMMED;
        all.hash = hashed(all.hash + y->op, f.hash);
        if (all.kind == SHARED)
            all = (analysis){f.kind, f.stride, all.hash};
        else if (f.kind != SHARED &&
                 (f.kind != all.kind || (f.kind == PER_EXAMPLE && f.stride != all.stride)))
            all.kind = MIXED;
    }
    if (summed > 0 && !is_linear(y, summed))
        all.kind = MIXED;
    return with_new_batch(w, y, all);
}

void lk_probe_extension(lk_forward *f, int first, const lk_value *inputs, int count,
                        lk_value result)
{
    lk_graph *g = f->g;
    lk_probe *probe = f->probe;
    walk w = {f->rows, first, lk_graph_alloc(g, g->count - first, sizeof(analysis)), inputs, count};
    if (!w.analyses)
        return;
    for (int id = first; id < g->count; id++)
        w.analyses[id - first] = examine(&w, g->nodes[id]);
    analysis now = analysis_of(&w, result), *before = &probe->results[probe->calls++];
    if (lk_size(result) > 0 && (now.kind != PER_EXAMPLE || now.stride != lk_example_size(result)))
        now.kind = MIXED;
    if (!probe->is_second) {
        *before = now;
        return;
    }
    /* A size of the model's own may be one of the primes, but hardly both. */
    probe->has_refused = (now.kind == MIXED && before->kind == MIXED) || now.hash != before->hash;
    if (probe->has_refused)
        lk_graph_fail(g, "an example's result depends on the rest of the batch, its size or its "
                         "order, and so on the ranks; keep the first axis out of its arithmetic");
}

static lk_status probe_batch(const lk_model *model, lk_probe *probe, int64_t rows)
{
    lk_scoped_graph g = {0};
    lk_forward f = {.g = &g, .model = model, .training = true, .probe = probe};
    probe->calls = 0;
    if (lk_forward_run(&f, &(lk_batch){.rows = rows}))
        lk_forward_all_losses(&f);
    return g.status;
}

lk_status lk_model_check_independence(lk_model *model)
{
    int count = 0;
    LK_EACH (layer, model->layers, model->layer_count)
        count += layer->type->registered;
    LK_EACH (loss, model->losses, model->loss_count)
        count += lk_loss_type_of(loss)->registered;
    if (count == 0)
        return LK_OK;
    lk_probe probe = {.results = lk_region_alloc(&model->region, count, sizeof(analysis))};
    lk_status status = probe.results ? probe_batch(model, &probe, 1009) : LK_NO_MEMORY;
    probe.is_second = true;
    if (status == LK_OK)
        status = probe_batch(model, &probe, 1013);
    /* Any other error of so large a batch shows when a real one has it. */
    return status == LK_INVALID && !probe.has_refused ? LK_OK : status;
}
