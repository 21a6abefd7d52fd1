/* A host program's threads and its own CUDA context, beside a trainer on a GPU. */
#include "core/base/library.h"
#include "lockstep/lockstep.h"
#include "tests/support/test.h"

#include <pthread.h>

static const char job[] = "data: {train: {x: {shape: [4]}}}\n"
                          "layers: [{type: dense, units: 4}]\n"
                          "losses: [{type: mse, target: x}]\n"
                          "train: {optimizer: {type: sgd, lr: 0.1}}";

/* The driver's functions, with its handles as plain pointers. */
static struct {
    int (*retain)(void **context, int gpu);
    int (*push)(void *context);
    int (*get_current)(void **context);
} driver;

typedef struct host {
    lk_trainer *trainer;
    lk_examples batch;
    double losses[4];
    int steps;
} host;

static void *step(void *argument)
{
    host *h = argument;
    double *loss = &h->losses[h->steps++];
    if (lk_trainer_step(h->trainer, &h->batch, 1, loss) != LK_OK)
        *loss = NAN;
    return NULL;
}

static void any_thread_may_step_and_the_hosts_context_stays(void)
{
    static const char *const names[] = {"cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2",
                                        "cuCtxGetCurrent", NULL};
    if (!tests_a_gpu())
        skip();
    lk_world *world = NULL;
    lk_workspace *w = NULL;
    void *own = NULL, *current = NULL;
    assert_ok(lk_library_load(&(lk_library){"the driver", "libcuda.so.1", names, &driver}));
    if (driver.retain(&own, 1) != 0) /* there is no second GPU */
        skip();
    assert_int_equal(driver.push(own), 0);
    assert_ok(lk_world_alone(&world));
    assert_ok(lk_workspace_create(1, &w));
    host h = {.batch = {"x", lk_tensor_normal(w, LK_F32, LK_SHAPE(8, 4), 0)}};
    assert_ok(lk_trainer_from_text(world, &(lk_resources){"cuda"}, job, NULL, 0, &h.trainer));
    step(&h);
    while (h.steps < LK_COUNT(h.losses)) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, step, &h), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
        assert_true(h.losses[h.steps - 1] < h.losses[h.steps - 2]);
    }
    lk_trainer_free(h.trainer);
    assert_int_equal(driver.get_current(&current), 0);
    assert_ptr_equal(current, own);
    lk_workspace_free(w);
    lk_world_close(world);
}

int main(void)
{
    TEST(any_thread_may_step_and_the_hosts_context_stays);
    return run_added_tests();
}
