/* Layers that attend over a sequence. */
#include "nn/layers/attention.h"

#include "nn/layers/families.h"

#include <inttypes.h>
#include <stdio.h>

bool lk_layer_takes_sequences(lk_call *c)
{
    for (int i = 0; i < c->input_count; i++)
        if (c->inputs[i]->shape.rank != 3)
            lk_graph_fail(c->g, "%s needs an input of [time, features], not %s",
                          c->layer->type->kind.name, lk_example_text(c->inputs[i]).text);
    return c->g->status == LK_OK;
}

/* Replaces `count` values, which are all the same, by their projections, in one matmul. */
static void project(lk_call *c, const char *const *names, lk_value *x, int count, int64_t units)
{
    lk_graph *g = c->g;
    int64_t width = lk_dim(*x, -1);
    lk_init init = {.bound = 1 / sqrt((double)width), .fan_in = width, .fan_out = units};
    lk_value weights[3], biases[3] = {NULL};
    if (!lk_get_flag(c->options, "project"))
        return;
    for (int i = 0; i < count; i++) {
        lk_text key;
        snprintf(key.text, sizeof key.text, "%s_proj.weight", names[i]);
        weights[i] = lk_layer_parameter(c, key.text, LK_WEIGHT, LK_SHAPE(units, width), init);
        snprintf(key.text, sizeof key.text, "%s_proj.bias", names[i]);
        if (lk_get_flag(c->options, "bias"))
            biases[i] = lk_layer_parameter(c, key.text, LK_BIAS, LK_SHAPE(units),
                                           (lk_init){.bound = init.bound});
    }
    lk_value weight = lk_concat(g, weights, count, 0);
    lk_value all = lk_linear(g, *x, weight, *biases ? lk_concat(g, biases, count, 0) : NULL);
    lk_split(g, all, 2, count, x);
}

/* `group` heads of queries share one of keys and values. */
static void check_widths(lk_call *c, lk_value q, lk_value k, lk_value v, int64_t units,
                         int64_t group)
{
    int64_t heads = lk_get_integer(c->options, "heads") / group;
    if (lk_dim(q, 2) != lk_dim(k, 2) * group)
        lk_graph_fail(c->g, "without 'project', its queries %s and keys %s must %s",
                      lk_example_text(q).text, lk_example_text(k).text,
                      group > 1 ? "have heads of one width" : "be equally wide");
    if (lk_tree_get(c->options, "units") && lk_dim(v, 2) * group != units)
        lk_graph_fail(c->g, "without 'project', its values %s cannot give %" PRId64 " units",
                      lk_example_text(v).text, units);
    lk_value uneven = lk_dim(k, 2) % heads ? k : v;
    if (lk_dim(uneven, 2) % heads)
        lk_graph_fail(c->g, "%" PRId64 " heads do not divide the width %" PRId64 " of its %s %s",
                      heads, lk_dim(uneven, 2), uneven == k ? "keys" : "values",
                      lk_example_text(uneven).text);
}

/* Turns feature i of each head's first half, with feature i of its second, by an angle that grows
 * with the step. The angles are f64, since f32 would lose them in a long sequence. */
static lk_value rotate(lk_call *c, lk_value x, int64_t heads)
{
    lk_graph *g = c->g;
    int64_t steps = lk_dim(x, 1), width = lk_dim(x, 2) / heads, half = width / 2;
    if (width % 2 != 0)
        return lk_graph_fail(g, "'rope' needs heads of an even width, not %" PRId64, width);
    lk_value features = lk_cast(g, lk_index(g, LK_SHAPE(half)), LK_F64);
    lk_value frequencies =
        lk_exp(g, lk_scale(g, features, -log(lk_get_real(c->options, "rope")) / (double)half));
    lk_value angles =
        lk_mul(g, lk_cast(g, lk_index(g, LK_SHAPE(steps, 1, 1)), LK_F64), frequencies);
    lk_value cosine = lk_cast(g, lk_cos(g, angles), x->dtype);
    lk_value sine = lk_cast(g, lk_sin(g, angles), x->dtype), ab[2];
    lk_split(g, lk_reshape(g, x, LK_SHAPE(lk_dim(x, 0), steps, heads, width)), 3, 2, ab);
    lk_value turned[] = {lk_sub(g, lk_mul(g, ab[0], cosine), lk_mul(g, ab[1], sine)),
                         lk_add(g, lk_mul(g, ab[1], cosine), lk_mul(g, ab[0], sine))};
    return lk_reshape(g, lk_concat(g, turned, 2, 3), x->shape);
}

/* Gives each of x's heads `group` times in a row. */
static lk_value repeat_heads(lk_graph *g, lk_value x, int64_t heads, int64_t group)
{
    int64_t rows = lk_dim(x, 0), steps = lk_dim(x, 1), width = lk_dim(x, 2) / heads;
    if (group == 1)
        return x;
    x = lk_reshape(g, x, LK_SHAPE(rows, steps, heads, 1, width));
    x = lk_expand(g, x, LK_SHAPE(rows, steps, heads, group, width));
    return lk_reshape(g, x, LK_SHAPE(rows, steps, heads * group * width));
}

lk_value lk_layer_attend(lk_call *c, lk_value q, lk_value k, lk_value v, lk_value mask)
{
    lk_graph *g = c->g;
    int64_t units = lk_get_integer(c->options, "units"),
            heads = lk_get_integer(c->options, "heads");
    int64_t kv_heads = lk_get_integer(c->options, "kv_heads");
    units = units ? units : lk_dim(q, 2);
    kv_heads = kv_heads ? kv_heads : heads;
    int64_t group = heads / kv_heads;
    if (heads % kv_heads != 0)
        return lk_graph_fail(g, "'kv_heads' must divide its %" PRId64 " heads", heads);
    if (group > 1 && units % heads != 0)
        return lk_graph_fail(g, "%" PRId64 " heads do not divide the width %" PRId64, heads, units);
    static const char *const names[] = {"q", "k", "v", "out"};
    lk_value x[] = {q, k, v};
    const int64_t widths[] = {units, units / group, units / group};
    for (int first = 0, end = 0; first < 3; first = end) {
        while (end < 3 && x[end] == x[first] && widths[end] == widths[first])
            end++;
        project(c, names + first, x + first, end - first, widths[first]);
    }
    check_widths(c, x[0], x[1], x[2], units, group);
    if (lk_tree_get(c->options, "rope")) {
        x[0] = rotate(c, x[0], heads);
        x[1] = rotate(c, x[1], kv_heads);
    }
    for (int i = 1; i < 3; i++)
        x[i] = repeat_heads(g, x[i], kv_heads, group);
    lk_value mixed =
        lk_attention(g, x[0], x[1], x[2], mask, heads, lk_get_flag(c->options, "causal"));
    project(c, names + 3, &mixed, 1, units);
    return mixed;
}

/* The kernels read the thirds where they lie, and write their gradients side by side. */
static lk_value attend_packed(lk_call *c, lk_value x)
{
    lk_value qkv[3];
    if (c->input_count > 1 || lk_get_flag(c->options, "project") || lk_dim(x, -1) % 3 != 0)
        return lk_graph_fail(c->g, "'packed' needs `project: false`, and one input whose width "
                                   "is a multiple of 3");
    if (!lk_layer_takes_sequences(c))
        return LK_NONE;
    lk_split(c->g, x, 2, 3, qkv);
    return lk_layer_attend(c, qkv[0], qkv[1], qkv[2], c->mask);
}

static lk_value attention(lk_call *c, lk_value q)
{
    lk_graph *g = c->g;
    if (lk_get_flag(c->options, "packed"))
        return attend_packed(c, q);
    int keys = c->input_count > 1, values = c->input_count - 1;
    lk_value k = c->inputs[keys], v = c->inputs[values];
    if (!lk_layer_takes_sequences(c))
        return LK_NONE;
    if (lk_dim(k, 1) != lk_dim(v, 1))
        return lk_graph_fail(g, "its keys %s and values %s must be equally long",
                             lk_example_text(k).text, lk_example_text(v).text);
    lk_value mask = lk_joint_mask(g, c->masks + keys, values - keys + 1);
    k = mask == c->masks[keys] ? k : lk_fill(g, k, mask, 0);
    v = mask == c->masks[values] ? v : lk_fill(g, v, mask, 0);
    c->mask = c->masks[0];
    return lk_layer_attend(c, q, k, v, mask);
}

static lk_value learned_attention(lk_call *c, lk_value x)
{
    if (!lk_layer_takes_sequences(c))
        return LK_NONE;
    lk_shape shape = LK_SHAPE(lk_get_integer(c->options, "queries"), lk_dim(x, 2));
    lk_value queries =
        lk_layer_parameter(c, "queries", LK_OTHER_PARAMETER, shape, (lk_init){.deviation = 0.02});
    c->mask = NULL;
    return lk_layer_attend(c, lk_expand(c->g, queries, lk_shape_batch(lk_dim(x, 0), &shape)), x, x,
                           c->masks[0]);
}

/* clang-format off */
#define SHARED_OPTIONS                                                                             \
    {"units", LK_INTEGER, .min = 1, .help = "the width of its output; by default the queries'"},   \
    {"causal", LK_FLAG, .fallback = "false", .help = "query i sees only the keys up to i"},        \
    {"kv_heads", LK_INTEGER, .min = 1,                                                             \
     .help = "heads of keys and values, each of which serves consecutive heads; by default "       \
             "`heads`"},                                                                           \
    {"rope", LK_REAL, .above_min = true,                                                           \
     .help = "the base of a rotary embedding of queries and keys, such as 10000"},                 \
    LK_ATTENTION_OPTIONS
/* clang-format on */

static const lk_option options[] = {
    SHARED_OPTIONS,
    {"packed", LK_FLAG, .help = "its one input holds the queries, keys and values side by side"},
    {0},
};

static const lk_option learned_options[] = {
    {"queries", LK_INTEGER, .required = true, .min = 1, .help = "how many it learns"},
    SHARED_OPTIONS,
    {0},
};

const lk_layer_type lk_attention_layers[] = {
    {{"attention", options},
     .build = attention,
     .inputs = 1,
     .optional_inputs = 2,
     .axes = 2,
     .features = LK_AXIS_BOUND,
     .help = "over `[x]`, `[q, kv]` or `[q, k, v]`: `q_proj`, `k_proj`, `v_proj` and `out_proj`, "
             "each with `.weight` and `.bias`",
     .math = "y = out_proj(softmax(q_proj(q) @ k_proj(k).T / sqrt(units / heads)) @ v_proj(v)), "
             "with one softmax for each head",
     .shapes = "q [time, features], k and v [keys, features] -> [time, units]"},
    {{"learned_attention", learned_options},
     .build = learned_attention,
     .axes = 2,
     .features = LK_AXIS_BOUND,
     .rearranges = true,
     .help = "the parameter `queries` attends over the input, with the parameters of `attention`",
     .math = "y = attention(queries, x, x)",
     .shapes = "[time, features] -> [queries, units]"},
    {.kind = {0}},
};
