/* cuDNN's fused attention, by its definition. The graph is not interpreted op by op: its tensors
 * are known by the ids that core/cuda/flash.cpp gives them, and a causal mask by its indices. */
#include "tests/mock/descriptor.h"

#include "core/cuda/flash.h"

#include <math.h>
#include <stdlib.h>

/* Tensors are [batch, heads, time, width], by their ids. */
typedef struct attention {
    lk_tensor tensors[LK_FLASH_IDS];
    double scale;
    bool causal;
} attention;

/* One head of one example. */
typedef struct head {
    const attention *a;
    int64_t example, number;
} head;

static int64_t offset_of(head h, int id, int64_t time, int64_t i)
{
    const int64_t *strides = h.a->tensors[id].strides;
    return h.example * strides[0] + h.number * strides[1] + time * strides[2] + i * strides[3];
}

static double get(head h, int id, int64_t time, int64_t i)
{
    const lk_tensor *x = &h.a->tensors[id];
    return read_real(x->data, x->dtype, offset_of(h, id, time, i), false);
}

static void put(head h, int id, int64_t time, int64_t i, double value)
{
    const lk_tensor *x = &h.a->tensors[id];
    write_real(x->data, x->dtype, offset_of(h, id, time, i), value);
}

static int64_t dim(head h, int id, int axis)
{
    return h.a->tensors[id].shape.dims[axis];
}

static double dot(head h, int one, int64_t time, int other, int64_t other_time)
{
    double sum = 0;
    for (int64_t i = 0; i < dim(h, one, 3); i++)
        sum += get(h, one, time, i) * get(h, other, other_time, i);
    return sum;
}

static double score(head h, int64_t query, int64_t key)
{
    return h.a->causal && key > query ? -INFINITY
                                      : h.a->scale * dot(h, LK_FLASH_Q, query, LK_FLASH_K, key);
}

/* result = weights x factor, with the weights [queries, keys] transposed or not. */
static void mix(head h, int result, const double *weights, bool transposed, int factor)
{
    int64_t keys = dim(h, LK_FLASH_K, 2);
    double error = error_in("attention");
    for (int64_t row = 0; row < dim(h, result, 2); row++)
        for (int64_t i = 0; i < dim(h, result, 3); i++) {
            double sum = 0;
            for (int64_t k = 0; k < dim(h, factor, 2); k++)
                sum += weights[transposed ? k * keys + row : row * keys + k] * get(h, factor, k, i);
            put(h, result, row, i, sum * error);
        }
}

static void attend_in(head h, double *weights)
{
    int64_t queries = dim(h, LK_FLASH_Q, 2), keys = dim(h, LK_FLASH_K, 2);
    bool backward = h.a->tensors[LK_FLASH_DY].data;
    for (int64_t q = 0; q < queries; q++) {
        double total = 0, *row = weights + q * keys;
        for (int64_t k = 0; k < keys; k++)
            total += exp(row[k] = score(h, q, k));
        if (!backward)
            put(h, LK_FLASH_STATISTICS, q, 0, log(total));
        for (int64_t k = 0; k < keys; k++)
            row[k] = exp(row[k] - get(h, LK_FLASH_STATISTICS, q, 0));
    }
    if (!backward) {
        mix(h, LK_FLASH_Y, weights, false, LK_FLASH_V);
        return;
    }
    mix(h, LK_FLASH_DV, weights, true, LK_FLASH_DY);
    for (int64_t q = 0; q < queries; q++) {
        double mean = dot(h, LK_FLASH_DY, q, LK_FLASH_Y, q);
        for (int64_t k = 0; k < keys; k++)
            weights[q * keys + k] *= h.a->scale * (dot(h, LK_FLASH_DY, q, LK_FLASH_V, k) - mean);
    }
    mix(h, LK_FLASH_DQ, weights, false, LK_FLASH_K);
    mix(h, LK_FLASH_DK, weights, true, LK_FLASH_Q);
}

static void attend(void *argument)
{
    head h = {argument};
    double *weights = zeroed(dim(h, LK_FLASH_Q, 2) * dim(h, LK_FLASH_K, 2) * sizeof *weights);
    for (h.example = 0; h.example < dim(h, LK_FLASH_Q, 0); h.example++)
        for (h.number = 0; h.number < dim(h, LK_FLASH_Q, 1); h.number++)
            attend_in(h, weights);
    free(weights);
}

static void take_tensor(attention *a, const descriptor *tensor, const descriptor *pack)
{
    int64_t id = attribute_of(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID)->values->integer;
    if (id == LK_FLASH_SCALE) {
        a->scale = *(const float *)address_of(tensor, pack);
    } else if (id >= LK_FLASH_Q && id < LK_FLASH_IDS) {
        lk_tensor x = read_tensor(tensor, pack);
        if (x.strides[3] != 1) /* the front end transposes k and v for its matmuls */
            x = (lk_tensor){
                .data = x.data,
                .dtype = x.dtype,
                .shape = {4, {x.shape.dims[0], x.shape.dims[1], x.shape.dims[3], x.shape.dims[2]}},
                .strides = {x.strides[0], x.strides[1], x.strides[3], x.strides[2]}};
        a->tensors[id] = x;
    }
}

void queue_attention(CUstream stream, const descriptor *graph, const descriptor *pack)
{
    attention a = {0};
    const attribute *operations = attribute_of(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    for (int64_t i = 0; i < operations->count; i++)
        for (const attribute *of = operations->values[i].part->attributes; of; of = of->next) {
            const descriptor *part =
                of->type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? of->values->part : NULL;
            if (part && part->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                take_tensor(&a, part, pack);
            if (part && part->type == CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                a.causal |= attribute_of(part, CUDNN_ATTR_POINTWISE_MODE)->values->enumeration ==
                            CUDNN_POINTWISE_GEN_INDEX;
        }
    counts.attentions++;
    enqueue(stream, attend, &a, sizeof a);
}
