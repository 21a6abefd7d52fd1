/* Takes training steps of a small model on the GPU and on the CPU, and compares them. As in
 * training, the first step launches its kernels, the second captures a graph and the third replays
 * it. The third has the values of the first, and must give bitwise identical results. */
#include "core/base/random.h"
#include "core/cpu/open.h"
#include "core/cuda/gpu.h"
#include "core/cuda/self_test_model.h"
#include "core/plan/plan.h"

#include <math.h>
#include <string.h>

enum { STEPS = 3 };
enum { INPUT, WEIGHT, OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT, TENSORS };
static const char *const tensor_names[TENSORS] = {"input", "updated weight", "output",
                                                  "input's gradient", "weight's gradient"};

/* The model on one device. A branch that is left out has no tensors. */
typedef struct replica {
    lk_device *device;
    lk_graph g;
    lk_value tensors[LK_TEST_BRANCHES][TENSORS];
    lk_plan *plan;
} replica;

typedef struct self_test {
    lk_dtype dtype;
    double tolerance; /* of an element, as a share of its tensor's largest */
    bool has_cudnn;
    lk_region region;
    replica gpu, cpu;
    const void *launched[LK_TEST_BRANCHES][TENSORS]; /* the GPU's results of step 1 */
} self_test;

static int64_t bytes_of(lk_value x)
{
    return lk_size(x) * lk_dtypes[x->dtype].size;
}

static lk_status allocate(replica *r, lk_dtype dtype, lk_shape shape, lk_value *tensor)
{
    void *memory = NULL;
    LK_TRY(lk_device_allocate(r->device, lk_shape_size(&shape) * lk_dtypes[dtype].size, &memory));
    *tensor = lk_input(&r->g, memory, dtype, shape);
    if (r->g.status != LK_OK)
        lk_device_release(r->device, memory);
    return r->g.status;
}

static lk_status add_branch(replica *r, lk_dtype dtype, const lk_test_branch *branch, lk_value *t)
{
    lk_graph *g = &r->g;
    lk_value gradients[] = {LK_NONE, LK_NONE};
    LK_TRY(allocate(r, dtype, branch->input, &t[INPUT]));
    LK_TRY(allocate(r, dtype, branch->weight, &t[WEIGHT]));
    lk_value y = branch->build(g, t[INPUT], t[WEIGHT]);
    lk_value loss = lk_mul(g, y, lk_add_scalar(g, lk_test_noise(g, dtype, y->shape), -0.5));
    lk_pull_back(g, loss, lk_expand(g, lk_like(g, loss, 1), loss->shape), t, 2, gradients);
    lk_value results[] = {y, gradients[INPUT], gradients[WEIGHT]};
    for (int i = 0; i < LK_COUNT(results); i++) {
        LK_TRY(allocate(r, dtype, results[i]->shape, &t[OUTPUT + i]));
        lk_assign(g, t[OUTPUT + i], results[i]);
    }
    lk_assign(g, t[WEIGHT], lk_sub(g, t[WEIGHT], t[WEIGHT_GRADIENT]));
    return g->status;
}

static lk_status plan(const self_test *test, replica *r)
{
    r->g = (lk_graph){.attention = &r->device->attention, .alone = true};
    if (lk_is_half(test->dtype))
        r->g.autocast = test->dtype;
    for (int b = 0; b < LK_TEST_BRANCHES; b++)
        if (test->has_cudnn || !lk_test_branches[b].needs_cudnn)
            LK_TRY(add_branch(r, lk_dtypes[test->dtype].compute_type, &lk_test_branches[b],
                              r->tensors[b]));
    return lk_plan_create(r->device, &r->g, &r->plan);
}

/* Uniform in [-1, 1). */
static lk_status upload_random(self_test *test, replica *r, lk_value x, int seed)
{
    void *values = lk_region_alloc(&test->region, bytes_of(x), 1);
    for (int64_t i = 0; values && i < lk_size(x); i++)
        lk_write_real(values, x->dtype, i, (float)(lk_philox(seed, 0, i) >> 40) * 0x1p-23F - 1);
    return values ? lk_device_upload(r->device, x->address, values, bytes_of(x)) : LK_NO_MEMORY;
}

static lk_status run_step(self_test *test, replica *r, int step)
{
    for (int b = 0; b < LK_TEST_BRANCHES; b++)
        for (int i = INPUT; i <= WEIGHT && r->tensors[b][i]; i++)
            LK_TRY(upload_random(test, r, r->tensors[b][i], 2 * (step % 2) + i));
    return lk_plan_run(r->plan);
}

static double relative_error(lk_value expected, const void *actual)
{
    double largest = 0, worst = 0;
    for (int64_t i = 0; i < lk_size(expected); i++) {
        double value = lk_read_element(expected->address, expected->dtype, i);
        double distance = fabs(lk_read_element(actual, expected->dtype, i) - value);
        largest = fmax(largest, fabs(value));
        worst = isnan(distance) ? INFINITY : fmax(worst, distance);
    }
    return worst / largest;
}

static lk_status compare(self_test *test, int step, int b, int i)
{
    const lk_test_branch *branch = &lk_test_branches[b];
    lk_value x = test->gpu.tensors[b][i];
    void *actual = lk_region_alloc(&test->region, bytes_of(x), 1);
    if (!actual)
        return LK_NO_MEMORY;
    LK_TRY(lk_device_download(test->gpu.device, actual, x->address, bytes_of(x)));
    if (step == 1)
        test->launched[b][i] = actual;
    double error = relative_error(test->cpu.tensors[b][i], actual);
    if (step == 1 && !(error <= test->tolerance))
        return lk_fail(LK_FAILED,
                       "in %s, the %s differs from the CPU's by %.3g, where %.3g is allowed; try "
                       "LOCKSTEP_DEBUG=%s",
                       branch->family, tensor_names[i], error, test->tolerance, branch->bypass);
    if (!(error <= test->tolerance) ||
        (step == STEPS && memcmp(actual, test->launched[b][i], bytes_of(x)) != 0))
        return lk_fail(LK_FAILED,
                       "kernels that are right when launched one by one give another %s at step "
                       "%d, in %s; try LOCKSTEP_DEBUG=no_graphs",
                       tensor_names[i], step, branch->family);
    return LK_OK;
}

/* On a device of its own, so that the job gets neither this arena nor these warnings. */
static lk_status run(self_test *test, const lk_gpu *gpu)
{
    LK_TRY(lk_cpu_open(1, &test->cpu.device));
    LK_TRY(lk_cuda_open(gpu->number, &test->gpu.device));
    test->gpu.device->tf32 = gpu->device.tf32;
    ((lk_gpu *)test->gpu.device)->debug.strict = false;
    LK_TRY(plan(test, &test->gpu));
    LK_TRY(plan(test, &test->cpu));
    for (int step = 1; step <= STEPS; step++) {
        LK_TRY(run_step(test, &test->gpu, step));
        LK_TRY(run_step(test, &test->cpu, step));
        for (int b = 0; b < LK_TEST_BRANCHES; b++)
            for (int i = 0; i < TENSORS && test->gpu.tensors[b][i]; i++)
                LK_TRY(compare(test, step, b, i));
    }
    return LK_OK;
}

static void close_replica(replica *r)
{
    lk_plan_free(r->plan);
    for (int b = 0; b < LK_TEST_BRANCHES; b++)
        for (int i = 0; i < TENSORS && r->tensors[b][i]; i++)
            lk_device_release(r->device, r->tensors[b][i]->address);
    lk_graph_free(&r->g);
    lk_device_close(r->device);
}

/* The description holds the switches. */
static char *cache_key(self_test *test, const lk_gpu *gpu)
{
    int driver = 0, major = 0, minor = 0;
    unsigned long long uuid[2];
    lk_driver.cuDriverGetVersion(&driver);
    lk_nvrtc.nvrtcVersion(&major, &minor);
    memcpy(uuid, gpu->device.identity, sizeof uuid);
    return lk_region_format(&test->region,
                            "build %s passes in %s, tf32 %d, unfused %d, on %s %llx-%llx with "
                            "driver %d in %s, NVRTC %d.%d, "
                            "cuBLASLt %zu and cuDNN %zu",
                            lk_build_id().text, lk_dtypes[test->dtype].name, gpu->device.tf32,
                            gpu->device.unfused, gpu->device.description.text, uuid[0], uuid[1],
                            driver, lk_library_path(lk_driver.cuInit).text, major, minor,
                            lk_cublas.cublasLtGetVersion(),
                            test->has_cudnn ? lk_cudnn.cudnnGetVersion() : 0);
}

/* Several times what rounding explains, since the libraries may use Winograd's or Fourier's forms.
 */
static double tolerance_for(lk_dtype dtype, bool tf32)
{
    if (dtype == LK_F64)
        return 1e-10;
    if (dtype == LK_BF16)
        return 0x1p-4;
    return dtype == LK_F16 || tf32 ? 0x1p-6 : 1e-3;
}

lk_status lk_gpu_self_test(lk_device *device, lk_dtype dtype, bool trusts_cache)
{
    lk_gpu *gpu = (lk_gpu *)device;
    self_test test = {dtype, tolerance_for(dtype, device->tf32),
                      .has_cudnn = lk_library_load(&lk_cudnn_library) == LK_OK};
    const char *key = cache_key(&test, gpu);
    lk_status status = key ? LK_OK : LK_NO_MEMORY;
    if (key && !(trusts_cache && lk_gpu_cache_read(gpu, &test.region, key))) {
        status = run(&test, gpu);
        if (status == LK_OK) {
            status = lk_gpu_cache_write(gpu, &test.region, key, key, strlen(key));
        } else {
            lk_set_message("%s fails its self-test in %s: %s; --device cpu avoids the GPU",
                           device->description.text, lk_dtypes[dtype].name, lk_error_message());
            lk_gpu_cache_remove(&test.region, key); /* an earlier pass */
        }
    }
    close_replica(&test.gpu);
    close_replica(&test.cpu);
    lk_region_free(&test.region);
    return status;
}
