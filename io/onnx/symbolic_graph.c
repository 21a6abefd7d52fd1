#include "io/onnx/symbolic_graph.h"

#include "io/onnx/names.h"
#include "nn/model/layer.h"
#include "nn/train/graphs.h"

/* Builders take short cuts where sizes are equal or divide one another, so these are primes. A
 * model that has one of them among its own sizes gets the next row. */
static const int64_t batch_sizes[][LK_SAMPLES] = {
    {1009, 1013, 1019}, {1259, 1277, 1279}, {1543, 1549, 1553}};

/* One of a node's numbers. */
typedef int64_t node_reader(lk_value x, int axis);

static int64_t start_of(lk_value x, int axis)
{
    (void)axis;
    return x->cut.start;
}

/* One that cannot be a count of examples gives 0. */
static int64_t count_in(lk_value x, int axis)
{
    (void)axis;
    double value = lk_is_real(x->dtype) ? x->number.real : (double)x->number.integer;
    return fabs(value) <= (double)LK_MAX_ELEMENTS && value == floor(value) ? (int64_t)value : 0;
}

static lk_value twin(const lk_symbolic_graph *f, lk_value x, int sample)
{
    return f->samples[sample].nodes[x->id];
}

static lk_extent fit(const lk_symbolic_graph *f, node_reader *read, lk_value x, int axis)
{
    int64_t per_row = (read(twin(f, x, 1), axis) - read(x, axis)) / (f->rows[1] - f->rows[0]);
    return (lk_extent){read(x, axis) - per_row * f->rows[0], per_row};
}

static bool is_on_a_line(const lk_symbolic_graph *f, node_reader *read, lk_value x, int axis)
{
    lk_extent line = fit(f, read, x, axis);
    for (int i = 1; i < LK_SAMPLES; i++)
        if (read(twin(f, x, i), axis) != line.fixed + line.per_row * f->rows[i])
            return false;
    return true;
}

lk_symbolic_shape lk_symbolic_shape_of(const lk_symbolic_graph *f, lk_value x)
{
    lk_symbolic_shape shape = {.rank = x->shape.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = fit(f, lk_dim, x, axis);
    return shape;
}

lk_extent lk_symbolic_start_of(const lk_symbolic_graph *f, lk_value slice)
{
    return fit(f, start_of, slice, 0);
}

lk_extent lk_symbolic_count_of(const lk_symbolic_graph *f, lk_value constant)
{
    return fit(f, count_in, constant, 0);
}

static bool is_same_op(lk_value a, lk_value b)
{
    bool same = a->op == b->op && a->scalar == b->scalar && a->axes == b->axes &&
                a->arrangement == b->arrangement && a->mark == b->mark && a->dtype == b->dtype &&
                a->shape.rank == b->shape.rank && a->input_count == b->input_count;
    for (int i = 0; same && i < a->input_count; i++)
        same = a->inputs[i]->id == b->inputs[i]->id;
    return same;
}

static bool is_free(const lk_symbolic_graph *f, lk_value x)
{
    bool is_same_number = true;
    for (int i = 1; i < LK_SAMPLES; i++) {
        if (!is_same_op(x, twin(f, x, i)))
            return false;
        is_same_number &=
            x->op != LK_OP_CONSTANT || x->number.integer == twin(f, x, i)->number.integer;
    }
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!is_on_a_line(f, lk_dim, x, axis))
            return false;
    lk_arrangement arrangement = x->arrangement;
    if (arrangement == LK_SLICED || arrangement == LK_STRIDED)
        return is_on_a_line(f, start_of, x, 0);
    return is_same_number ||
           (is_on_a_line(f, count_in, x, 0) && lk_symbolic_count_of(f, x).per_row);
}

static bool samples_agree(const lk_symbolic_graph *f)
{
    const lk_graph *g = f->samples;
    for (int i = 1; i < LK_SAMPLES; i++)
        if (f->samples[i].count != g->count)
            return false;
    for (int id = 0; id < g->count; id++)
        if (f->uses[id] && !is_free(f, g->nodes[id]))
            return false;
    return true;
}

/* Whether what becomes of x's elements is also what becomes of those of this input. */
static bool passes_on(lk_value x, int input)
{
    if (x->op == LK_OP_MAP)
        return x->scalar == LK_CAST ? lk_is_real(x->dtype) : x->scalar == LK_SELECT && input > 0;
    return !lk_op_is(x->op, LK_COMPUTED);
}

static void mark_inputs(uint8_t *uses, lk_value x)
{
    const lk_scan_body *scan = lk_scan_body_of(x);
    if (scan) {
        uses[scan->output->id] |= LK_AS_NUMBER;
        for (int i = 0; i < scan->state_count; i++) {
            uses[x->inputs[i]->id] |= LK_AS_NUMBER;
            uses[scan->updates[i]->id] |= LK_AS_NUMBER;
            uses[scan->states[i]->id] |= LK_AS_STATE;
        }
        return;
    }
    bool shows_first = x->op == LK_OP_VIEW && x->arrangement != LK_JOINED;
    bool makes_index = x->op == LK_OP_MAP && x->scalar == LK_CAST && x->dtype == LK_I64;
    for (int i = 0; i < (shows_first ? 1 : x->input_count); i++)
        uses[x->inputs[i]->id] |= makes_index       ? LK_AS_INDEX
                                  : passes_on(x, i) ? uses[x->id]
                                                    : LK_AS_NUMBER;
}

static lk_status mark_uses(lk_symbolic_graph *f)
{
    const lk_graph *g = f->samples;
    if (!(f->uses = lk_region_alloc(&f->region, g->count, sizeof *f->uses)))
        return LK_NO_MEMORY;
    for (int i = 0; i < f->wanted->count; i++)
        f->uses[f->outputs[i]->id] = LK_AS_NUMBER;
    for (int id = g->count - 1; id >= 0; id--)
        if (f->uses[id] && !(f->uses[id] & LK_AS_STATE))
            mark_inputs(f->uses, g->nodes[id]);
    return LK_OK;
}

/* With `needed` NULL, it has no checks. */
static lk_status build_sample(lk_symbolic_graph *f, int sample, const bool *needed)
{
    lk_model without_autocast = *f->model;
    without_autocast.autocast = LK_F32;
    lk_buffer_layout layout = {&without_autocast, .ranks = 1};
    lk_graph *g = &f->samples[sample];
    lk_graph_free(g);
    g->alone = g->for_export = true;
    lk_build_outputs(g, &layout, &(lk_train_buffers){0}, &(lk_batch){f->rows[sample], f->fields},
                     needed, f->wanted->ids, f->wanted->count, f->outputs);
    return g->status;
}

/* From a graph without checks, since those read indices as numbers. */
static lk_status choose_index_fields(lk_symbolic_graph *f)
{
    const lk_model *model = f->model;
    const lk_graph *g = f->samples;
    f->rows = batch_sizes[0];
    LK_TRY(build_sample(f, 0, NULL));
    LK_TRY(mark_uses(f));
    for (int id = 0; id < g->count; id++) {
        if (g->nodes[id]->op != LK_OP_INPUT || f->uses[id] != LK_AS_INDEX)
            continue;
        for (int i = 0; i < model->field_count; i++) {
            double subtract = lk_field_subtract(f->data, model->fields[i].name);
            if (f->fields[i].data == g->nodes[id]->address && subtract == floor(subtract) &&
                fabs(subtract) < 0x1p62)
                f->fields[i].dtype = LK_I64;
        }
    }
    return LK_OK;
}

/* Whether rounding a standardize's input to f32 would move its output by more than about 1e-5. */
static lk_status find_large_offset(lk_array_source parameters, const lk_parameter *mean,
                                   bool *found)
{
    enum { DEVIATIONS = 200 };
    lk_scoped_region region = {0};
    lk_tensor x;
    LK_TRY(parameters.read(parameters.context, mean, &x));
    const void *means = lk_region_copy(&region, x.data, lk_tensor_bytes(&x), 1);
    if (!means)
        return LK_NO_MEMORY;
    LK_TRY(parameters.read(parameters.context, mean + 1, &x));
    for (int64_t i = 0; i < mean->shape.dims[0]; i++)
        *found |= fabs(lk_read_element(means, x.dtype, i)) >
                  DEVIATIONS * lk_read_element(x.data, x.dtype, i);
    return LK_OK;
}

static lk_status choose_wide_fields(lk_symbolic_graph *f, lk_array_source parameters)
{
    const lk_model *model = f->model;
    bool *has_offset =
        lk_region_alloc(&f->region, model->field_count + model->layer_count, sizeof *has_offset);
    if (!has_offset)
        return LK_NO_MEMORY;
    LK_EACH (p, model->parameters, model->parameter_count)
        if (p->kind == LK_DATASET_MEAN)
            LK_TRY(find_large_offset(parameters, p, &has_offset[p->layer->inputs[0]]));
    lk_model_needs(model, has_offset);
    for (int i = 0; i < model->field_count; i++)
        if (model->fields[i].is_wide && f->fields[i].dtype == LK_F32 &&
            (has_offset[i] || lk_field_subtract(f->data, model->fields[i].name) != 0))
            f->fields[i].dtype = LK_F64;
    return LK_OK;
}

/* A formula treats integers and f64 specially, so it must get what it got in training. */
static void choose_fields_of_formulas(lk_symbolic_graph *f)
{
    const lk_model *model = f->model;
    LK_EACH (layer, model->layers, model->layer_count) {
        bool counts = layer->type->uses && f->wanted->needed[lk_model_output_of(model, layer)];
        LK_EACH (input, layer->inputs, counts ? layer->input_count : 0) {
            lk_output_id id = lk_model_origin(model, *input, NULL);
            if (id < model->field_count)
                f->fields[id].dtype = model->fields[id].is_integer ? LK_I64
                                      : model->fields[id].is_wide  ? LK_F64
                                                                   : model->dtype;
        }
    }
}

static lk_status refuse_draws(const lk_model *model, const lk_outputs *outputs)
{
    LK_EACH (layer, model->layers, model->layer_count)
        if (layer->type->always_draws && outputs->needed[lk_model_output_of(model, layer)])
            return lk_fail(LK_INVALID,
                           "cannot export to ONNX: an output depends on the random draws of layer "
                           "'%s'; put the draws in a field",
                           layer->name);
    return LK_OK;
}

lk_status lk_symbolic_graph_build(lk_symbolic_graph *f, lk_array_source parameters)
{
    const lk_model *model = f->model;
    LK_TRY(refuse_draws(model, f->wanted));
    f->fields = lk_region_alloc(&f->region, model->field_count, sizeof *f->fields);
    f->outputs = lk_region_alloc(&f->region, f->wanted->count, sizeof(lk_value));
    if (!f->fields || !f->outputs)
        return LK_NO_MEMORY;
    LK_EACH (field, f->fields, model->field_count)
        *field = (lk_tensor){.data = field, .dtype = model->dtype};
    LK_TRY(choose_index_fields(f));
    choose_fields_of_formulas(f);
    LK_TRY(choose_wide_fields(f, parameters));

    for (int i = 0; i < LK_COUNT(batch_sizes); i++) {
        f->rows = batch_sizes[i];
        for (int sample = LK_SAMPLES - 1; sample >= 0; sample--) /* the first one's outputs stay */
            LK_TRY(build_sample(f, sample, f->wanted->needed));
        LK_TRY(mark_uses(f));
        if (samples_agree(f))
            return LK_OK;
    }
    return lk_fail(LK_INVALID, "cannot export to ONNX: a layer's ops change with the size of the "
                               "batch, or its sizes do not grow in step with it");
}

void lk_symbolic_graph_free(lk_symbolic_graph *f)
{
    for (int i = 0; i < LK_SAMPLES; i++)
        lk_graph_free(&f->samples[i]);
    lk_region_free(&f->region);
}
