/* Recurrent layers. Within one, time is the first axis, so that each step's rows lie together. */
#include "nn/layers/attention.h"
#include "nn/layers/families.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_STATES = 2 };

typedef struct recurrent_cell recurrent_cell;
struct recurrent_cell {
    int gates, states;

    /* Updates the states, of which the first is the output, from the input's term of the gates. */
    void (*step)(lk_graph *g, const recurrent_cell *self, lk_value input_term, lk_value *state);

    lk_call *call;
    lk_value input_term, real; /* for all steps; the second is optional */
    lk_value weight, bias;     /* of the state's term of the gates */
};

static lk_value swap_rows_and_time(lk_graph *g, lk_value x)
{
    return lk_permute(g, x, (const int[]){1, 0, 2});
}

static void rnn_step(lk_graph *g, const recurrent_cell *self, lk_value input_term, lk_value *state)
{
    *state = lk_tanh(g, lk_add(g, input_term, lk_linear(g, *state, self->weight, NULL)));
}

static void gru_step(lk_graph *g, const recurrent_cell *self, lk_value input_term, lk_value *state)
{
    enum { RESET, UPDATE, NEW };
    lk_value x[3], h[3];
    lk_split(g, input_term, 1, 3, x);
    lk_split(g, lk_linear(g, *state, self->weight, self->bias), 1, 3, h);
    lk_value reset = lk_sigmoid(g, lk_add(g, x[RESET], h[RESET]));
    lk_value update = lk_sigmoid(g, lk_add(g, x[UPDATE], h[UPDATE]));
    lk_value new = lk_tanh(g, lk_add(g, x[NEW], lk_mul(g, reset, h[NEW])));
    *state = lk_add(g, new, lk_mul(g, update, lk_sub(g, *state, new)));
}

static void lstm_step(lk_graph *g, const recurrent_cell *self, lk_value input_term, lk_value *state)
{
    enum { INPUT, FORGET, NEW, OUTPUT };
    lk_value gate[4];
    lk_split(g, lk_add(g, input_term, lk_linear(g, state[0], self->weight, NULL)), 1, 4, gate);
    lk_value added = lk_mul(g, lk_sigmoid(g, gate[INPUT]), lk_tanh(g, gate[NEW]));
    state[1] = lk_add(g, lk_mul(g, lk_sigmoid(g, gate[FORGET]), state[1]), added);
    state[0] = lk_mul(g, lk_sigmoid(g, gate[OUTPUT]), lk_tanh(g, state[1]));
}

static void attending_step(lk_graph *g, const recurrent_cell *self, lk_value input_term,
                           lk_value *state)
{
    lk_value query = lk_reshape(g, *state, LK_SHAPE(lk_dim(*state, 0), 1, lk_dim(*state, 1)));
    lk_call *c = self->call;
    lk_value seen = lk_layer_attend(c, query, c->inputs[0], c->inputs[0], c->mask);
    *state = lk_reshape(g, seen, (*state)->shape);
    rnn_step(g, self, input_term, state);
}

/* A masked step holds the state. */
static lk_value run_step(lk_graph *g, lk_value *state, void *context)
{
    const recurrent_cell *self = context;
    lk_value next[MOST_STATES] = {state[0], state[self->states - 1]};
    self->step(g, self, lk_this_step(g, self->input_term), next);
    for (int i = 0; i < self->states; i++)
        state[i] =
            self->real ? lk_select(g, lk_this_step(g, self->real), next[i], state[i]) : next[i];
    return state[lk_get_is(self->call->options, "output", "cell")];
}

/* One direction's part of the optional input that follows the sequence by `1 + index`. */
static lk_value first_state(lk_call *c, lk_value x, int index, bool reverse)
{
    int64_t units = lk_get_integer(c->options, "units");
    int64_t width = units * (1 + lk_get_flag(c->options, "bidirectional"));
    if (c->input_count <= 1 + index)
        return lk_expand(c->g, lk_like(c->g, x, 0), LK_SHAPE(lk_dim(x, 0), units));
    lk_value given = c->inputs[1 + index];
    if (lk_example_size(given) != width || c->masks[1 + index])
        return lk_graph_fail(c->g, "its initial state %s must be [%" PRId64 "], with no mask",
                             lk_example_text(given).text, width);
    given = lk_reshape(c->g, given, LK_SHAPE(lk_dim(x, 0), width));
    return lk_slice(c->g, given, 1, reverse * units, units);
}

static lk_value run_cell(recurrent_cell *self, lk_value x, lk_value weight, lk_value bias,
                         bool reverse)
{
    lk_call *c = self->call;
    lk_graph *g = c->g;
    self->input_term = lk_linear(g, swap_rows_and_time(g, x), weight, bias);
    self->real = c->mask ? swap_rows_and_time(g, lk_spread(g, c->mask, x)) : NULL;
    lk_value states[MOST_STATES] = {first_state(c, x, 0, reverse), first_state(c, x, 1, reverse)};
    lk_recurrence recurrence = {.steps = lk_dim(x, 1),
                                .reverse = reverse,
                                .states = states,
                                .state_count = self->states,
                                .body = run_step,
                                .context = self};
    return lk_scan(g, &recurrence);
}

/* A weight [gates x units, width], or a bias, whose width is 0 and which may be NULL. */
static lk_value gate_parameter(const recurrent_cell *self, const char *name, const char *suffix,
                               lk_parameter_kind kind, int64_t width)
{
    lk_call *c = self->call;
    int64_t units = lk_get_integer(c->options, "units"), rows = self->gates * units;
    lk_init init = {.bound = 1 / sqrt((double)units), .fan_in = width, .fan_out = width ? rows : 0};
    lk_text key;
    snprintf(key.text, sizeof key.text, "%s%s", name, suffix);
    if (!width && !lk_get_flag(c->options, "bias"))
        return NULL;
    return lk_layer_parameter(c, key.text, kind, width ? LK_SHAPE(rows, width) : LK_SHAPE(rows),
                              init);
}

static lk_value run_direction(recurrent_cell self, lk_value x, bool reverse)
{
    const char *suffix = reverse ? "_l0_reverse" : "_l0";
    lk_value weight = gate_parameter(&self, "weight_ih", suffix, LK_WEIGHT, lk_dim(x, 2));
    self.weight = gate_parameter(&self, "weight_hh", suffix, LK_STATE_WEIGHT,
                                 lk_get_integer(self.call->options, "units"));
    lk_value bias = gate_parameter(&self, "bias_ih", suffix, LK_BIAS, 0);
    self.bias = gate_parameter(&self, "bias_hh", suffix, LK_BIAS, 0);
    if (bias && self.step != gru_step) /* only a GRU keeps the two terms apart */
        bias = lk_add(self.call->g, bias, self.bias);
    return run_cell(&self, x, weight, bias, reverse);
}

static lk_value recurrent(recurrent_cell self, lk_value x)
{
    lk_call *c = self.call;
    if (x->shape.rank != 3)
        return lk_graph_fail(c->g, "%s needs an input of [time, features], not %s",
                             c->layer->type->kind.name, lk_example_text(x).text);
    lk_value y = run_direction(self, x, false);
    if (lk_get_flag(c->options, "bidirectional"))
        y = lk_concat(c->g, (lk_value[]){y, run_direction(self, x, true)}, 2, 2);
    return swap_rows_and_time(c->g, y);
}

static lk_value rnn(lk_call *c, lk_value x)
{
    return recurrent((recurrent_cell){.gates = 1, .states = 1, .step = rnn_step, .call = c}, x);
}

static lk_value gru(lk_call *c, lk_value x)
{
    return recurrent((recurrent_cell){.gates = 3, .states = 1, .step = gru_step, .call = c}, x);
}

static lk_value lstm(lk_call *c, lk_value x)
{
    return recurrent((recurrent_cell){.gates = 4, .states = 2, .step = lstm_step, .call = c}, x);
}

static lk_value recurrent_attention(lk_call *c, lk_value x)
{
    if (!lk_layer_takes_sequences(c))
        return LK_NONE;
    recurrent_cell self = {.gates = 1, .states = 1, .step = attending_step, .call = c};
    lk_value weight = gate_parameter(&self, "weight_ih", "", LK_WEIGHT, lk_dim(x, 2));
    self.weight = gate_parameter(&self, "weight_hh", "", LK_STATE_WEIGHT,
                                 lk_get_integer(c->options, "units"));
    lk_value bias = gate_parameter(&self, "bias", "", LK_BIAS, 0);
    return swap_rows_and_time(c->g, run_cell(&self, x, weight, bias, false));
}

/* `rnn` and `gru` take all but the first. */
static const lk_option recurrent_options[] = {
    {"output", LK_TEXT, .choices = LK_CHOICES("hidden", "cell"),
     .help = "`cell` gives `c` in place of `h`"},
    {"units", LK_INTEGER, .required = true, .min = 1, .help = "the width of its state"},
    {"bidirectional", LK_FLAG, .fallback = "false",
     .help = "also run from the end, and join the two outputs"},
    {LK_BIAS_OPTION},
    {0},
};

static const lk_option attending_options[] = {
    {"units", LK_INTEGER, .required = true, .min = 1, .help = "the width of its state and query"},
    LK_ATTENTION_OPTIONS,
    {0},
};

static const char cell_help[] =
    "gives the state `h` of every step. It starts from zeros, or from further inputs: `h`, and an "
    "LSTM's `c`. `ih` is a dense layer with `weight_ih_l0` and "
    "`bias_ih_l0`, and `hh` likewise. The other direction's names end in `_reverse`";
static const char cell_shapes[] =
    "[time, features] -> [time, units], or [time, 2 * units] if bidirectional";

#define CELL \
    .axes = 2, .recurrent = true, .features = LK_RECURRENT, .help = cell_help, .shapes = cell_shapes

const lk_layer_type lk_recurrent_layers[] = {
    {{"rnn", recurrent_options + 1},
     .build = rnn,
     .optional_inputs = 1,
     CELL,
     .math = "h = tanh(ih(x) + hh(h))"},
    {{"gru", recurrent_options + 1},
     .optional_inputs = 1,
     .build = gru,
     CELL,
     .math = "[xr, xz, xn] = ih(x); [hr, hz, hn] = hh(h); z = sigmoid(xz + hz); "
             "h = z * h + (1 - z) * tanh(xn + sigmoid(xr + hr) * hn)"},
    {{"lstm", recurrent_options},
     .optional_inputs = 2,
     .build = lstm,
     CELL,
     .math = "[i, f, g, o] = ih(x) + hh(h); c = sigmoid(f) * c + sigmoid(i) * tanh(g); "
             "h = sigmoid(o) * tanh(c)"},
    {{"recurrent_attention", attending_options},
     .build = recurrent_attention,
     .axes = 2,
     .recurrent = true,
     .features = LK_AXIS_BOUND,
     .help = "each step attends over the input with its last state: `weight_ih`, `weight_hh`, "
             "`bias`, and the parameters of `attention`",
     .math = "h = tanh(x[t] @ weight_ih.T + attention(h, x, x) @ weight_hh.T + bias)",
     .shapes = "[time, features] -> [time, units]"},
    {.kind = {0}},
};
