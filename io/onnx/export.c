/* The walk over the graph, with its leaves and its loops. */
#include "io/onnx/export.h"

#include "io/onnx/names.h"
#include "io/onnx/translation.h"

#include <string.h>

/* As a source does it: integers exactly, and reals in f64. */
static lk_onnx_value translate_field(lk_onnx *o, lk_onnx_value name, lk_dtype dtype,
                                     double subtract)
{
    if (subtract == 0)
        return name;
    if (dtype != LK_F32)
        return LK_ONNX(o, "Sub", name, lk_onnx_number(o, dtype, subtract));
    lk_onnx_value wide = lk_onnx_cast(o, name, LK_F64);
    return lk_onnx_cast(o, LK_ONNX(o, "Sub", wide, lk_onnx_number(o, LK_F64, subtract)), LK_F32);
}

static lk_onnx_value translate_input(lk_translation *t, lk_value x)
{
    const lk_model *model = t->graph->model;
    for (int f = 0; f < model->field_count; f++)
        if (x->address == t->graph->fields[f].data)
            return translate_field(t->o, model->fields[f].name, x->dtype,
                                   lk_field_subtract(t->graph->data, model->fields[f].name));
    LK_EACH (p, model->parameters, model->parameter_count)
        if (x->address == p)
            return lk_onnx_weight(t->o, p);
    return lk_onnx_fail(t->o, "a layer reads memory that is neither a field nor a parameter");
}

static lk_held translate_index(lk_translation *t, lk_value x)
{
    lk_onnx *o = t->o;
    lk_symbolic_shape shape = lk_symbolic_shape_of(t->graph, x);
    lk_onnx_value count =
        lk_onnx_op(o, "ReduceProd", LK_ONNX_VALUES(lk_extents(t, shape.dims, shape.rank)),
                   LK_ATTRIBUTES({"keepdims", .number = false}));
    lk_onnx_value list =
        LK_ONNX(o, "Range", lk_onnx_number(o, LK_I64, 0), count, lk_onnx_number(o, LK_I64, 1));
    return (lk_held){lk_reshaped(t, list, shape), LK_I64, shape};
}

static void add_body_input(lk_translation *t, lk_value x)
{
    const lk_held *held = &t->held[x->id];
    lk_onnx_input(t->o, held->value, held->dtype, held->shape);
}

static void add_output(lk_translation *t, lk_onnx_value name, lk_value x)
{
    lk_onnx_output(t->o, name, lk_fetch(t, x), lk_compute_type(x),
                   lk_symbolic_shape_of(t->graph, x));
}

/* The body's nodes have been written. A Scan takes its states and then its sequences, and gives
 * the last states and then the outputs of all steps. */
static lk_onnx_value translate_scan(lk_translation *t, lk_value x, const lk_scan_body *scan)
{
    lk_onnx *o = t->o;
    const lk_loop *loop = scan->loop;
    int states = scan->state_count, sequences = 0, most = loop->last - loop->first + 1;
    lk_onnx_value *inputs = lk_onnx_alloc(o, states + most + 1, sizeof *inputs);
    lk_onnx_value *outputs = lk_onnx_alloc(o, states + 2, sizeof *outputs);
    int64_t *directions = lk_onnx_alloc(o, most, sizeof *directions);
    if (!inputs || !outputs || !directions)
        return "";
    o->in_body = true;
    for (int i = 0; i < states; i++) {
        inputs[i] = lk_fetch(t, x->inputs[i]);
        outputs[i] = lk_onnx_new_value(o);
        add_body_input(t, scan->states[i]);
        add_output(t, lk_onnx_new_value(o), scan->updates[i]);
    }
    add_output(t, lk_onnx_new_value(o), scan->output);
    for (int id = loop->first; id <= loop->last; id++) {
        lk_value entry = t->graph->samples->nodes[id];
        if (t->graph->uses[id] && entry->mark == LK_THIS_STEP) {
            add_body_input(t, entry);
            inputs[states + sequences] = lk_fetch(t, entry->inputs[0]);
            directions[sequences++] = loop->reverse;
        }
    }
    if (sequences == 0) { /* a Scan takes the number of its steps from one */
        lk_onnx_input(o, lk_onnx_new_value(o), LK_I64, (lk_symbolic_shape){0});
        o->in_body = false;
        inputs[states] =
            LK_ONNX(o, "Range", lk_onnx_number(o, LK_I64, 0),
                    lk_onnx_number(o, LK_I64, (double)loop->steps), lk_onnx_number(o, LK_I64, 1));
        directions[sequences++] = loop->reverse;
    }
    o->in_body = false;
    outputs[states] = lk_onnx_new_value(o);
    lk_onnx_node(o, "Scan", inputs,
                 LK_ATTRIBUTES({"body", .graph = &o->body},
                               {"num_scan_inputs", .number = sequences},
                               {"scan_input_directions", .list = directions, .count = sequences},
                               {"scan_output_directions", .list = directions, .count = 1}),
                 outputs);
    lk_proto_free(&o->body);
    return outputs[states];
}

static lk_held translate(lk_translation *t, lk_value x)
{
    lk_held plain = {NULL, lk_compute_type(x), lk_symbolic_shape_of(t->graph, x)};
    if (t->graph->uses[x->id] & LK_AS_STATE || x->mark == LK_THIS_STEP)
        plain.value = lk_onnx_new_value(t->o);
    else if (lk_scan_body_of(x))
        plain.value = translate_scan(t, x, lk_scan_body_of(x));
    if (plain.value)
        return plain;
    switch (x->op) {
    case LK_OP_INPUT: plain.value = translate_input(t, x); break;
    case LK_OP_TABLE: plain.value = lk_onnx_constant(t->o, LK_F64, x->shape, x->address); break;
    case LK_OP_CONSTANT: break; /* left to lk_held_of */
    case LK_OP_INDEX: return translate_index(t, x);
    case LK_OP_VARIABLE:
    case LK_OP_VIEW: return lk_translate_view(t, x);
    case LK_OP_MAP: return lk_translate_map(t, x);
    case LK_OP_REDUCE: return lk_translate_reduction(t, x);
    case LK_OP_MATMUL: return lk_translate_matmul(t, x);
    case LK_OP_GATHER: return lk_translate_gather(t, x);
    case LK_OP_SCATTER_ADD: return lk_translate_scatter(t, x);
    case LK_OP_CONV:
    case LK_OP_CONV_INPUT_GRADIENT:
    case LK_OP_POOL: return lk_translate_window(t, x);
    default: plain.value = lk_onnx_fail(t->o, "a layer uses an op that is only for training");
    }
    return plain;
}

/* The fields that a prediction needs. The first tells the size of the batch. */
static void add_inputs(lk_translation *t)
{
    for (int f = 0; f < t->graph->model->field_count; f++) {
        const lk_field *field = &t->graph->model->fields[f];
        if (!t->graph->wanted->needed[f])
            continue;
        lk_symbolic_shape shape = {1 + field->shape.rank, {{.per_row = 1}}};
        for (int axis = 1; axis < shape.rank; axis++)
            shape.dims[axis].fixed = field->shape.dims[axis - 1];
        lk_onnx_input(t->o, field->name, t->graph->fields[f].dtype, shape);
        if (!t->batch)
            t->batch = lk_onnx_op(t->o, "Shape", LK_ONNX_VALUES(field->name),
                                  LK_ATTRIBUTES({"end", .number = 1}));
    }
}

/* Inputs and outputs share one set of names. Where they meet, the output is named by its path in
 * the file that `predict` writes. */
static lk_onnx_value output_name(lk_onnx *o, const lk_symbolic_graph *graph, int output)
{
    const char *name = graph->wanted->names[output];
    for (int f = 0; f < graph->model->field_count; f++)
        if (graph->wanted->needed[f] && strcmp(graph->model->fields[f].name, name) == 0)
            return lk_onnx_name(o, "/", name);
    return name;
}

static lk_status translate_all(lk_onnx *o, const lk_symbolic_graph *graph)
{
    const lk_graph *g = graph->samples;
    lk_translation t = {o, graph, .held = lk_onnx_alloc(o, g->count, sizeof *t.held),
                        .plain = lk_onnx_alloc(o, g->count, sizeof *t.plain)};
    if (!t.held || !t.plain)
        return LK_NO_MEMORY;
    add_inputs(&t);
    for (int id = 0; id < g->count; id++) {
        o->in_body = g->nodes[id]->loop;
        if (graph->uses[id])
            t.held[id] = translate(&t, g->nodes[id]);
        LK_TRY(o->status);
    }
    o->in_body = false;
    for (int i = 0; i < graph->wanted->count; i++)
        add_output(&t, output_name(o, graph, i), graph->outputs[i]);
    lk_onnx_name_fields(o, graph->data);
    lk_onnx_name_output(o, graph, output_name(o, graph, 0));
    return o->status;
}

lk_status lk_onnx_export(const lk_model *model, lk_array_source parameters,
                         const lk_outputs *outputs, const lk_tree *data, const char *path)
{
    lk_symbolic_graph graph = {model, outputs, .data = data};
    lk_onnx o = {.source = parameters};
    lk_status status = lk_symbolic_graph_build(&graph, parameters);
    if (status == LK_OK)
        status = translate_all(&o, &graph);
    if (status == LK_OK)
        status = lk_onnx_save(&o, path);
    lk_onnx_free(&o);
    lk_symbolic_graph_free(&graph);
    return status;
}
