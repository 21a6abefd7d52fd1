/* Registers the activation x + sin(a x)^2 / a, with a learned `a`, and fits a wave with it. */
#include <lockstep/lockstep.h>

static lk_tensor *snake(lk_workspace *w, const lk_tensor *const *inputs, const double *settings,
                        void *context)
{
    lk_shape shape = lk_tensor_shape(inputs[0]);
    lk_tensor *a =
        lk_tensor_parameter(w, "frequency", LK_SHAPE(shape.dims[shape.rank - 1]), settings[0], 0);
    lk_tensor *wave = lk_tensor_sin(w, lk_tensor_multiply(w, a, inputs[0]));
    (void)context;
    return lk_tensor_add(w, inputs[0], lk_tensor_divide(w, lk_tensor_multiply(w, wave, wave), a));
}

static const char job[] =
    "data: {train: {x: {shape: [1]}, y: {shape: [1]}}}\n"
    "layers:\n"
    "  - {type: dense, units: 32}\n"
    "  - {type: snake, frequency: 3}\n"
    "  - {type: dense, units: 1}\n"
    "losses: [{type: mse, target: y}]\n"
    "train: {steps: 1500, optimizer: {type: adam, lr: 0.02}, schedule: cosine}";

int main(void)
{
    const lk_setting settings[] = {{"frequency", 1}, {0}};
    lk_world *world = NULL;
    lk_workspace *w = NULL;
    lk_trainer *trainer = NULL;
    double loss = 0;
    bool well = lk_register_layer(&(lk_extension){"snake", snake, .settings = settings}) == LK_OK &&
                lk_world_alone(&world) == LK_OK && lk_workspace_create(1, &w) == LK_OK &&
                lk_trainer_from_text(world, NULL, job, NULL, 0, &trainer) == LK_OK;
    if (well) {
        lk_tensor *x = lk_tensor_linspace(w, LK_F32, -3, 3, 200);
        lk_tensor *y = lk_tensor_sin(w, lk_tensor_multiply(w, x, lk_tensor_number(w, x, 4)));
        for (int step = 0; well && step < 1500; step++)
            well = lk_trainer_step(trainer, (lk_examples[]){{"x", x}, {"y", y}}, 2, &loss) == LK_OK;
    }
    if (well)
        printf("mean squared error %.6f\n", loss);
    else
        fprintf(stderr, "custom_layer: %s\n", lk_error_message());
    lk_trainer_free(trainer);
    lk_workspace_free(w);
    lk_world_close(world);
    return !well;
}
