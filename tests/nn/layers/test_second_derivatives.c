/* `grad` through every row of the layer table, against finite differences: the derivative by the
 * input, and its own derivatives by the input and by the parameters. */
#include "io/job/settings.h"
#include "nn/builder/create.h"
#include "nn/formula/layer.h"
#include "nn/layers/families.h"
#include "tests/support/documents.h"
#include "tests/support/rig.h"

/* The layers read the field x, and perhaps k, which is [4] and holds 0, 1 and 2. */
typedef struct layer_case {
    const char *type;
    int spatial_axes; /* of x, each of size 4, before its 4 channels */
    const char *layers;
    const char *error; /* if `grad` must refuse it */
} layer_case;

#define LAYER(type, axes, options)                  \
    {                                               \
        type, axes, "{type: " type ", " options "}" \
    }
#define OF_TWO(type, options)                                                          \
    {                                                                                  \
        type, 1, "{name: a, type: sin}, {type: " type ", inputs: [x, a], " options "}" \
    }
#define RECURRENT(type)                                                       \
    {                                                                         \
        type, 1, "{name: r, type: " type ", units: 4}", "recurrent layer 'r'" \
    }
#define CONV "channels: 2, kernel: 2, stride: 2, padding: 1"

static const layer_case cases[] = {
    LAYER("dense", 1, "units: 3"),
    LAYER("scale", 1, ""),
    LAYER("prelu", 1, ""),
    LAYER("rescale", 0, "scale: 2, offset: 1"),
    LAYER("clamp", 1, "min: 0.7, max: 1.2"),
    LAYER("conv1d", 1, CONV ", groups: 2"),
    LAYER("conv2d", 2, CONV ", padding_mode: reflect"),
    LAYER("conv3d", 3, CONV),
    LAYER("conv_transpose1d", 1, CONV),
    LAYER("conv_transpose2d", 2, CONV),
    LAYER("conv_transpose3d", 3, CONV),
    LAYER("spectral_conv1d", 1, "channels: 2, modes: 2"),
    LAYER("spectral_conv2d", 2, "channels: 2, modes: 2"),
    LAYER("spectral_conv3d", 3, "channels: 2, modes: 2"),
    LAYER("locally_connected1d", 1, "channels: 2, kernel: 2"),
    LAYER("locally_connected2d", 2, "channels: 2, kernel: 2"),
    LAYER("max_pool1d", 1, "kernel: 3, stride: 1, padding: 1"),
    LAYER("max_pool2d", 2, "kernel: 2"),
    LAYER("max_pool3d", 3, "kernel: 2"),
    LAYER("avg_pool1d", 1, "kernel: 3, stride: 1, padding: 1"),
    LAYER("avg_pool2d", 2, "kernel: 2"),
    LAYER("avg_pool3d", 3, "kernel: 2"),
    LAYER("upsample", 2, "mode: nearest"),
    LAYER("upsample", 2, "mode: linear"),
    LAYER("global_pool", 2, "mode: max"),
    LAYER("global_pool", 2, "mode: pnorm, p: 3"),
    LAYER("batch_norm", 1, "frozen: true"),
    {"batch_norm", 1, "{name: n, type: batch_norm}", "batch_norm 'n'"},
    LAYER("layer_norm", 1, ""),
    LAYER("rms_norm", 1, ""),
    LAYER("group_norm", 2, "groups: 2"),
    LAYER("standardize", 1, ""),
    {"unstandardize", 1, "{name: s, type: standardize}, sin, {type: unstandardize, of: s}"},
    LAYER("l2_normalize", 1, ""),
    {"embedding", 1, "{type: embedding, input: k, vocabulary: 3, units: 4}, {formula: _ * x}"},
    {"one_hot", 1, "{type: one_hot, input: k, classes: 4}, {formula: _ * x}"},
    LAYER("position_embedding", 1, ""),
    {"mask", 1, "{formula: k > 0}, {type: mask, inputs: [x, 0]}, layer_norm, global_pool"},
    LAYER("last_time_step", 1, ""),
    LAYER("repeat_vector", 0, "times: 2"),
    RECURRENT("rnn"),
    RECURRENT("gru"),
    RECURRENT("lstm"),
    RECURRENT("recurrent_attention"),
    {"final_state", 1, "{name: r, type: gru, units: 2}, final_state", "recurrent layer 'r'"},
    {"final_state", 1,
     "{type: one_hot, input: k, classes: 3}, {type: gru, units: 4}, final_state, {formula: _ * x}"},
    LAYER("rollout", 1, "block: step, steps: 5"),
    LAYER("attention", 1, "heads: 2, causal: true"),
    LAYER("attention", 1, "heads: 2, kv_heads: 1, rope: 100"),
    LAYER("learned_attention", 1, "heads: 2, queries: 3"),
    LAYER("flatten", 2, "channels_first: true"),
    LAYER("reshape", 1, "shape: [2, 8]"),
    LAYER("permute", 2, "axes: [2, 0, 1]"),
    LAYER("subset", 1, "start: 1, stop: 3"),
    OF_TWO("merge", ""),
    {"stack", 1,
     "{name: a, type: sin}, {type: stack, inputs: [x, a]}, tanh, {type: unstack, index: 1, count: "
     "2}"},
    {"unstack", 1, "{type: stack, inputs: [x, x]}, {type: unstack, index: 0, count: 2}"},
    OF_TWO("add", ""),
    OF_TWO("subtract", ""),
    OF_TWO("multiply", ""),
    OF_TWO("average", ""),
    {"maximum", 1, "{name: a, type: cos}, {type: maximum, inputs: [x, a]}"},
    OF_TWO("l2_distance", ""),
    LAYER("dropout", 1, "rate: 0.3"),
    LAYER("gaussian_noise", 1, "std: 0.1"),
    LAYER("random_flip", 2, "axis: 1, move_targets: false"),
    LAYER("random_crop", 2, "padding: 1, move_targets: false"),
    LAYER("formula", 1,
          "formula: 'std(x @ w, 0) * logsumexp(x) + max(x)', parameters: {w: {shape: [4, 2]}}"),
};

enum { ROWS = 2 };

static lk_status create(const layer_case *row, lk_field *fields, lk_model **model)
{
    fields[0] = (lk_field){"x", .shape = {row->spatial_axes + 1, {4, 4, 4, 4}}};
    fields[1] = (lk_field){"k", .shape = LK_SHAPE(4)};
    lk_tree *job = parse(lk_region_format(
        &test_region,
        "data: {train: {x: a, k: b}}\n"
        "blocks: {step: {layers: [{type: dense, units: 4, activation: tanh}]}}\n"
        "layers: [%s, {name: u, formula: sum(sin(_ / 2))},\n"
        "  {name: du, formula: 'grad(u, x)'}, {name: v, formula: sum(du * sin(x))},\n"
        "  {name: dv, formula: 'grad(v, x)'}]\n"
        "losses: [{type: mean, input: v}]\n"
        "train: {batch_size: 2, steps: 1, optimizer: sgd, dtype: f64}",
        row->layers));
    assert_ok(lk_settings_read(&test_region, job, &(lk_settings){0}));
    return lk_model_create(job, fields, 2, model);
}

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Whether `gradient` is that of the sum of `y` by `x`, along a random direction. */
static void check_slope(rig *r, lk_value y, lk_value x, lk_value gradient)
{
    const double step = 1e-6;
    int64_t count = lk_size(x);
    const double *centre = rig_read(r, x), *direction = random_reals(count, -1, 1);
    double exact = dot(rig_read(r, gradient), direction, count), estimate = 0;
    for (int side = -1; side <= 1; side += 2) {
        double *moved = zeros(count);
        for (int64_t i = 0; i < count; i++)
            moved[i] = centre[i] + side * step * direction[i];
        rig_write(r, x, moved);
        rig_run(r);
        estimate += side * dot(rig_read(r, y), (double[ROWS]){1, 1}, ROWS) / (2 * step);
    }
    rig_write(r, x, centre);
    rig_run(r);
    assert_close(&exact, &estimate, 1, 1e-6);
}

/* Positive, for logarithms and variances. An activation's other side is in `check_activation`. */
static lk_value random_input(rig *r, lk_shape shape, double scale)
{
    return rig_input(r, LK_F64, shape,
                     random_reals(lk_shape_size(&shape), 0.2 * scale, 1.5 * scale));
}

static void check_model(const lk_model *model)
{
    rig r = rig_open(1);
    int count = model->parameter_count, outputs = lk_model_output_count(model);
    lk_value x = random_input(&r, lk_shape_batch(ROWS, &model->fields->shape), 1);
    lk_value k = rig_input(&r, LK_I32, LK_SHAPE(ROWS, 4), (double[]){2, 0, 1, 2, 1, 1, 0, 2});
    lk_value *parameters = lk_region_alloc(&test_region, 2 * count, sizeof(lk_value)),
             *gradients = parameters + count;
    void **addresses = lk_region_alloc(&test_region, count, sizeof(void *));
    for (int i = 0; i < count; i++) {
        parameters[i] = random_input(&r, model->parameters[i].shape, 0.3);
        addresses[i] = parameters[i]->address;
    }
    int64_t *zero = rig_input(&r, LK_I64, LK_SCALAR, zeros(1))->address;
    r.g->alone = true;
    lk_forward f = {r.g, model, .bindings = {addresses, zero, zero}, .training = true};
    lk_tensor fields[] = {{x->address, .dtype = x->dtype}, {k->address, .dtype = k->dtype}};
    assert_true(lk_forward_run(&f, &(lk_batch){ROWS, fields}));
    const lk_value *last = f.outputs + outputs - 4;
    lk_value u = rig_keep(&r, last[0]), du = rig_keep(&r, last[1]), v = rig_keep(&r, last[2]),
             dv = rig_keep(&r, last[3]);
    rig_keep_gradients(&r, last[2], f.parameters, count, gradients);
    rig_run(&r);
    assert_true(dot(rig_read(&r, dv), rig_read(&r, dv), lk_size(dv)) > 0);
    check_slope(&r, u, x, du);
    check_slope(&r, v, x, dv);
    for (int i = 0; i < count; i++) {
        note_case("%s", model->parameters[i].name);
        if (gradients[i])
            check_slope(&r, v, parameters[i], gradients[i]);
        else
            assert_int_not_equal(model->parameters[i].role, LK_TRAINED);
    }
    rig_close(&r);
}

static void check_case(const layer_case *row)
{
    lk_field fields[2];
    lk_model *model = NULL;
    if (row->error) {
        assert_invalid(create(row, fields, &model), row->error);
        return;
    }
    assert_ok(create(row, fields, &model));
    check_model(model);
    lk_model_free(model);
}

static void check_activation(const void *row)
{
    const lk_layer_type *type = row;
    const char *shift =
        type->changes_units && !type->inverse_of ? "x" : "x - 0.8"; /* log and sqrt */
    const char *layers =
        lk_region_format(&test_region, "{formula: %s}, %s", shift, type->kind.name);
    check_case(&(layer_case){type->kind.name, 1, .layers = layers});
}

static void check_layer(const void *row)
{
    const char *name = ((const lk_layer_type *)row)->kind.name;
    bool found = false;
    LK_EACH (one, cases, LK_COUNT(cases))
        if (strcmp(one->type, name) == 0) {
            check_case(one);
            found = true;
        }
    if (!found)
        fail_test("the layer %s needs a row in `cases`", name);
}

int main(void)
{
    for (const lk_layer_family *family = lk_layer_families; family->types; family++)
        for (const lk_layer_type *type = family->types; type->kind.name; type++)
            add_row_test(family->types == lk_activation_layers ? check_activation : check_layer,
                         type, "second derivative", type->kind.name);
    add_row_test(check_layer, lk_formula_layers, "second derivative", "formula");
    return run_added_tests();
}
