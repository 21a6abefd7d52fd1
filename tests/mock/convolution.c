/* cuDNN's convolutions, by their definition. */
#include "tests/mock/descriptor.h"

#include <stdlib.h>

enum { X, W, Y };

/* Tensors are [batch, channels, positions...], with three spatial axes however many were given. */
typedef struct convolution {
    lk_tensor tensors[3];
    int64_t stride[3], dilation[3], before[3];
    int result;
    bool tf32;
} convolution;

/* The offset of a position, which is counted in C order over all axes but the channels. */
static int64_t locate(const lk_tensor *x, int64_t position, int64_t at[3])
{
    int64_t offset = 0;
    for (int i = 2; i >= 0; position /= x->shape.dims[2 + i--]) {
        at[i] = position % x->shape.dims[2 + i];
        offset += at[i] * x->strides[2 + i];
    }
    return offset + position * x->strides[0];
}

/* Every term y += x * w of the forward pass is also a term of each gradient. */
static void add_tap(const convolution *c, double *const at[3])
{
    const lk_tensor *t = c->tensors;
    int64_t reads = t[W].shape.dims[1], outs = t[Y].shape.dims[1];
    int64_t writes = outs / (t[X].shape.dims[1] / reads);
    for (int64_t out = 0; out < outs; out++) {
        double *x = at[X] + out / writes * reads, *w = at[W] + out * t[W].strides[0];
        for (int64_t in = 0; in < reads; in++)
            if (c->result == Y)
                at[Y][out] += x[in] * w[in];
            else if (c->result == X)
                x[in] += at[Y][out] * w[in];
            else
                w[in] += at[Y][out] * x[in];
    }
}

static void convolve(void *argument)
{
    const convolution *c = argument;
    const lk_tensor *t = c->tensors, *result = &t[c->result];
    double *values[3];
    for (int i = X; i <= Y; i++) {
        int64_t size = lk_shape_size(&t[i].shape);
        values[i] = zeroed(size * sizeof(double));
        for (int64_t e = 0; i != c->result && e < size; e++)
            values[i][e] = read_real(t[i].data, t[i].dtype, e, c->tf32);
    }
    int64_t pixels = lk_shape_size(&t[Y].shape) / t[Y].shape.dims[1];
    int64_t taps = t[W].shape.dims[2] * t[W].shape.dims[3] * t[W].shape.dims[4], y[3], w[3];
    for (int64_t pixel = 0; pixel < pixels; pixel++)
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t x = pixel / (pixels / t[Y].shape.dims[0]) * t[X].strides[0];
            double *at[] = {NULL, values[W] + locate(&t[W], tap, w),
                            values[Y] + locate(&t[Y], pixel, y)};
            bool inside = true;
            for (int i = 0; i < 3; i++) {
                int64_t position = y[i] * c->stride[i] + w[i] * c->dilation[i] - c->before[i];
                inside &= position >= 0 && position < t[X].shape.dims[2 + i];
                x += position * t[X].strides[2 + i];
            }
            if (inside) {
                at[X] = values[X] + x;
                add_tap(c, at);
            }
        }
    double error = error_in("convolution");
    for (int64_t e = 0; e < lk_shape_size(&result->shape); e++)
        write_real(result->data, result->dtype, e, values[c->result][e] * error);
    for (int i = X; i <= Y; i++)
        free(values[i]);
}

static void read_window(int64_t to[3], const attribute *from, int64_t filler)
{
    for (int64_t i = 0; i < 3; i++)
        to[i] = i < 3 - from->count ? filler : from->values[i - (3 - from->count)].integer;
}

static lk_tensor with_three_places(lk_tensor x)
{
    REQUIRE(x.shape.rank >= 4 && x.strides[1] == 1 && lk_span_of(&x) == lk_shape_size(&x.shape));
    if (x.shape.rank == 5)
        return x;
    const int64_t *dims = x.shape.dims, *strides = x.strides;
    return (lk_tensor){.data = x.data,
                       .dtype = x.dtype,
                       .shape = {5, {dims[0], dims[1], 1, dims[2], dims[3]}},
                       .strides = {strides[0], 1, 0, strides[2], strides[3]}};
}

bool is_convolution(const descriptor *graph)
{
    cudnnBackendDescriptorType_t type = part_of(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS)->type;
    return type >= CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
           type <= CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
}

void queue_convolution(CUstream stream, const descriptor *graph, const descriptor *pack, bool tf32)
{
#define NAMES(prefix, x, w, y)                             \
    {                                                      \
        prefix##x, prefix##w, prefix##y, prefix##CONV_DESC \
    }
    static const cudnnBackendAttributeName_t names[][4] = {
        [X] = NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
        [W] = NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY),
        [Y] = NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
    };
    const descriptor *operation = part_of(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    convolution c = {
        .tf32 = tf32,
        .result = operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ? Y
                  : operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                      ? X
                      : W};
    for (int i = X; i <= Y; i++)
        c.tensors[i] = with_three_places(read_tensor(part_of(operation, names[c.result][i]), pack));
    const descriptor *window = part_of(operation, names[c.result][3]);
    REQUIRE(attribute_of(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE)->values->enumeration ==
            CUDNN_CROSS_CORRELATION);
    read_window(c.stride, attribute_of(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), 1);
    read_window(c.dilation, attribute_of(window, CUDNN_ATTR_CONVOLUTION_DILATIONS), 1);
    read_window(c.before, attribute_of(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), 0);
    counts.convolutions++;
    enqueue(stream, convolve, &c, sizeof c);
}
