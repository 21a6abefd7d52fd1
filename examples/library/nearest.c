/* Learns embeddings of noisy points, and finds near neighbours among them by hashing: the signs of
 * random projections are a key, and a query looks only at points that share one of its keys. */
#include <lockstep/lockstep.h>

enum {
    POINTS = 4000,
    FEATURES = 32,
    CLASSES = 20,
    WIDTH = 8,
    TABLES = 16,
    BITS = 12,
    QUERIES = 200
};

static const char job[] = "data: {train: {x: {shape: [32]}, class: {shape: []}}}\n"
                          "layers:\n"
                          "  - {type: dense, units: 8}\n"
                          "  - {type: l2_normalize, name: embedding}\n"
                          "  - {type: dense, units: 20}\n"
                          "losses: [{type: cross_entropy, target: class}]\n"
                          "train: {optimizer: {type: adam, lr: 0.05}}";

/* [points, tables] */
static lk_tensor *keys_of(lk_workspace *w, const lk_tensor *embeddings)
{
    lk_tensor *sides = lk_tensor_tensordot(
        w, embeddings, lk_tensor_normal(w, LK_F32, LK_SHAPE(WIDTH, TABLES, BITS), 3), LK_AXES(1),
        LK_AXES(0));
    lk_tensor *bits =
        lk_tensor_cast(w, lk_tensor_greater(w, sides, lk_tensor_number(w, sides, 0)), LK_U32);
    return lk_tensor_sum(
        w, lk_tensor_shift_left(w, bits, lk_tensor_linspace(w, LK_U32, 0, BITS - 1, BITS)),
        LK_AXES(2), false);
}

static void search(lk_workspace *w, const lk_tensor *embeddings)
{
    lk_tensor *keys = keys_of(w, embeddings),
              *known = lk_tensor_slice(w, embeddings, 0, QUERIES, POINTS, 1);
    double found = 0, looked_at = 0;
    for (int query = 0; query < QUERIES; query++) {
        lk_workspace_enter(w);
        lk_tensor *matches = lk_tensor_equal(w, lk_tensor_slice(w, keys, 0, QUERIES, POINTS, 1),
                                             lk_tensor_index(w, keys, 0, query));
        lk_tensor *candidates = lk_tensor_max(w, matches, LK_AXES(1), false);
        lk_tensor *likeness = lk_tensor_matmul(w, known, lk_tensor_index(w, embeddings, 0, query));
        lk_tensor *nearest =
            lk_tensor_argmax(w, likeness, LK_ALL_AXES, false); /* the true one, to judge by */
        found += lk_tensor_at(w, lk_tensor_gather(w, candidates, 0, nearest), 0);
        looked_at += lk_tensor_at(w, lk_tensor_sum(w, candidates, LK_ALL_AXES, false), 0);
        lk_workspace_leave(w);
    }
    printf("recall %.3f among %.3f of the points\n", found / QUERIES,
           looked_at / QUERIES / (POINTS - QUERIES));
}

static lk_status run(lk_trainer *trainer, lk_workspace *w)
{
    lk_tensor *classes = lk_tensor_argmax(
        w, lk_tensor_uniform(w, LK_F32, LK_SHAPE(POINTS, CLASSES), 0), LK_AXES(1), false);
    lk_tensor *centres = lk_tensor_gather(
        w, lk_tensor_normal(w, LK_F32, LK_SHAPE(CLASSES, FEATURES), 1), 0, classes);
    lk_examples batch[] = {
        {"x",
         lk_tensor_add(w, centres, lk_tensor_normal(w, LK_F32, LK_SHAPE(POINTS, FEATURES), 2))},
        {"class", classes}};
    lk_status status = lk_workspace_status(w);
    for (int step = 0; step < 100 && status == LK_OK; step++)
        status = lk_trainer_step(trainer, batch, 2, NULL);
    if (status != LK_OK)
        return status;
    search(w, lk_trainer_apply(trainer, w, batch, 1, "embedding"));
    return lk_workspace_status(w);
}

int main(void)
{
    lk_world *world = NULL;
    lk_workspace *w = NULL;
    lk_trainer *trainer = NULL;
    bool well = lk_world_alone(&world) == LK_OK && lk_workspace_create(1, &w) == LK_OK &&
                lk_trainer_from_text(world, NULL, job, NULL, 0, &trainer) == LK_OK &&
                run(trainer, w) == LK_OK;
    if (!well)
        fprintf(stderr, "nearest: %s\n", lk_error_message());
    lk_trainer_free(trainer);
    lk_workspace_free(w);
    lk_world_close(world);
    return !well;
}
