#include "nn/layers/rollout.h"

#include "nn/layers/families.h"
#include "nn/model/names.h"

#include <inttypes.h>

/* What a state or an entry holds at a later step, or NULL at the first. */
static lk_value later_input(const lk_call *c)
{
    const lk_rollout_step *step = c->forward->rollout;
    bool is_own = step && step->state->options == c->options;
    return is_own ? step->inputs[c->layer - step->state] : NULL;
}

static lk_value block_state(lk_call *c, lk_value x)
{
    if (c->forward->draft)
        lk_layer_draft(c)->rollout.first_check = c->forward->model->class_check_count;
    lk_value later = later_input(c);
    return lk_alias(c->g, later ? lk_reshape(c->g, later, x->shape) : x);
}

static lk_value without_steps_axis(lk_graph *g, lk_value x)
{
    lk_shape shape = lk_shape_example(&x->shape);
    shape.dims[0] = lk_dim(x, 0);
    return lk_reshape(g, x, shape);
}

static lk_value with_steps_axis(lk_graph *g, lk_value x)
{
    lk_shape shape = lk_shape_batch(lk_dim(x, 0), &x->shape);
    shape.dims[1] = 1;
    return lk_reshape(g, x, shape);
}

static lk_value swap_rows_and_steps(lk_graph *g, lk_value x)
{
    return lk_permute(g, x, (const int[LK_MAX_RANK]){1, 0, 2, 3, 4, 5, 6, 7});
}

static lk_value block_entry(lk_call *c, lk_value x)
{
    int64_t steps = lk_get_integer(c->options, "steps"), given = lk_dim(x, 1);
    if (x->shape.rank < 2 || given < steps || (given > steps && lk_forward_lints(c->forward)))
        return lk_graph_fail(c->g, "'per_step' needs a first axis of %" PRId64 " steps, not %s",
                             steps, lk_example_text(x).text);
    c->mask = NULL;
    lk_value later = later_input(c);
    return later ? later : without_steps_axis(c->g, lk_slice(c->g, x, 1, 0, 1));
}

/* The steps after the first. */
typedef struct later_steps {
    lk_call *call;
    int64_t count;
    lk_rollout_step step;
    int input_count;     /* the state, and then the entries */
    lk_value *sequences; /* for each entry that is needed: [rows, count, ...] */
    lk_value *checks;    /* the block's class checks, over all steps so far */
    int check_count;
} later_steps;

/* Once the entries are set. `index` tells the step's random draws from the others'. */
static lk_value run_block(later_steps *s, lk_value state, lk_value index)
{
    lk_forward *f = s->call->forward;
    lk_graph *g = f->g;
    const lk_layer *rollout = s->call->layer;
    s->step.inputs[0] = state;
    s->step.index = index;
    f->rollout = &s->step;
    f->check_count -= s->check_count;
    lk_forward_layers(f, s->step.state, rollout);
    f->rollout = s->step.outer;
    if (g->status != LK_OK)
        return LK_NONE;
    for (int i = 0; i < s->check_count; i++) {
        lk_value *check = &f->invalid_labels[f->check_count - s->check_count + i];
        *check = s->checks[i] = lk_max(g, s->checks[i], *check);
    }
    return lk_fill(g, lk_real(f, f->outputs[*rollout->inputs]), f->masks[*rollout->inputs], 0);
}

/* Appends the states of the steps from `first` on to `parts`. */
static void unroll(later_steps *s, lk_value state, int64_t first, lk_value *parts)
{
    lk_graph *g = s->call->g;
    int count = (int)(s->count - first);
    lk_value *entries = lk_graph_alloc(g, s->input_count, count * sizeof(lk_value));
    if (!entries)
        return;
    for (int i = 1; i < s->input_count; i++)
        if (s->sequences[i])
            lk_split(g, lk_slice(g, s->sequences[i], 1, first, count), 1, count,
                     entries + (ptrdiff_t)i * count);
    for (int step = 0; step < count && g->status == LK_OK; step++) {
        for (int i = 1; i < s->input_count; i++)
            if (s->sequences[i])
                s->step.inputs[i] = without_steps_axis(g, entries[i * count + step]);
        state = run_block(s, state, lk_integer(g, 1 + first + step));
        parts[step] = with_steps_axis(g, state);
    }
}

static lk_value flat_f64(lk_graph *g, lk_value x)
{
    return lk_reshape(g, lk_cast(g, x, LK_F64), LK_SHAPE(lk_size(x)));
}

/* A scan has one output, so the class checks leave it behind the state. */
static lk_value scan_step(lk_graph *g, lk_value *state, void *context)
{
    later_steps *s = context;
    int64_t steps = s->count - 1;
    for (int i = 1; i < s->input_count; i++)
        if (s->sequences[i])
            s->step.inputs[i] =
                lk_this_step(g, swap_rows_and_steps(g, lk_slice(g, s->sequences[i], 1, 0, steps)));
    lk_value indices = lk_add_scalar(g, lk_index(g, LK_SHAPE(steps)), 1);
    lk_value y = *state = run_block(s, *state, lk_this_step(g, indices));
    for (int i = 0; i < s->check_count; i++)
        y = lk_concat(g, (lk_value[]){flat_f64(g, y), flat_f64(g, s->checks[i])}, 2, 0);
    return y;
}

/* The states [rows, count - 1, ...] of all steps but the last. That one is left out so that the
 * block's layers have values outside the loop. */
static lk_value scan(later_steps *s, lk_value state)
{
    lk_graph *g = s->call->g;
    int64_t steps = s->count - 1, rows = s->call->forward->rows;
    lk_value all = lk_scan(
        g,
        &(lk_recurrence){
            .steps = steps, .states = &state, .state_count = 1, .body = scan_step, .context = s});
    for (int i = 0; i < s->check_count; i++) {
        lk_value check = lk_slice(g, all, 1, lk_size(state) + i * rows, rows);
        s->checks[i] = lk_reshape(g, lk_reduce_max(g, check, LK_AXIS(0)), LK_SHAPE(rows, 1));
    }
    if (s->check_count)
        all = lk_reshape(g, lk_cast(g, lk_slice(g, all, 1, 0, lk_size(state)), state->dtype),
                         lk_shape_batch(steps, &state->shape));
    return swap_rows_and_steps(g, all);
}

static bool prepare_steps(later_steps *s, int64_t unrolled)
{
    lk_forward *f = s->call->forward;
    lk_graph *g = f->g;
    const lk_layer *state = s->step.state;
    f->unrolled_layers += unrolled * (s->call->layer - state);
    if (f->unrolled_layers > LK_MAX_LAYERS)
        lk_graph_fail(g,
                      "training, `grad` or an outer rollout unrolls its steps into more than %d "
                      "layers; give it fewer 'steps'",
                      LK_MAX_LAYERS);
    for (s->input_count = 1; state[s->input_count].type == &lk_rollout_entry;)
        s->input_count++;
    s->check_count = f->invalid_labels ? f->check_count - state->rollout.first_check : 0;
    s->step.inputs = lk_graph_alloc(g, s->input_count, sizeof(lk_value));
    s->sequences = lk_graph_alloc(g, s->input_count, sizeof(lk_value));
    s->checks = lk_graph_alloc(g, s->check_count, sizeof(lk_value));
    if (g->status != LK_OK)
        return false;
    for (int i = 0; i < s->check_count; i++)
        s->checks[i] = f->invalid_labels[state->rollout.first_check + i];
    for (int i = 1; i < s->input_count; i++) {
        lk_output_id id = *state[i].inputs;
        if (lk_model_runs(f->model, &state[i]))
            s->sequences[i] =
                lk_slice(g, lk_fill(g, f->outputs[id], f->masks[id], 0), 1, 1, s->count);
    }
    return true;
}

static lk_value run_later_steps(lk_call *c, const lk_layer *state, lk_value first, int64_t count)
{
    lk_forward *f = c->forward;
    lk_graph *g = c->g;
    const lk_rollout *how = &state->rollout;
    bool scans = count > 2 && !g->loop && !how->is_unrolled &&
                 !(f->training && how->is_unrolled_in_training);
    int64_t unrolled = scans ? 1 : count;
    later_steps s = {c, count, .step = {.outer = f->rollout, .state = state}};
    lk_value *parts =
        prepare_steps(&s, unrolled) ? lk_graph_alloc(g, 2 + unrolled, sizeof(lk_value)) : NULL;
    if (!parts)
        return LK_NONE;
    parts[0] = with_steps_axis(g, first);
    if (!scans) {
        unroll(&s, first, 0, parts + 1);
        return g->status == LK_OK ? lk_concat(g, parts, 1 + (int)count, 1) : LK_NONE;
    }
    parts[1] = scan(&s, first);
    unroll(&s, without_steps_axis(g, lk_slice(g, parts[1], 1, count - 2, 1)), count - 1, parts + 2);
    return g->status == LK_OK ? lk_concat(g, parts, 3, 1) : LK_NONE;
}

static lk_value repeated(lk_graph *g, lk_value x, int64_t steps)
{
    x = with_steps_axis(g, x);
    lk_shape shape = x->shape;
    shape.dims[1] = steps;
    return lk_expand(g, x, shape);
}

/* For the first pass, where a second step shows all that depends on the feedback. The first step
 * has already completed the block's layers. */
static lk_value sketch_later_steps(lk_call *c, const lk_layer *state, lk_value first, int64_t count)
{
    lk_forward *f = c->forward;
    lk_graph *g = c->g;
    later_steps s = {c, 1, .step = {f->rollout, state, .is_draft = true}};
    f->observations = lk_graph_alloc(g, f->model->parameter_count, sizeof(lk_value));
    if (!prepare_steps(&s, 1))
        return LK_NONE;
    lk_model *draft = f->draft;
    lk_value parts[] = {with_steps_axis(g, first), LK_NONE};
    f->draft = NULL;
    unroll(&s, first, 0, parts + 1);
    f->draft = draft;
    parts[1] = repeated(g, without_steps_axis(g, parts[1]), count);
    return lk_concat(g, parts, LK_COUNT(parts), 1);
}

static lk_value rollout(lk_call *c, lk_value first)
{
    const lk_forward *f = c->forward;
    const lk_layer *state = lk_model_layer(f->model, c->layer->inputs[1]);
    int64_t steps = lk_get_integer(c->options, "steps");
    lk_shape given = lk_shape_without_ones(c->inputs[1]->shape),
             returned = lk_shape_without_ones(first->shape);
    if (!lk_shape_equal(&given, &returned))
        return lk_graph_fail(c->g, "its block turns the state %s into %s, but must keep its shape",
                             lk_example_text(c->inputs[1]).text, lk_example_text(first).text);
    if (first->shape.rank == LK_MAX_RANK)
        return lk_graph_fail(c->g, "its state %s leaves no room for an axis of steps",
                             lk_example_text(first).text);
    c->mask = NULL;
    if (steps == 1 || f->probe || (f->measured && f->measured > state && f->measured < c->layer))
        return repeated(c->g, first, steps);
    if (f->draft || (f->rollout && f->rollout->is_draft))
        return sketch_later_steps(c, state, first, steps - 1);
    return run_later_steps(c, state, first, steps - 1);
}

/* A scan cannot be differentiated twice, nor from within by what lies before it. It also unrolls
 * the scans in its body, which is worse than unrolling fewer steps of its own. */
static bool must_unroll(const lk_forward *f, const lk_layer *rollout)
{
    int first = f->outputs[rollout->inputs[1]]->id;
    int last = f->outputs[lk_model_output_of(f->model, rollout)]->id;
    int64_t steps = lk_get_integer(rollout->options, "steps");
    for (int id = first; id < f->g->count; id++) {
        lk_value x = f->g->nodes[id];
        if (x->mark == LK_DERIVATIVE && x->inputs[1]->id < first && x->inputs[2]->id >= first)
            return true;
        if (id < last && x->loop && x->loop->steps >= steps)
            return true;
    }
    return false;
}

static bool has_statistics(const lk_model *model, const lk_layer *first, const lk_layer *end)
{
    for (const lk_layer *layer = first; layer < end; layer++)
        LK_EACH (index, layer->parameters, layer->parameter_count)
            if (model->parameters[*index].role == LK_STATISTIC)
                return true;
    return false;
}

void lk_choose_unrolled_rollouts(lk_forward *f)
{
    lk_model *model = f->draft;
    bool *trained = lk_graph_alloc(f->g, lk_model_output_count(model), sizeof *trained);
    if (!trained)
        return;
    lk_mark_operands(model->losses, model->loss_count, trained);
    lk_model_needs(model, trained);
    LK_EACH (layer, model->layers, model->layer_count) {
        if (!layer->type->rolls_out || !lk_model_runs(model, layer))
            continue;
        lk_layer *state = &model->layers[layer->inputs[1] - model->field_count];
        state->rollout.is_unrolled = must_unroll(f, layer);
        state->rollout.is_unrolled_in_training =
            trained[lk_model_output_of(model, layer)] || has_statistics(model, state, layer);
    }
}

static const lk_option options[] = {
    {"block", LK_TEXT_OR_MAP, .required = true,
     .help = "the block that makes one step; a map gives its `type` and its arguments"},
    {"steps", LK_INTEGER, .required = true, .min = 1, .help = "how often the block is applied"},
    {"per_step", LK_TEXTS, .help = "the block's last inputs, which have a first axis of steps"},
    {0},
};

#define BLOCK_INPUT .features = LK_ELEMENT_WISE, .keeps_units = true, .is_block_input = true

const lk_layer_type lk_rollout_state = {{"rollout", NULL}, .build = block_state, BLOCK_INPUT};
const lk_layer_type lk_rollout_entry = {{"rollout", NULL}, .build = block_entry, BLOCK_INPUT,
                                        .exact = true,     .rearranges = true,   .permutes = true};

const lk_layer_type lk_rollout_layers[] = {
    {{"rollout", options},
     LK_BY_ELEMENT(rollout, "y[t] = block(y[t - 1], x2, ..., per_step[t]), where y[-1] is x1"),
     .inputs = 2,
     .rolls_out = true,
     .rearranges = true,
     .permutes = true,
     .keeps_units = true,
     .help = "applies a block again and again, with one set of parameters",
     .shapes = "[...] -> [steps, ...]"},
    {.kind = {0}},
};
