#include "tests/support/rig.h"

#include "core/cpu/open.h"
#include "core/cuda/open.h"

static rig open_on(lk_status (*open)(int number, lk_device **device), int number)
{
    rig r = {.g = lk_region_alloc(&test_region, 1, sizeof *r.g)};
    assert_non_null(r.g);
    assert_ok(open(number, &r.device));
    r.device->unfused = r.device->poison = r.device->interprets =
        false; /* whatever LOCKSTEP_DEBUG says */
    r.g->attention = &r.device->attention;
    return r;
}

rig rig_open(int threads)
{
    return tests_a_gpu() ? open_on(lk_cuda_open, 0) : open_on(lk_cpu_open, threads);
}

rig rig_open_reference(void)
{
    rig r = open_on(lk_cpu_open, 1);
    r.device->unfused = r.device->interprets = true;
    r.g->attention = NULL;
    return r;
}

void rig_close(rig *r)
{
    lk_plan_free(r->plan);
    lk_graph_free(r->g);
    for (int i = 0; i < r->buffer_count; i++)
        lk_device_release(r->device, r->buffers[i]);
    lk_device_close(r->device);
}

static int64_t bytes_of(lk_value x)
{
    return lk_size(x) * lk_dtypes[x->dtype].size;
}

/* Of a value that the type holds exactly. */
static uint16_t half_bits(double value, lk_dtype dtype)
{
    int fraction_bits = dtype == LK_F16 ? 10 : 7, bias = dtype == LK_F16 ? 15 : 127;
    int exponent = (int)fmin(fmax(logb(value), 1 - bias), bias + 1);
    double significand = isinf(value) ? 1 : isnan(value) ? 1.5 : ldexp(fabs(value), -exponent);
    exponent = isnan(value) ? bias + 1 : exponent;
    int bits = (int)ldexp(exponent + bias - 1 + significand, fraction_bits);
    return (uint16_t)(signbit(value) ? bits | 0x8000 : bits);
}

static void write_element(void *data, lk_dtype dtype, int64_t index, double value)
{
    if (dtype == LK_F32) {
        ((float *)data)[index] = (float)value;
        return;
    }
    if (dtype == LK_F64) {
        ((double *)data)[index] = value;
        return;
    }
    if (lk_is_half(dtype)) {
        ((uint16_t *)data)[index] = half_bits(value, dtype);
        return;
    }
    uint64_t bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    switch (lk_dtypes[dtype].size) {
    case 1: ((uint8_t *)data)[index] = (uint8_t)bits; break;
    case 2: ((uint16_t *)data)[index] = (uint16_t)bits; break;
    case 4: ((uint32_t *)data)[index] = (uint32_t)bits; break;
    default: ((uint64_t *)data)[index] = bits;
    }
}

void rig_write(rig *r, lk_value input, const double *values)
{
    int64_t count = lk_size(input);
    void *staged = memset(zeros(count), 0xFF, bytes_of(input));
    for (int64_t i = 0; values && i < count; i++)
        write_element(staged, input->dtype, i, values[i]);
    assert_ok(lk_device_upload(r->device, input->address, staged, bytes_of(input)));
}

lk_value rig_input(rig *r, lk_dtype dtype, lk_shape shape, const double *values)
{
    void *memory = NULL;
    assert_ok(r->g->status);
    assert_ok(
        lk_device_allocate(r->device, lk_shape_size(&shape) * lk_dtypes[dtype].size, &memory));
    r->buffers = lk_region_grow(&test_region, r->buffers, r->buffer_count, sizeof memory);
    assert_non_null(r->buffers);
    r->buffers[r->buffer_count++] = memory;
    lk_value input = lk_input(r->g, memory, dtype, shape);
    rig_write(r, input, values);
    return input;
}

lk_value rig_keep(rig *r, lk_value x)
{
    lk_value kept = rig_input(r, x->dtype, x->shape, NULL);
    lk_assign(r->g, kept, x);
    return kept;
}

static void collect_gradient(void *gradients, int index, lk_value gradient)
{
    ((lk_value *)gradients)[index] = gradient;
}

void rig_keep_gradients(rig *r, lk_value y, const lk_value *wrt, int count, lk_value *kept)
{
    memset((void *)kept, 0, count * sizeof(lk_value));
    lk_backward(r->g, y, wrt, count, collect_gradient, (void *)kept);
    assert_ok(r->g->status);
    for (int i = 0; i < count; i++) {
        if (!kept[i] || kept[i]->dtype != wrt[i]->dtype ||
            !lk_shape_equal(&kept[i]->shape, &wrt[i]->shape))
            fail_test("input %d has no gradient of its own type and shape", i);
        kept[i] = rig_keep(r, kept[i]);
    }
}

void rig_run(rig *r)
{
    if (!r->plan)
        assert_ok(lk_plan_create(r->device, r->g, &r->plan));
    assert_ok(lk_plan_run(r->plan));
}

double *rig_read(rig *r, lk_value input)
{
    int64_t count = lk_size(input);
    double *staged = zeros(count), *values = zeros(count);
    assert_ok(lk_device_download(r->device, staged, input->address, bytes_of(input)));
    for (int64_t i = 0; i < count; i++)
        values[i] = lk_read_element(staged, input->dtype, i);
    return values;
}

double *rig_evaluate(rig *r, lk_value x)
{
    lk_value kept = rig_keep(r, x);
    lk_plan_free(r->plan);
    r->plan = NULL;
    rig_run(r);
    r->g->count--; /* the assignment, so that later runs do not repeat its work */
    return rig_read(r, kept);
}

int kernel_count(const rig *r)
{
    int count = 0;
    lk_plan_kernels(r->plan, &count);
    return count;
}
