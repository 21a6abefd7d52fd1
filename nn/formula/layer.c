#include "nn/formula/layer.h"

#include "nn/formula/evaluate.h"
#include "nn/formula/lexer.h"
#include "nn/formula/uses.h"
#include "nn/model/init.h"
#include "nn/model/label_check.h"
#include "nn/model/names.h"

#include <string.h>

enum { MAX_INPUTS = 256, MAX_PARAMETERS = 256 };

/* What a free variable stands for. */
typedef struct meaning {
    const lk_tree *parameter;
    int input; /* plus one */
    double number;
} meaning;

typedef struct formula_layer {
    lk_layer_type type; /* first, so that a layer's type leads back here */
    lk_parsed_formula formula;
    meaning *meanings; /* for each variable */
    bool reads_inputs; /* otherwise its one input only gives the number of examples */
} formula_layer;

/* Building */

static lk_number_kind kind_of(lk_dtype dtype)
{
    return dtype == LK_BOOL ? LK_KIND_BOOL : lk_is_real(dtype) ? LK_KIND_REAL : LK_KIND_INTEGER;
}

static lk_term read_input(lk_call *c, int index)
{
    lk_forward *f = c->forward;
    lk_value source = f->outputs[c->layer->inputs[index]];
    /* Layers that only move values, such as `mask`, hand small integers on as reals. */
    lk_output_id origin = lk_model_origin(f->model, c->layer->inputs[index], f->differentiable);
    lk_term x = lk_array(kind_of(f->outputs[origin]->dtype), true, c->inputs[index]);
    if (source->dtype == LK_U64) /* which f64 would round */
        x.node = source;
    lk_limit_to_i64(f, c->layer->name, origin);
    if (c->layer->type->differentiated[index]) {
        x.kind = LK_KIND_REAL;
        x.source = source;
    }
    if (x.kind == LK_KIND_INTEGER)
        x.node = lk_fill(c->g, x.node, c->masks[index], -1);
    x.input = 1 + index;
    return x;
}

static lk_term read_parameter(lk_evaluation *e, const lk_tree *spec)
{
    const lk_tree *sizes = lk_tree_get(spec, "shape");
    lk_shape shape = {0};
    for (int i = 0; i < lk_imax(sizes->count, 1); i++)
        lk_append_axis(e, &shape, lk_as_integer(lk_tree_at(sizes, i)));
    lk_init init = {.deviation = 0.02, .own = lk_tree_get(spec, "init")};
    if (shape.rank > 1) { /* as of PyTorch's layout */
        init.fan_in = lk_shape_size(&shape) / shape.dims[0];
        init.fan_out = lk_shape_size(&shape) / shape.dims[1];
    }
    lk_parameter_kind kind = strcmp(spec->key, "bias") == 0 ? LK_BIAS : LK_WEIGHT;
    lk_value p = lk_layer_parameter(e->call, spec->key, kind, shape, init);
    if (lk_tree_get(spec, "persistent") && !lk_get_flag(spec, "persistent"))
        lk_layer_make_transient(e->call, spec->key);
    p = lk_get_flag(spec, "frozen") ? lk_detach(e->g, p) : p;
    return lk_array(LK_KIND_REAL, false, lk_reshape(e->g, p, lk_shape_batch(1, &shape)));
}

static lk_term *read_variables(lk_evaluation *e, const formula_layer *self)
{
    const lk_parsed_formula *formula = &self->formula;
    lk_term *variables = lk_graph_alloc(e->g, formula->variable_count, sizeof *variables);
    LK_EACH_CHILD (spec, lk_tree_get(e->call->options, "parameters"))
        read_parameter(e, spec); /* so that they are stored in the job's order, used or not */
    for (int i = 0; i < formula->variable_count && !lk_has_failed(e); i++) {
        const meaning *m = &self->meanings[i];
        if (!formula->variables[i].is_free)
            continue;
        variables[i] = m->input ? read_input(e->call, m->input - 1)
                       : m->parameter
                           ? read_parameter(e, m->parameter)
                           : (lk_term){LK_TERM_NUMBER, LK_KIND_REAL, .number.real = m->number};
        if (formula->variables[i].differentiated && !m->input)
            variables[i] = lk_differentiable(e, variables[i]);
    }
    return variables;
}

static void choose_mask(lk_call *c, const formula_layer *self, lk_value y)
{
    int masked = c->input_count - 1;
    while (masked >= 0 && !(self->reads_inputs && c->masks[masked]))
        masked--;
    if (masked < 0 || lk_get_is(c->options, "mask", "drop"))
        c->mask = NULL;
    else if (!lk_tree_get(c->options, "mask"))
        lk_graph_fail(c->g,
                      "its input '%s' is masked, so it needs `mask: keep` if its output has the "
                      "same steps, or else `mask: drop`",
                      lk_model_output_name(c->forward->model, c->layer->inputs[masked]));
    else if (!c->mask)
        lk_graph_fail(c->g, "`mask: keep` needs masked inputs of one length");
    else if (lk_dim(y, 1) != lk_dim(c->mask, 1))
        lk_graph_fail(c->g, "`mask: keep` needs an output with the steps of its input %s, not %s",
                      lk_example_text(c->inputs[masked]).text, lk_example_text(y).text);
}

/* Whether permuting the features of its inputs and parameters only permutes its output's. */
static bool is_element_wise(const lk_evaluation *e, lk_value y)
{
    const lk_call *c = e->call;
    LK_EACH (input, c->inputs, c->input_count)
        if (!lk_shape_equal(&(*input)->shape, &y->shape))
            return false;
    LK_EACH (parameter, c->parameters, c->layer->parameter_count)
        if (lk_size(*parameter) > 1 && (*parameter)->shape.rank > 1)
            return false;
    return !e->touches_axes;
}

/* The first pass completes the layer's row, for the lints. */
static void describe(const lk_evaluation *e, formula_layer *self, int first, lk_value y)
{
    int last_axis = 1;
    LK_EACH (input, e->call->inputs, e->call->input_count)
        last_axis = (int)lk_imax(last_axis, (*input)->shape.rank - 1);
    bool touches_positions = e->first_axis_touched < last_axis;
    self->type.rearranges = e->permutes || touches_positions || y->shape.rank < last_axis;
    self->type.permutes = e->permutes || (touches_positions && y->shape.rank != 1 + last_axis);
    self->type.uses = lk_find_input_uses(e->call, first, y);
    self->type.features = is_element_wise(e, y) ? LK_ELEMENT_WISE : LK_ANY_MAP;
}

static lk_value build(lk_call *c, lk_value x)
{
    formula_layer *self = (formula_layer *)c->layer->type;
    lk_evaluation e = {c->g, c, lk_dim(x, 0), .first_axis_touched = LK_MAX_RANK};
    int first = c->g->count;
    lk_term y = lk_formula_evaluate(&e, &self->formula, read_variables(&e, self));
    y = lk_rounded(&e, y,
                   y.kind == LK_KIND_BOOL || y.kind == LK_KIND_POWER ? LK_KIND_REAL : y.kind);
    y = lk_for_each_example(&e, lk_rank_of(y) ? y : lk_with_shape(&e, y, LK_SHAPE(1)));
    choose_mask(c, self, y.node);
    if (c->forward->draft && !lk_has_failed(&e))
        describe(&e, self, first, y.node);
    return y.node;
}

/* Binding */

typedef struct binder {
    lk_model *model;
    const char *prefix;
    lk_layer *layer;
    const lk_tree *parameters, *aliases;
    lk_output_id previous;
} binder;

static lk_status fail_unknown_name(const binder *b, const lk_parsed_formula *formula,
                                   const lk_formula_variable *variable)
{
    lk_suggestion suggestion = {.word = variable->name};
    LK_EACH (other, formula->variables, formula->variable_count)
        if (!other->is_free && other < variable)
            lk_suggestion_offer(&suggestion, other->name);
    LK_EACH_CHILD (spec, b->parameters)
        lk_suggestion_offer(&suggestion, spec->key);
    LK_EACH_CHILD (alias, b->aliases)
        lk_suggestion_offer(&suggestion, alias->key);
    lk_name_offer_all(b->model, b->prefix, &suggestion);
    lk_suggestion_offer(&suggestion, "pi");
    lk_set_message("no field, earlier layer, parameter or earlier line has the name '%.100s'; %s",
                   variable->name, lk_suggestion_hint(&suggestion).text);
    lk_point_at(formula->text, variable->at);
    return LK_INVALID;
}

static lk_status add_input(const binder *b, lk_output_id id, meaning *m)
{
    lk_layer *layer = b->layer;
    int index = 0;
    while (index < layer->input_count && layer->inputs[index] != id)
        index++;
    if (index == MAX_INPUTS)
        return lk_fail(LK_INVALID, "a formula reads at most %d fields and layers", MAX_INPUTS);
    layer->inputs[index] = id;
    layer->input_count += index == layer->input_count;
    m->input = 1 + index;
    return LK_OK;
}

static lk_status find_meaning(const binder *b, const lk_parsed_formula *formula,
                              const lk_formula_variable *variable, meaning *m)
{
    static const struct constant {
        const char *name;
        double value;
    } constants[] = {{"pi", M_PI}, {"inf", INFINITY}, {"nan", NAN}};
    const char *name = variable->name;
    const lk_tree *alias = lk_tree_get(b->aliases, name);
    lk_output_id id = b->previous;
    if ((m->parameter = lk_tree_get(b->parameters, name)))
        return LK_OK;
    if (alias)
        LK_TRY(lk_name_resolve(b->model, b->prefix, alias->text, &id));
    if (alias || strcmp(name, "_") == 0 || lk_name_find(b->model, b->prefix, name, &id))
        return add_input(b, id, m);
    LK_EACH (constant, constants, LK_COUNT(constants))
        if (strcmp(constant->name, name) == 0) {
            m->number = constant->value;
            return LK_OK;
        }
    return fail_unknown_name(b, formula, variable);
}

static bool is_free_name(const lk_parsed_formula *formula, const char *name)
{
    LK_EACH (variable, formula->variables, formula->variable_count)
        if (variable->is_free && strcmp(variable->name, name) == 0)
            return true;
    return false;
}

static lk_status check_key(const binder *b, const lk_parsed_formula *formula, const lk_tree *entry,
                           const char *noun)
{
    bool is_used = !b->model->lint || is_free_name(formula, entry->key);
    if (!lk_is_identifier(entry->key))
        return lk_fail(LK_INVALID, "the %s '%s' needs a name of letters, digits and '_'", noun,
                       entry->key);
    return is_used ? LK_OK
                   : lk_fail(LK_INVALID, "the formula never uses the %s '%s'", noun, entry->key);
}

static lk_status check_keys(const binder *b, const lk_parsed_formula *formula)
{
    LK_EACH_CHILD (spec, b->parameters)
        LK_TRY(check_key(b, formula, spec, "parameter"));
    LK_EACH_CHILD (alias, b->aliases) {
        LK_TRY(check_key(b, formula, alias, "input"));
        if (alias->kind != LK_TREE_SCALAR || lk_tree_get(b->parameters, alias->key))
            return lk_fail(
                LK_INVALID,
                "the input '%s' must name a field or a layer, and no parameter can have its name",
                alias->key);
    }
    return LK_OK;
}

static lk_status bind_names(const binder *b, formula_layer *self)
{
    lk_region *region = &b->model->region;
    lk_layer *layer = b->layer;
    lk_parsed_formula *formula = &self->formula;
    LK_TRY(lk_formula_parse(region, lk_get_string(layer->options, "formula"), formula));
    int room = 1 + formula->variable_count;
    bool *differentiated = lk_region_alloc(region, room, sizeof *differentiated);
    self->meanings = lk_region_alloc(region, room, sizeof *self->meanings);
    layer->inputs = lk_region_alloc(region, room, sizeof *layer->inputs);
    if (!differentiated || !self->meanings || !layer->inputs)
        return LK_NO_MEMORY;
    layer->input_count = 0;
    for (int i = 0; i < formula->variable_count; i++) {
        meaning *m = &self->meanings[i];
        if (formula->variables[i].is_free)
            LK_TRY(find_meaning(b, formula, &formula->variables[i], m));
        if (m->input)
            differentiated[m->input - 1] |= formula->variables[i].differentiated;
    }
    self->reads_inputs = layer->input_count > 0;
    self->type.inputs = layer->input_count += !self->reads_inputs;
    self->type.differentiated = differentiated;
    self->type.always_draws = formula->draws;
    b->model->always_draws |= formula->draws;
    return check_keys(b, formula);
}

static lk_status check_parameter(lk_region *region, const lk_layer *layer, lk_tree *spec)
{
    lk_text owner = lk_text_format("parameter '%s.%s'", layer->name, spec->key);
    LK_TRY(lk_options_check(region, spec, owner.text, lk_formula_parameter_options, NULL));
    lk_tree *init = lk_tree_get(spec, "init");
    if (!init)
        return LK_OK;
    LK_TRY(lk_init_check(region, init, layer->name));
    if (lk_init_needs_fans(init) && lk_tree_get(spec, "shape")->count < 2)
        return lk_tree_fail(init, "%s: %s needs two or more axes", owner.text,
                            lk_get_string(init, "type"));
    return LK_OK;
}

lk_status lk_formula_bind(lk_model *model, const char *prefix, lk_layer *layer)
{
    const lk_tree *inputs = lk_tree_get(layer->options, "inputs");
    binder b = {model,
                prefix,
                layer,
                lk_tree_get(layer->options, "parameters"),
                inputs && inputs->kind == LK_TREE_MAP ? inputs : NULL,
                layer->inputs[0]};
    if ((b.parameters && b.parameters->count > MAX_PARAMETERS) ||
        (inputs && inputs->count > MAX_INPUTS))
        return lk_tree_fail(layer->options,
                            "layer '%s': a formula has at most %d parameters and %d inputs",
                            layer->name, MAX_PARAMETERS, MAX_INPUTS);
    LK_EACH_CHILD (spec, b.parameters)
        LK_TRY(check_parameter(&model->region, layer, spec));
    formula_layer *self = lk_region_alloc(&model->region, 1, sizeof *self);
    if (!self)
        return LK_NO_MEMORY;
    self->type = *layer->type;
    layer->type = &self->type;
    lk_status status = bind_names(&b, self);
    if (status == LK_INVALID)
        lk_forward_blame(layer->options, "layer", layer->name);
    return status;
}

bool lk_formula_names_its_inputs(const lk_layer *layer)
{
    if (layer->type->build != build)
        return false;
    const lk_parsed_formula *formula = &((const formula_layer *)layer->type)->formula;
    return !is_free_name(formula, "_");
}

const lk_option lk_formula_parameter_options[] = {
    {"shape", LK_INTEGERS, .required = true, .min = 1, .help = "the sizes of its axes"},
    {"init", LK_TEXT_OR_MAP, .help = "how it starts; by default normal with std 0.02"},
    {"frozen", LK_FLAG, .help = "it is not trained"},
    {"persistent", LK_FLAG, .help = "false leaves it out of exported safetensors"},
    {0},
};

static const lk_option options[] = {
    {"formula", LK_TEXT, .required = true,
     .help = "lines of `name = expression`, and then the output's expression"},
    {"parameters", LK_MAP, .help = "its own, as `KEY: {shape, init, frozen}`"},
    {"inputs", LK_ANY, .help = "names for fields and layers, as `NAME: stage.0.conv`"},
    {"mask", LK_TEXT, .choices = LK_CHOICES("keep", "drop"),
     .help = "whether the output has the mask of its inputs; required if one is masked"},
    {0},
};

const lk_layer_type lk_formula_layers[] = {
    {{"formula", options},
     .build = build,
     .exact = true,
     .help = "an expression in Python's syntax, of one example. It needs no `type`",
     .math = "y = its last line",
     .shapes = "[...], ... -> [...]"},
    {.kind = {0}},
};
