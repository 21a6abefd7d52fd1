/* Convolution and pooling, with their gradients, against loops over their definitions. */
#include "tests/support/rig.h"

typedef struct geometry {
    int64_t batch, places[LK_WINDOW_RANK], channels, filters;
    lk_window window;
    bool by_winograd; /* which rounds even small integers */
} geometry;

/* A kernel's operands and results, in the layouts of core/graph/ops.h. */
typedef struct arrays {
    double *x, *weight, *bias, *y;
    double *dx, *dweight, *dbias, *dy;
} arrays;

static int64_t product(const int64_t *sizes, int count)
{
    int64_t result = 1;
    for (int i = 0; i < count; i++)
        result *= sizes[i];
    return result;
}

static int64_t places_out(const geometry *s, int axis)
{
    const lk_window *w = &s->window;
    int64_t reach = w->dilation[axis] * (w->kernel[axis] - 1) + 1;
    return (s->places[axis] + w->before[axis] + w->after[axis] - reach) / w->stride[axis] + 1;
}

static lk_shape image_shape(const geometry *s, bool out)
{
    lk_shape shape = {s->window.rank + 2, {s->batch}};
    for (int axis = 0; axis < s->window.rank; axis++)
        shape.dims[1 + axis] = out ? places_out(s, axis) : s->places[axis];
    shape.dims[shape.rank - 1] = out ? s->filters : s->channels;
    return shape;
}

/* The place of x that a tap of a place of y reads, both counted over the batch; -1 in padding. */
static int64_t source_of(const geometry *s, int64_t place, int64_t tap)
{
    const lk_window *w = &s->window;
    int64_t source = 0, step = 1;
    for (int axis = w->rank - 1; axis >= 0; axis--) {
        int64_t at = place % places_out(s, axis) * w->stride[axis] +
                     tap % w->kernel[axis] * w->dilation[axis] - w->before[axis];
        if (at < 0 || at >= s->places[axis])
            return -1;
        source += at * step;
        step *= s->places[axis];
        place /= places_out(s, axis);
        tap /= w->kernel[axis];
    }
    return source + place * step;
}

static void convolve_place(const geometry *s, int64_t place, const arrays *a)
{
    int64_t taps = product(s->window.kernel, s->window.rank);
    int64_t reads = s->channels / s->window.groups, writes = s->filters / s->window.groups;
    double *y = a->y + place * s->filters, *dy = a->dy + place * s->filters;
    for (int64_t f = 0; f < s->filters; f++) {
        y[f] = a->bias[f];
        a->dbias[f] += dy[f];
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t source = source_of(s, place, tap);
        for (int64_t f = 0; source >= 0 && f < s->filters; f++)
            for (int64_t c = 0, first = source * s->channels + f / writes * reads; c < reads; c++) {
                int64_t w = (f * reads + c) * taps + tap;
                y[f] += a->x[first + c] * a->weight[w];
                a->dx[first + c] += dy[f] * a->weight[w];
                a->dweight[w] += dy[f] * a->x[first + c];
            }
    }
}

static void pool_element(const geometry *s, int64_t element, const arrays *a)
{
    int64_t taps = product(s->window.kernel, s->window.rank), winner = -1;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t source = source_of(s, element / s->channels, tap);
        int64_t at = source * s->channels + element % s->channels;
        if (source >= 0 && s->window.average) {
            a->y[element] += a->x[at] / (double)taps;
            a->dx[at] += a->dy[element] / (double)taps;
        } else if (source >= 0 && (winner < 0 || a->x[at] > a->x[winner])) {
            winner = at;
        }
    }
    if (!s->window.average)
        a->y[element] = winner < 0 ? -INFINITY : a->x[winner];
    if (winner >= 0)
        a->dx[winner] += a->dy[element];
}

static arrays random_images(const geometry *s)
{
    lk_shape in = image_shape(s, false), out = image_shape(s, true);
    note_case("%s to %s", lk_shape_text(in).text, lk_shape_text(out).text);
    return (arrays){.x = random_small_integers(lk_shape_size(&in)),
                    .dx = zeros(lk_shape_size(&in)),
                    .y = zeros(lk_shape_size(&out)),
                    .dy = random_small_integers(lk_shape_size(&out))};
}

/* Winograd's errors follow the size of a typical result, not that of each. */
static void assert_near(const double *actual, const double *expected, int64_t count,
                        double tolerance, bool by_winograd)
{
    if (!by_winograd) {
        assert_close(actual, expected, count, tolerance);
        return;
    }
    double *errors = zeros(count), squares = 0;
    for (int64_t i = 0; i < count; i++) {
        errors[i] = actual[i] - expected[i];
        squares += expected[i] * expected[i];
    }
    assert_close(errors, zeros(count), count, 2e-5 * sqrt(squares / (double)count));
}

static void compare(rig *r, const geometry *s, lk_value y, const lk_value *inputs, const arrays *a)
{
    int count = a->weight ? 3 : 1;
    double tolerance = !s->window.average ? 0 : y->dtype == LK_F32 ? 1e-6 : 1e-14;
    lk_value dy = rig_input(r, y->dtype, image_shape(s, true), a->dy), gradients[3];
    assert_true(lk_shape_equal(&y->shape, &dy->shape));
    rig_keep_gradients(r, lk_mul(r->g, y, dy), inputs, count, gradients);
    bool rounds = s->by_winograd && y->dtype == LK_F32;
    assert_near(rig_evaluate(r, y), a->y, lk_size(y), tolerance, rounds);
    const double *expected[] = {a->dx, a->dweight, a->dbias};
    for (int i = 0; i < count; i++)
        assert_near(rig_read(r, gradients[i]), expected[i], lk_size(inputs[i]), tolerance, rounds);
}

static void check_conv(const geometry *s)
{
    lk_shape out = image_shape(s, true);
    lk_shape weight = {s->window.rank + 2, {s->filters, s->channels / s->window.groups}};
    memcpy(weight.dims + 2, s->window.kernel, sizeof s->window.kernel);
    arrays a = random_images(s);
    a.weight = random_small_integers(lk_shape_size(&weight));
    a.dweight = zeros(lk_shape_size(&weight));
    a.bias = random_small_integers(s->filters);
    a.dbias = zeros(s->filters);
    for (int64_t place = 0; place < product(out.dims, out.rank - 1); place++)
        convolve_place(s, place, &a);
    for (lk_dtype dtype = LK_F32; dtype <= LK_F64; dtype++) {
        rig r = rig_open(1);
        lk_value in[] = {rig_input(&r, dtype, image_shape(s, false), a.x),
                         rig_input(&r, dtype, weight, a.weight),
                         rig_input(&r, dtype, LK_SHAPE(s->filters), a.bias)};
        compare(&r, s, lk_conv(r.g, in[0], in[1], in[2], &s->window), in, &a);
        rig_close(&r);
    }
}

static void check_pool(const geometry *s)
{
    lk_shape out = image_shape(s, true);
    arrays a = random_images(s);
    for (int64_t element = 0; element < lk_shape_size(&out); element++)
        pool_element(s, element, &a);
    for (lk_dtype dtype = LK_F32; dtype <= LK_F64; dtype++) {
        rig r = rig_open(1);
        lk_value x = rig_input(&r, dtype, image_shape(s, false), a.x);
        compare(&r, s, lk_pool(r.g, x, &s->window), &x, &a);
        rig_close(&r);
    }
}

/* Strides and padding often exceed the kernel, and the batch is sometimes empty. */
static geometry random_geometry(int64_t most_dilation)
{
    geometry s = {.batch = random_integer(0, 4), .window.rank = (int)random_integer(1, 3)};
    lk_window *w = &s.window;
    for (int axis = 0; axis < w->rank; axis++) {
        w->kernel[axis] = random_integer(1, 6 - w->rank);
        w->stride[axis] = random_integer(1, 4);
        w->dilation[axis] = random_integer(1, most_dilation);
        w->before[axis] = random_integer(0, 5 - w->rank);
        w->after[axis] = random_integer(0, 5 - w->rank);
        int64_t least = w->dilation[axis] * (w->kernel[axis] - 1) + 1;
        s.places[axis] = lk_imax(1, least - w->before[axis] - w->after[axis]) +
                         random_integer(0, 40 / (int64_t)(w->rank * w->rank));
    }
    return s;
}

static void conv_on_random_geometries(void)
{
    for (int trial = 0; trial < count_trials(150); trial++) {
        geometry s = random_geometry(3);
        s.window.groups = random_integer(1, 3);
        s.channels = s.window.groups * random_integer(1, trial % 10 == 0 ? 70 : 5);
        s.filters = s.window.groups * random_integer(1, trial % 10 == 1 ? 70 : 5);
        check_conv(&s);
    }
}

static void depthwise_conv_on_random_geometries(void)
{
    for (int trial = 0; trial < count_trials(30); trial++) {
        geometry s = random_geometry(2);
        s.window.groups = s.channels = s.filters = random_integer(2, 70);
        check_conv(&s);
    }
}

static void conv_of_many_narrow_groups(void)
{
    for (int trial = 0; trial < count_trials(60); trial++) {
        geometry s = random_geometry(2);
        s.window.groups = random_integer(2, 20);
        s.channels = s.window.groups * random_integer(1, 10);
        s.filters = s.window.groups * random_integer(1, 10);
        check_conv(&s);
    }
}

static void conv_across_boxes_panels_and_chunks(void)
{
    static const geometry sizes[] = {
        /* An image of several boxes, and a row of several boxes */
        {2, {37, 29}, 3, 5, {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}},
        {3, {1301}, 2, 3, {1, {5}, {2}, {3}, {7}, {0}, 1}},
        /* Boxes of several examples, the last one short, in several chunks */
        {131, {5, 5}, 3, 17, {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}},
        /* Several panels both ways, and several slabs of depth */
        {1, {5, 4}, 131, 67, {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}},
        /* Bands of groups, the last one short; and depthwise, in several chunks */
        {90, {6, 6}, 26, 117, {2, {3, 2}, {1, 1}, {1, 1}, {1, 1}, {1, 0}, 13}},
        {90, {6, 6}, 19, 19, {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 19}},
        /* Boxes that shrink for the patch's sake */
        {2, {40, 60}, 96, 2, {2, {2, 2}, {3, 3}, {2, 2}, {0, 0}, {0, 0}, 2}},
        {2, {9, 13, 11}, 2, 4, {3, {3, 2, 3}, {1, 1, 1}, {1, 2, 1}, {1, 1, 1}, {1, 1, 1}, 2}},
    };
    for (int i = 0; i < LK_COUNT(sizes); i++)
        check_conv(&sizes[i]);
}

static void conv_by_winograd(void)
{
    static const geometry sizes[] = {
        /* Tiles that overhang, in several blocks and chunks */
        {21, {14, 19}, 13, 17, {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}, true},
        /* Several panels and shares both ways */
        {7, {7, 6}, 70, 83, {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}, true},
        /* No padding on one side, and on the other more than the kernel reaches */
        {3, {13, 10}, 32, 16, {2, {3, 3}, {1, 1}, {1, 1}, {0, 4}, {5, 0}, 1}, true},
        /* Layers */
        {2, {4, 8, 7}, 18, 12, {3, {3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 1}, true},
        {2, {5, 8, 9}, 16, 20, {3, {2, 3, 3}, {1, 1, 1}, {1, 1, 1}, {0, 1, 0}, {2, 1, 1}, 1}, true},
    };
    for (int i = 0; i < LK_COUNT(sizes); i++)
        check_conv(&sizes[i]);
}

/* Small integers tie all the time, which shows that the first maximum takes the gradient. */
static void pool_on_random_geometries(void)
{
    for (int trial = 0; trial < count_trials(100); trial++) {
        geometry s = random_geometry(1);
        s.window.average = trial % 2;
        s.channels = s.filters = random_integer(1, 35);
        check_pool(&s);
    }
}

static void pools_that_partition_the_image(void)
{
    for (int trial = 0; trial < 16; trial++) {
        int64_t side = 2 + trial / 8, padding = trial / 4 % 2, left_over = trial / 2 % 2;
        check_pool(
            &(geometry){2,
                        {3 * side - padding, 2 * side + left_over},
                        19,
                        19,
                        {2, {side, side}, {side, side}, {1, 1}, {padding}, .average = trial % 2}});
    }
}

/* A copy hides the ReLU from the pool, which then cannot go first. */
static void a_max_pool_goes_before_bias_and_relu(void)
{
    enum { Y = 2 };
    rig r = rig_open(1);
    lk_value in[] = {rig_input(&r, LK_F32, LK_SHAPE(2, 7, 5), random_small_integers(70)),
                     rig_input(&r, LK_F32, LK_SHAPE(5), random_small_integers(5))};
    lk_value results[2][3];
    for (int hidden = 0; hidden < 2; hidden++) {
        lk_value x = lk_relu(r.g, lk_add(r.g, in[0], in[1]));
        lk_value y =
            lk_pool(r.g, hidden ? lk_copy(r.g, x) : x, &(lk_window){1, {3}, {2}, {1}, {1}, {1}});
        assert_int_equal(y->mark != LK_RELU, hidden);
        rig_keep_gradients(&r, lk_square(r.g, lk_add_scalar(r.g, y, 1)), in, 2, results[hidden]);
        results[hidden][Y] = rig_keep(&r, y);
    }
    rig_run(&r);
    for (int i = 0; i <= Y; i++)
        assert_same(rig_read(&r, results[0][i]), rig_read(&r, results[1][i]),
                    lk_size(results[0][i]));
    rig_close(&r);
}

static void nan_wins_a_max_pool(void)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(1, 6, 1), (double[]){NAN, 1, 2, NAN, 3, 4});
    double expected[] = {NAN, NAN, 4};
    assert_same(rig_evaluate(&r, lk_pool(r.g, x, &(lk_window){1, {2}, {2}, {1}})), expected, 3);
    rig_close(&r);
}

static void a_pools_dilation_is_honoured_or_refused(void)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(1, 4, 1), (double[]){1, 2, 3, 4});
    lk_value y = lk_pool(r.g, x, &(lk_window){1, {2}, {1}, {2}});
    double expected[] = {3, 4};
    if (y == LK_NONE)
        assert_invalid(r.g->status, "dilat");
    else
        assert_same(rig_evaluate(&r, y), expected, 2);
    rig_close(&r);
}

int main(void)
{
    TEST_ON_EACH_ISA(conv_on_random_geometries);
    TEST_ON_EACH_ISA(depthwise_conv_on_random_geometries);
    TEST_ON_EACH_ISA(conv_of_many_narrow_groups);
    TEST_ON_EACH_ISA(conv_across_boxes_panels_and_chunks);
    TEST_ON_EACH_ISA(conv_by_winograd);
    TEST_ON_EACH_ISA(pool_on_random_geometries);
    TEST_ON_EACH_ISA(pools_that_partition_the_image);
    TEST(a_max_pool_goes_before_bias_and_relu);
    TEST_ON_EACH_ISA(nan_wins_a_max_pool);
    TEST(a_pools_dilation_is_honoured_or_refused);
    return run_added_tests();
}
