#include "tests/support/op_cases.h"

static lk_value scale(lk_graph *g, lk_value x)
{
    return lk_add_scalar(g, lk_scale(g, x, -1.5), 0.25);
}

static lk_value clamp(lk_graph *g, lk_value x)
{
    return lk_clamp(g, x, -0.5, 1);
}

static lk_value through_f64(lk_graph *g, lk_value x)
{
    return lk_cast(g, lk_sin(g, lk_cast(g, x, LK_F64)), x->dtype);
}

static lk_value used_thrice(lk_graph *g, lk_value x)
{
    lk_value y = lk_tanh(g, x);
    return lk_add(g, lk_mul(g, y, lk_transpose(g, y)), lk_sum(g, y, LK_AXIS(0)));
}

static lk_value choose(lk_graph *g, lk_value a, lk_value b)
{
    return lk_select(g, lk_less(g, a, b), lk_square(g, a), b);
}

static lk_value rotate_axes(lk_graph *g, lk_value x)
{
    return lk_permute(g, x, (int[]){1, 2, 0});
}

static lk_value flatten(lk_graph *g, lk_value x)
{
    return lk_reshape(g, x, LK_SHAPE(lk_size(x)));
}

static lk_value flatten_permuted(lk_graph *g, lk_value x)
{
    return flatten(g, rotate_axes(g, x));
}

static lk_value split_transposed(lk_graph *g, lk_value x)
{
    return lk_reshape(g, lk_transpose(g, x), LK_SHAPE(2, 3, 1, 2, 2));
}

static lk_value dense_transposed(lk_graph *g, lk_value x)
{
    return lk_contiguous(g, lk_transpose(g, x));
}

static lk_value expand(lk_graph *g, lk_value x)
{
    return lk_expand(g, x, LK_SHAPE(2, 3, 4, 5));
}

static lk_value sum_to(lk_graph *g, lk_value x)
{
    return lk_sum_to(g, x, LK_SHAPE(3, 1));
}

/* Without the first and last row, and the first column. */
static lk_value crop(lk_graph *g, lk_value x)
{
    return lk_slice(g, lk_slice(g, x, 0, 1, lk_dim(x, 0) - 2), 1, 1, lk_dim(x, 1) - 1);
}

static lk_value softmax_of_columns(lk_graph *g, lk_value x)
{
    return lk_softmax(g, lk_transpose(g, x));
}

static lk_value multiply_views(lk_graph *g, lk_value a, lk_value b)
{
    return lk_mul(g, crop(g, a), lk_transpose(g, b));
}

static lk_value concat(lk_graph *g, const lk_value *x, const op_case *row)
{
    return lk_concat(g, (lk_value[]){x[0], x[1], x[0]}, 3, (int)row->number);
}

static lk_value norm(lk_graph *g, const lk_value *x, const op_case *row)
{
    return lk_norm(g, x[0], row->axes, row->number);
}

static lk_value normalize(lk_graph *g, const lk_value *x, const op_case *row)
{
    double count = (double)lk_size(x[0]) / (double)lk_size(lk_sum(g, x[0], row->axes));
    return lk_normalize(g, x[0],
                        &(lk_normalization){.axes = row->axes,
                                            .count = lk_like(g, x[0], count),
                                            .across_ranks = row->number != 0,
                                            .eps = 1e-3,
                                            .weight = x[1],
                                            .bias = x[2]});
}

/* Two sequences, with two real steps and one. */
static lk_value normalize_masked(lk_graph *g, const lk_value *x, const op_case *row)
{
    lk_value mask = lk_table(g, x[0]->dtype, (double[]){1, 0, 1, 0, 1, 0}, 6);
    mask = lk_reshape(g, mask, LK_SHAPE(2, 3, 1));
    lk_value count = lk_sum(g, lk_expand(g, mask, x[0]->shape), row->axes);
    return lk_normalize(g, x[0],
                        &(lk_normalization){.axes = row->axes,
                                            .count = count,
                                            .mask = mask,
                                            .eps = 1e-3,
                                            .weight = x[1],
                                            .bias = x[2]});
}

static lk_value swell(lk_graph *g, lk_value x)
{
    return lk_mul(g, x, lk_tanh(g, lk_softplus(g, x)));
}

static lk_value recomputed(lk_graph *g, lk_value x)
{
    return lk_recomputed(g, swell, lk_recomputed(g, swell, lk_transpose(g, x)));
}

/* The row's axes say which operands are transposed. */
static lk_value matmul(lk_graph *g, const lk_value *x, const op_case *row)
{
    return lk_matmul(g, row->axes & 1 ? lk_transpose(g, x[0]) : x[0],
                     row->axes & 2 ? lk_transpose(g, x[1]) : x[1], x[2]);
}

static lk_value matmul_of_views(lk_graph *g, lk_value a, lk_value b)
{
    return lk_matmul(g, crop(g, a), lk_expand(g, b, LK_SHAPE(lk_dim(a, 1) - 1, 3)), NULL);
}

static lk_value scatter_max(lk_graph *g, lk_value rows)
{
    lk_value list = lk_table(g, LK_I64, (double[]){2, 0, 2, -1, 2, 0}, 6);
    return lk_scatter_max(g, rows, list, 4);
}

/* One row is taken thrice and some never, and two indices are out of range. */
static lk_value gather(lk_graph *g, lk_value table)
{
    lk_value indices = lk_table(g, LK_I64, (double[]){3, 0, 3, -1, 3, 5}, 6);
    return lk_gather(g, table, lk_reshape(g, indices, LK_SHAPE(2, 3)));
}

static lk_value class_cross_entropy(lk_graph *g, lk_value logits)
{
    lk_value classes = lk_table(g, LK_I64, (double[]){16, 0, 5, 5}, 4);
    return lk_cross_entropy(g, logits, lk_reshape(g, classes, LK_SHAPE(2, 2, 1)));
}

static lk_value conv(lk_graph *g, const lk_value *x, const op_case *row)
{
    return lk_conv(g, x[0], x[1], x[2], &row->window);
}

static lk_value conv_of_view(lk_graph *g, const lk_value *x, const op_case *row)
{
    return lk_conv(g, rotate_axes(g, x[0]), x[1], x[2], &row->window);
}

/* The row's number lengthens the first axis. */
static lk_value conv_transpose(lk_graph *g, const lk_value *x, const op_case *row)
{
    return lk_conv_transpose(g, x[0], x[1], &row->window, (int64_t[]){(int64_t)row->number, 0, 0});
}

static lk_value pool(lk_graph *g, const lk_value *x, const op_case *row)
{
    return lk_pool(g, x[0], &row->window);
}

/* The middle part is left unused. */
static lk_value split(lk_graph *g, lk_value x)
{
    lk_value parts[3];
    lk_split(g, x, 1, 3, parts);
    return lk_mul(g, parts[2], lk_tanh(g, parts[0]));
}

static lk_value linear(lk_graph *g, const lk_value *x, const op_case *row)
{
    (void)row;
    return lk_linear(g, x[0], x[1], x[2]);
}

/* The row's number is that of the heads, and its axes are these flags. */
enum { CAUSAL = 1, MASKED = 2 };

static lk_value attention(lk_graph *g, const lk_value *x, const op_case *row)
{
    lk_value mask = lk_table(g, LK_F64, (double[]){0, 1, 0, 1, 0, 0, 0, 0}, 8);
    mask = row->axes & MASKED ? lk_reshape(g, mask, LK_SHAPE(2, 4)) : NULL;
    return lk_attention(g, x[0], x[1], x[2], mask, (int64_t)row->number, row->axes & CAUSAL);
}

static lk_value recur(lk_graph *g, lk_value *state, void *context)
{
    const lk_value *x = context;
    *state = lk_tanh(g, lk_add(g, lk_this_step(g, x[0]), lk_linear(g, *state, x[1], NULL)));
    return lk_mul(g, *state, x[2]);
}

/* The last input is both the initial state and a factor at each step. */
static lk_value scan(lk_graph *g, const lk_value *x, const op_case *row)
{
    return lk_scan(g, &(lk_recurrence){.steps = lk_dim(x[0], 0),
                                       .reverse = row->number != 0,
                                       .states = &x[2],
                                       .state_count = 1,
                                       .body = recur,
                                       .context = (void *)x});
}

/* clang-format off */
#define IN(...) {true, {sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}}}
#define SCALAR {true, {0}}

const op_case op_cases[] = {
    {"copy", {IN(3, 7)}, .unary = lk_copy},
    {"cast", {IN(3, 7)}, .unary = through_f64},
    {"neg", {IN(3, 7)}, .unary = lk_neg},
    {"abs", {IN(3, 7)}, .unary = lk_abs},
    {"sqrt", {IN(3, 7)}, .unary = lk_sqrt, .positive = true},
    {"exp", {IN(3, 7)}, .unary = lk_exp},
    {"exp of a scalar", {SCALAR}, .unary = lk_exp},
    {"expm1", {IN(3, 7)}, .unary = lk_expm1},
    {"log", {IN(3, 7)}, .unary = lk_log, .positive = true},
    {"log1p", {IN(3, 7)}, .unary = lk_log1p, .positive = true},
    {"tanh", {IN(3, 7)}, .unary = lk_tanh},
    {"tanh over more than a tile", {IN(515)}, .unary = lk_tanh},
    {"erf", {IN(3, 7)}, .unary = lk_erf},
    {"sin", {IN(3, 7)}, .unary = lk_sin},
    {"cos", {IN(3, 7)}, .unary = lk_cos},
    {"add", {IN(3, 7), IN(3, 7)}, .binary = lk_add},
    {"add a row", {IN(2, 3, 7), IN(7)}, .binary = lk_add},
    {"sub from a column", {IN(3, 1), IN(3, 7)}, .binary = lk_sub},
    {"mul, both broadcast", {IN(2, 1, 5), IN(3, 1)}, .binary = lk_mul},
    {"mul by a scalar", {IN(17), SCALAR}, .binary = lk_mul},
    {"mul of strided views", {IN(5, 8), IN(7, 3)}, .binary = multiply_views},
    {"atan2", {IN(3, 1, 5), IN(4, 5)}, .binary = lk_atan2, .positive = true},
    {"fmod", {IN(3, 5), IN(5)}, .binary = lk_fmod, .positive = true},
    {"div", {IN(3, 1, 5), IN(4, 5)}, .binary = lk_div, .positive = true},
    {"max", {IN(3, 7), IN(7)}, .binary = lk_max},
    {"min", {IN(3, 1), IN(3, 7)}, .binary = lk_min},
    {"select", {IN(3, 7), IN(7)}, .binary = choose},
    {"a value used thrice", {IN(5, 5)}, .unary = used_thrice},

    {"reshape", {IN(2, 3, 5)}, .unary = flatten},
    {"reshape that copies", {IN(2, 3, 5)}, .unary = flatten_permuted},
    {"reshape that restrides", {IN(4, 6)}, .unary = split_transposed},
    {"permute", {IN(2, 3, 5)}, .unary = rotate_axes},
    {"transpose", {IN(3, 7)}, .unary = lk_transpose},
    {"dense", {IN(3, 7)}, .unary = dense_transposed},
    {"expand", {IN(3, 1, 5)}, .unary = expand},
    {"slice", {IN(5, 4, 3)}, .unary = crop},
    {"split", {IN(2, 6, 3)}, .unary = split},
    {"concat of rows", {IN(2, 5), IN(3, 5)}, .build = concat},
    {"concat in the middle", {IN(2, 1, 3), IN(2, 4, 3)}, .build = concat, .number = 1},
    {"concat with an empty part", {IN(3, 2), IN(3, 0)}, .build = concat, .number = 1},

    {"sum of the middle axis", {IN(3, 4, 5)}, .reduction = lk_sum, .axes = 2},
    {"sum of the outer axes", {IN(3, 4, 5)}, .reduction = lk_sum, .axes = 1 | 4},
    {"mean", {IN(3, 4, 5)}, .reduction = lk_mean, .axes = 1 | 2},
    {"largest of the last axis", {IN(3, 17)}, .reduction = lk_reduce_max, .axes = 2},
    {"amax", {IN(3, 4, 5)}, .reduction = lk_amax, .axes = 1 | 4},
    {"softmax over two axes", {IN(3, 4, 5)}, .reduction = lk_softmax_over, .axes = 1 | 2},
    {"largest of the outer axes", {IN(3, 4, 5)}, .reduction = lk_reduce_max, .axes = 1 | 4},
    {"total", {IN(3, 7)}, .unary = lk_sum_all},
    {"sum_to", {IN(2, 3, 5)}, .unary = sum_to},
    {"sum_rows", {IN(2, 3, 5)}, .unary = lk_sum_rows},
    {"all_sum", {IN(3, 7)}, .unary = lk_all_reduce},

    {"scale and shift", {IN(3, 7)}, .unary = scale},
    {"square", {IN(3, 7)}, .unary = lk_square},
    {"clamp", {IN(3, 7)}, .unary = clamp},
    {"relu", {IN(3, 7)}, .unary = lk_relu},
    {"sigmoid", {IN(3, 7)}, .unary = lk_sigmoid},
    {"softplus", {IN(3, 7)}, .unary = lk_softplus},
    {"softmax", {IN(2, 3, 7)}, .unary = lk_softmax},
    {"softmax of a view", {IN(7, 3)}, .unary = softmax_of_columns},
    {"cross-entropy", {IN(2, 2, 17)}, .unary = class_cross_entropy},
{"log_softmax", {IN(3, 17)}, .unary = lk_log_softmax},
    {"recomputed", {IN(3, 7)}, .unary = recomputed},
    {"1-norm", {IN(3, 7)}, .build = norm, .axes = 1, .number = 1},
    {"2-norm", {IN(3, 7)}, .build = norm, .axes = 2, .number = 2},
    {"3-norm", {IN(3, 7)}, .build = norm, .axes = 1 | 2, .number = 3},
    {"normalize a batch", {IN(4, 3, 5), IN(5), IN(5)}, .build = normalize, .axes = 1 | 2},
    {"normalize across ranks", {IN(6, 5), IN(5), IN(5)}, .build = normalize, .axes = 1, .number = 1},
    {"normalize a layer", {IN(4, 3, 5), IN(5), IN(5)}, .build = normalize, .axes = 4},
    {"normalize groups", {IN(2, 3, 2, 4), IN(2, 4), IN(2, 4)}, .build = normalize, .axes = 2 | 8},
    {"normalize instances, no bias", {IN(2, 7, 3), IN(3)}, .build = normalize, .axes = 2},
    {"normalize a masked batch", {IN(2, 3, 5), IN(5), IN(5)}, .build = normalize_masked,
     .axes = 1 | 2},
    {"normalize masked sequences", {IN(2, 3, 5), IN(5), IN(5)}, .build = normalize_masked,
     .axes = 2 | 4},
    {"normalize, only the bias varies", {IN(3, 7), SCALAR, IN(7)}, .build = normalize, .axes = 2},

    {"matmul", {IN(7, 5), IN(5, 17), IN(17)}, .build = matmul},
    {"matmul, a transposed", {IN(5, 7), IN(5, 3)}, .build = matmul, .axes = 1},
    {"matmul, b transposed", {IN(7, 5), IN(3, 5), IN(3)}, .build = matmul, .axes = 2},
    {"matmul, both transposed", {IN(5, 7), IN(3, 5)}, .build = matmul, .axes = 1 | 2},
    {"matmul of vectors", {IN(1, 9), IN(9, 1), SCALAR}, .build = matmul},
    {"matmul of depth 1", {IN(4, 1), IN(3, 1)}, .build = matmul, .axes = 2},
    {"matmul of a slice and a broadcast", {IN(6, 6), IN(3)}, .binary = matmul_of_views},
    {"matmul of batches", {IN(3, 4, 5), IN(3, 5, 2), IN(2)}, .build = matmul},
    {"matmul of transposed batches", {IN(3, 5, 4), IN(3, 2, 5)}, .build = matmul, .axes = 1 | 2},
    {"linear", {IN(2, 3, 5), IN(4, 5), IN(4)}, .build = linear},
    {"scatter max", {IN(6, 3)}, .unary = scatter_max},
    {"gather", {IN(5, 7)}, .unary = gather},

    {"attention", {IN(2, 3, 4), IN(2, 5, 4), IN(2, 5, 6)}, .build = attention, .number = 2},
    {"attention, causal", {IN(1, 5, 3), IN(1, 5, 3), IN(1, 5, 3)}, .build = attention, .number = 1,
     .axes = CAUSAL},
    {"attention, causal and masked", {IN(2, 5, 3), IN(2, 4, 3), IN(2, 4, 6)}, .build = attention,
     .number = 3, .axes = CAUSAL | MASKED},
    {"scan", {IN(4, 2, 3), IN(3, 3), IN(2, 3)}, .build = scan},
    {"scan from the end", {IN(3, 2, 3), IN(3, 3), IN(2, 3)}, .build = scan, .number = 1},
    {"scan of one step", {IN(1, 2, 3), IN(3, 3), IN(2, 3)}, .build = scan},

    /* A window is {rank, kernel, stride, dilation, before, after, groups, average}. */
    {"conv 1-D", {IN(2, 9, 3), IN(5, 3, 3), IN(5)}, .build = conv,
     .window = {1, {3}, {1}, {1}, {1}, {1}, 1}},
    {"conv 1-D, causal and dilated", {IN(2, 9, 2), IN(3, 2, 3)}, .build = conv,
     .window = {1, {3}, {1}, {2}, {4}, {0}, 1}},
    {"conv 1-D of a view", {IN(3, 2, 7), IN(2, 3, 2), IN(2)}, .build = conv_of_view,
     .window = {1, {2}, {3}, {1}, {0}, {0}, 1}},
    {"conv 2-D", {IN(2, 5, 4, 3), IN(4, 3, 3, 3), IN(4)}, .build = conv,
     .window = {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}},
    {"conv 2-D, strided and dilated", {IN(1, 8, 9, 2), IN(3, 2, 3, 2)}, .build = conv,
     .window = {2, {3, 2}, {2, 3}, {2, 2}, {0, 2}, {1, 0}, 1}},
    {"conv 2-D in groups", {IN(2, 4, 4, 4), IN(6, 2, 2, 3), IN(6)}, .build = conv,
     .window = {2, {2, 3}, {1, 2}, {1, 1}, {0, 1}, {1, 1}, 2}},
    {"conv 2-D, depthwise", {IN(2, 4, 4, 3), IN(3, 1, 3, 3)}, .build = conv,
     .window = {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 3}},
    {"conv 3-D", {IN(2, 3, 4, 5, 2), IN(3, 2, 2, 3, 2), IN(3)}, .build = conv,
     .window = {3, {2, 3, 2}, {1, 2, 1}, {1, 1, 2}, {1, 0, 0}, {0, 2, 1}, 1}},
    {"transposed conv 1-D, dilated", {IN(2, 4, 3), IN(3, 2, 3)}, .build = conv_transpose,
     .window = {1, {3}, {1}, {2}, {1}, {0}, 1}},
    {"transposed conv 2-D, lengthened", {IN(2, 3, 4, 3), IN(3, 5, 3, 2)}, .build = conv_transpose,
     .number = 1, .window = {2, {3, 2}, {2, 3}, {1, 1}, {1, 2}, {1, 2}, 1}},
    {"max pool 1-D, overlapping", {IN(2, 9, 3)}, .build = pool,
     .window = {1, {3}, {2}, {1}, {1}, {0}}},
    {"max pool 2-D", {IN(2, 5, 4, 5)}, .build = pool, .window = {2, {2, 2}, {2, 2}, {1, 1}}},
    {"max pool 3-D", {IN(1, 3, 4, 5, 2)}, .build = pool,
     .window = {3, {2, 3, 2}, {1, 2, 3}, {1, 1, 1}, {0, 1, 1}, {1, 1, 0}}},
    {"average pool 1-D", {IN(2, 9, 17)}, .build = pool,
     .window = {1, {2}, {3}, {1}, .average = true}},
    {"average pool 2-D, padded", {IN(2, 5, 4, 3)}, .build = pool,
     .window = {2, {3, 3}, {2, 1}, {1, 1}, {1, 0}, {1, 2}, .average = true}},
    {"average pool 3-D", {IN(1, 3, 4, 5, 2)}, .build = pool,
     .window = {3, {2, 2, 3}, {1, 2, 2}, {1, 1, 1}, .average = true}},
};
/* clang-format on */

const int op_case_count = LK_COUNT(op_cases);
