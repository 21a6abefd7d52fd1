/* Continues a text with the model that examples/transformer.yaml trains.
 *
 *     sample CHECKPOINT PROMPT [LENGTH [TEMPERATURE [SEED]]]
 */
#include <lockstep/steps.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 64 }; /* the job's */

/* The largest logit after Gumbel noise is a draw from their softmax. */
static int draw(lk_workspace *w, const lk_tensor *logits, double temperature, int64_t seed)
{
    const lk_tensor *uniform = lk_tensor_uniform(w, LK_F64, lk_tensor_shape(logits), seed);
    int chosen = 0;
    double best = -INFINITY;
    for (int i = 0; i < lk_tensor_shape(logits).dims[0]; i++) {
        double score =
            lk_tensor_at(w, logits, i) - temperature * log(-log(lk_tensor_at(w, uniform, i)));
        if (score > best) {
            best = score;
            chosen = i;
        }
    }
    return chosen;
}

static lk_status write_on(lk_trainer *model, lk_workspace *w, const char *prompt, long length,
                          double temperature, long seed)
{
    /* Attention is causal, so what lies beyond the `used` positions changes nothing. */
    unsigned char window[WINDOW] = {0};
    size_t used = strnlen(prompt, WINDOW);
    memcpy(window, prompt + strlen(prompt) - used, used);
    lk_examples text = {"text", lk_tensor_wrap(w, window, LK_U8, LK_SHAPE(1, WINDOW), LK_C_ORDER)};

    for (long i = 0; i < length; i++) {
        lk_workspace_enter(w);
        const lk_tensor *logits =
            lk_tensor_index(w, lk_trainer_apply(model, w, &text, 1, NULL), 0, 0);
        int next = draw(w, lk_tensor_index(w, logits, 0, (int64_t)used - 1), temperature,
                        seed * length + i);
        lk_workspace_leave(w);
        lk_status status = lk_workspace_status(w);
        if (status != LK_OK)
            return status;
        printf("%s%c", i ? "" : prompt, next);
        if (used == WINDOW)
            memmove(window, window + 1, --used);
        window[used++] = (unsigned char)next;
    }
    putchar('\n');
    return LK_OK;
}

/* Argument i, if it is given: a number up to a million, or else -1. */
static double number(int argc, char **argv, int i, double otherwise)
{
    if (i >= argc)
        return otherwise;
    char *end = NULL;
    double value = strtod(argv[i], &end);
    return end != argv[i] && !*end && value <= 1e6 ? value : -1;
}

int main(int argc, char **argv)
{
    double length = number(argc, argv, 3, 400), temperature = number(argc, argv, 4, 0.7),
           seed = number(argc, argv, 5, 0);
    if (argc < 3 || argc > 6 || !*argv[2] || length < 1 || temperature < 0 || seed < 0) {
        fprintf(stderr, "usage: sample CHECKPOINT PROMPT [LENGTH [TEMPERATURE [SEED]]]\n");
        return 2;
    }
    lk_world *world = NULL;
    lk_trainer *model = NULL;
    lk_workspace *w = NULL;
    lk_status status = lk_world_alone(&world);
    if (status == LK_OK)
        status = lk_trainer_from_checkpoint(world, NULL, argv[1], &model);
    if (status == LK_OK)
        status = lk_workspace_create(1, &w);
    if (status == LK_OK)
        status = write_on(model, w, argv[2], (long)length, temperature, (long)seed);
    if (status != LK_OK)
        fprintf(stderr, "sample: %s\n", lk_error_message());
    lk_workspace_free(w);
    lk_trainer_free(model);
    lk_world_close(world);
    return status != LK_OK;
}
