/* Spectral convolutions, the layers of a Fourier neural operator. They keep few modes, so the
 * transform along an axis is a matmul by those rows of the DFT's matrix.
 *
 * The last axis is transformed first. A complex value then has its two parts right after the axis
 * that comes next, so each matmul reads what the one before it wrote, with no copy:
 *
 *     [batch, h, w, c]  ->  [batch, h, 2, modes, c]  ->  [batch, 2, 2 x modes, modes, c] */
#include "nn/layers/families.h"
#include "nn/layers/window.h"

#include <inttypes.h>

enum { MAX_SIZE_TIMES_MODES = 1 << 26 }; /* its matrix then takes gigabytes */

typedef struct spatial_axis {
    int64_t size, modes;
    int64_t kept; /* frequencies: 0 to modes - 1, and then -modes to -1 unless it is the last */
    bool is_last;
} spatial_axis;

/* [2 x kept, size] for the last axis, whose input is real, and [2 x kept, size x 2] for another. */
static lk_value dft_matrix(lk_graph *g, lk_dtype dtype, const spatial_axis *a)
{
    int64_t parts = a->is_last ? 1 : 2, columns = a->size * parts;
    double *real = lk_graph_alloc(g, 2 * a->kept, columns * sizeof *real);
    if (!real)
        return LK_NONE;
    double *imaginary = real + a->kept * columns;
    for (int64_t k = 0; k < a->kept; k++)
        for (int64_t j = 0, at = k * columns; j < a->size; j++, at += parts) {
            int64_t frequency = k < a->modes ? k : k - a->kept;
            double angle = -2 * M_PI * (double)(frequency * j % a->size) / (double)a->size;
            real[at] = cos(angle);
            imaginary[at] = sin(angle);
            if (!a->is_last) {
                real[at + 1] = -imaginary[at];
                imaginary[at + 1] = real[at];
            }
        }
    return lk_reshape(g, lk_table(g, dtype, real, 2 * a->kept * columns),
                      LK_SHAPE(2 * a->kept, columns));
}

/* The inverse is the adjoint over the number of positions. Along the last axis each frequency also
 * stands for its conjugate, but for 0 and the Nyquist frequency, which are their own. */
static lk_value scale_for_inverse(lk_graph *g, lk_value matrix, const spatial_axis *a,
                                  int64_t positions)
{
    double *factors = lk_graph_alloc(g, 2 * a->kept, sizeof *factors);
    if (!factors)
        return LK_NONE;
    for (int64_t k = 0; k < a->kept; k++)
        factors[k] = factors[a->kept + k] = (2 * k % a->size ? 2 : 1) / (double)positions;
    lk_value column = lk_table(g, matrix->dtype, factors, 2 * a->kept);
    return lk_mul(g, matrix, lk_reshape(g, column, LK_SHAPE(2 * a->kept, 1)));
}

/* The matrix times each [depth, width] that x's elements make up. */
static lk_value multiply_each(lk_graph *g, lk_value matrix, lk_value x, int64_t width)
{
    int64_t depth = lk_dim(matrix, 1), count = lk_size(x) / depth / width;
    return lk_matmul(g, lk_expand(g, matrix, lk_shape_batch(count, &matrix->shape)),
                     lk_reshape(g, x, LK_SHAPE(count, depth, width)), NULL);
}

/* The complex product of a spectrum [rows, 2, modes, in] and a weight [in, out, modes, 2]. One
 * matmul for each mode gives the four products of their parts. */
static lk_value mix_channels(lk_graph *g, lk_value spectrum, lk_value weight, int64_t rows)
{
    int64_t in = lk_dim(weight, 0), out = lk_dim(weight, 1);
    int64_t modes = lk_size(weight) / (2 * in * out);
    static const int modes_first[] = {1, 0, 2}, modes_third[] = {1, 2, 0, 3};
    spectrum = lk_permute(g, lk_reshape(g, spectrum, LK_SHAPE(2 * rows, modes, in)), modes_first);
    /* The one copy transposes each input channel's block, which stays in the cache. */
    weight = lk_copy(g, lk_transpose(g, lk_reshape(g, weight, LK_SHAPE(in, out, 2 * modes))));
    weight = lk_permute(g, lk_reshape(g, weight, LK_SHAPE(in, modes, 2 * out)), modes_first);
    lk_value products = lk_matmul(g, spectrum, weight, NULL);
    enum { RE_RE, RE_IM, IM_RE, IM_IM, COUNT };
    lk_value p[COUNT];
    lk_split(g, lk_reshape(g, products, LK_SHAPE(modes, rows, COUNT, out)), 2, COUNT, p);
    for (int i = 0; i < COUNT; i++)
        p[i] = lk_permute(g, p[i], modes_third);
    lk_value parts[] = {lk_sub(g, p[RE_RE], p[IM_IM]), lk_add(g, p[RE_IM], p[IM_RE])};
    return lk_concat(g, parts, LK_COUNT(parts), 1);
}

static lk_value convolve(lk_graph *g, lk_value x, lk_value weight, const spatial_axis *axes,
                         int rank)
{
    lk_value matrices[LK_WINDOW_RANK], y = x;
    int64_t later = 1; /* frequencies of the axes after the one at hand */
    for (int i = rank; i-- > 0; later *= axes[i].kept) {
        matrices[i] = dft_matrix(g, x->dtype, &axes[i]);
        y = multiply_each(g, matrices[i], y, later * lk_dim(weight, 0));
    }
    y = mix_channels(g, y, weight, lk_dim(x, 0));
    for (int i = 0; i < rank; i++) {
        later /= axes[i].kept;
        if (axes[i].is_last)
            matrices[i] =
                scale_for_inverse(g, matrices[i], &axes[i], lk_size_of_axes(x, 1, 1 + rank));
        y = multiply_each(g, lk_transpose(g, matrices[i]), y, later * lk_dim(weight, 1));
    }
    lk_shape shape = x->shape;
    shape.dims[1 + rank] = lk_dim(weight, 1);
    return lk_reshape(g, y, shape);
}

static lk_value spectral_conv(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    int rank = lk_spatial_rank(c, x);
    int64_t in = lk_dim(x, -1), out = lk_get_integer(c->options, "channels");
    int64_t modes[LK_WINDOW_RANK] = {0};
    lk_read_each(c, "modes", rank, modes);
    spatial_axis axes[LK_WINDOW_RANK] = {0};
    lk_shape shape = LK_SHAPE(in, out);
    for (int i = 0; i < rank; i++) {
        bool is_last = i == rank - 1;
        int64_t size = lk_dim(x, 1 + i), most = size / 2 + is_last;
        if (modes[i] > most)
            return lk_graph_fail(g,
                                 "%" PRId64 " modes do not fit axis %d of its input %s, which has "
                                 "at most %" PRId64,
                                 modes[i], i, lk_example_text(x).text, most);
        if (modes[i] > MAX_SIZE_TIMES_MODES / size)
            return lk_graph_fail(g, "too many 'modes': the limit is 2^26 over the size of an axis");
        axes[i] = (spatial_axis){size, modes[i], is_last ? modes[i] : 2 * modes[i], is_last};
        shape.dims[shape.rank++] = axes[i].kept;
    }
    shape.dims[shape.rank++] = 2;
    double middle = 0.5 / (double)in / (double)out;
    lk_init init = {.constant = middle, .bound = middle, .fan_in = in, .fan_out = out};
    lk_value weight = lk_layer_parameter(c, "weight", LK_WEIGHT, shape, init);
    lk_value bias = lk_layer_bias(c, out, 0);
    if (g->status != LK_OK)
        return LK_NONE;

    /* A sum over a whole grid would overflow f16. PyTorch does not autocast an FFT either. */
    lk_dtype autocast = g->autocast;
    g->autocast = LK_F32;
    lk_value y = convolve(g, x, weight, axes, rank);
    g->autocast = autocast;
    c->mask = NULL;
    return bias ? lk_add(g, y, bias) : y;
}

static const lk_option options[] = {
    {"channels", LK_INTEGER, .required = true, .min = 1, .help = "of its output"},
    {"modes", LK_INTEGERS, .required = true, .min = 1,
     .help = "m, for all axes or each: it keeps the frequencies 0 to m - 1 of the last axis, and "
             "-m to m - 1 of the others"},
    {LK_BIAS_OPTION},
    {0},
};

/* clang-format off */
#define SPECTRAL_CONV                                                                              \
    .build = spectral_conv, .features = LK_SLIDING_WINDOW,                                         \
    .help = "`weight [in, out, 2 * modes..., modes, 2]`, with real and imaginary parts last, and " \
            "`bias`",                                                                              \
    .math = "y = irfftn(z) + bias, where z[k, o] = sum over i of weight[i, o, k] * rfftn(x)[k, i] "\
            "at the frequencies k that it keeps, and 0 at the others",                             \
    .shapes = "[n..., in] -> [n..., channels]"
/* clang-format on */

const lk_layer_type lk_spectral_layers[] = {
    {{"spectral_conv1d", options}, SPECTRAL_CONV, .axes = 2},
    {{"spectral_conv2d", options}, SPECTRAL_CONV, .axes = 3},
    {{"spectral_conv3d", options}, SPECTRAL_CONV, .axes = 4},
    {.kind = {0}},
};
