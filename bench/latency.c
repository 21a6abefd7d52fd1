/* How long one prediction of one example takes, on the network of surrogate.yaml. */
#include "core/base/clock.h"
#include "lockstep/lockstep.h"

#include <stdlib.h>

enum { CALLS = 20000, ROUNDS = 21 };

static const char job[] =
    "data: {train: {state: {shape: [16]}, response: {shape: [4]}}}\n"
    "layers: [{type: dense, units: 64, activation: tanh, repeat: 3}, {type: dense, units: 4}]\n"
    "losses: [{type: mse, target: response}]\n"
    "train: {optimizer: adamw}";

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static lk_status measure(lk_trainer *trainer, lk_workspace *w)
{
    lk_examples example = {"state", lk_tensor_normal(w, LK_F32, LK_SHAPE(1, 16), 0)};
    double microseconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double started = lk_now();
        for (int call = 0; call < CALLS; call++) {
            lk_workspace_enter(w);
            lk_trainer_apply(trainer, w, &example, 1, NULL);
            lk_workspace_leave(w);
        }
        microseconds[round] = (lk_now() - started) / CALLS * 1e6;
    }
    qsort(microseconds, ROUNDS, sizeof *microseconds, ascending);
    lk_status status = lk_workspace_status(w);
    if (status == LK_OK)
        printf("%.2f microseconds; the median of %d rounds of %d\n", microseconds[ROUNDS / 2],
               ROUNDS, CALLS);
    return status;
}

int main(void)
{
    lk_world *world = NULL;
    lk_workspace *w = NULL;
    lk_trainer *trainer = NULL;
    bool well = lk_world_alone(&world) == LK_OK && lk_workspace_create(1, &w) == LK_OK &&
                lk_trainer_from_text(world, &(lk_resources){.device = "cpu", .threads = 1}, job,
                                     NULL, 0, &trainer) == LK_OK &&
                measure(trainer, w) == LK_OK;
    if (!well)
        fprintf(stderr, "latency: %s\n", lk_error_message());
    lk_trainer_free(trainer);
    lk_workspace_free(w);
    lk_world_close(world);
    return !well;
}
