#include "nn/optim/lbfgs.h"

#include "nn/optim/constraint.h"

#include <inttypes.h>
#include <string.h>

#define DEFAULT_EVALUATIONS "25"

const lk_option lk_lbfgs_options[] = {
    {"lr", LK_REAL, .fallback = "1", .above_min = true,
     .help = "the first step length that an iteration tries"},
    {"history_size", LK_INTEGER, .fallback = "100", .min = 1, .max = 1000,
     .help = "how many steps it remembers, at twice the parameters' memory each"},
    {"line_search_fn", LK_TEXT, .fallback = "strong_wolfe",
     .choices = LK_CHOICES("strong_wolfe", "none"), .help = "how the step length is chosen"},
    {"max_eval", LK_INTEGER, .fallback = DEFAULT_EVALUATIONS, .min = 1,
     .help = "the most step lengths that one line search tries"},
    {"max_iter", LK_INTEGER, .fallback = "1", .min = 1,
     .help = "must be 1, since train.steps counts the iterations"},
    {"tolerance_grad", LK_REAL, .fallback = "1e-7",
     .help = "the run ends when no element of the gradient is larger"},
    {"tolerance_change", LK_REAL, .fallback = "1e-9",
     .help = "the run ends when the loss, or every parameter, changes by less"},
    {0},
};

static const char rounds[] = "its line search needs a loss and a gradient that are not rounded";
static const char alters[] =
    "its line search needs the loss's own gradient, and takes its own steps";

/* Refuses the key unless it is absent or has the one value that does no harm. */
static lk_status refuse_unless(const lk_tree *map, const char *key, bool is_harmless,
                               const char *reason)
{
    const lk_tree *value = lk_tree_get(map, key);
    return !value || is_harmless
               ? LK_OK
               : lk_tree_fail(value, "lbfgs cannot be used with this '%s': %s", key, reason);
}

static lk_status check_run(const lk_model *model, const lk_tree *distributed)
{
    const lk_tree *train = model->train;
    LK_TRY(refuse_unless(train, "dtype", model->autocast == LK_F32, rounds));
    LK_TRY(refuse_unless(train, "tf32", !lk_get_flag(train, "tf32"), rounds));
    LK_TRY(refuse_unless(distributed, "compression", lk_get_is(distributed, "compression", "none"),
                         rounds));
    LK_TRY(refuse_unless(train, "clip_value", false, alters));
    LK_TRY(refuse_unless(train, "clip_norm", false, alters));
    LK_TRY(refuse_unless(train, "ema", false,
                         "it may converge in a few steps, with the average still far behind"));
    LK_TRY(refuse_unless(train, "non_finite", lk_get_is(train, "non_finite", "stop"),
                         "the next step would see the same data"));
    LK_TRY(refuse_unless(distributed, "shard_parameters",
                         !lk_get_flag(distributed, "shard_parameters"),
                         "every rank keeps the whole history"));
    return refuse_unless(distributed, "shard_optimizer",
                         !lk_get_is(distributed, "shard_optimizer", "true"),
                         "every rank keeps the whole history");
}

static lk_status check_parameter(const lk_parameter *p)
{
    const lk_tree *layer = p->layer->options;
    LK_TRY(refuse_unless(layer, "lr_scale", lk_get_real(layer, "lr_scale") == 1, alters));
    LK_TRY(refuse_unless(layer, "weight_decay", lk_get_real(layer, "weight_decay") == 0, alters));
    return refuse_unless(layer, "constraint", !lk_constraint_of(p), alters);
}

static lk_status check_options(const lk_tree *options)
{
    bool searches = !lk_get_is(options, "line_search_fn", "none");
    LK_TRY(refuse_unless(options, "max_iter", lk_get_integer(options, "max_iter") == 1,
                         "a step is one iteration, so set train.steps instead"));
    LK_TRY(refuse_unless(options, "max_eval",
                         searches || lk_get_is(options, "max_eval", DEFAULT_EVALUATIONS),
                         "it has no effect without a line search"));
    return refuse_unless(options, "decay_vectors", lk_get_flag(options, "decay_vectors"),
                         "it has no weight decay");
}

lk_status lk_lbfgs_configure(lk_model *model, const lk_tree *job)
{
    const lk_tree *options = lk_tree_get(model->train, "optimizer");
    LK_EACH_CHILD (option, options) /* PyTorch's None does not stand for the default here */
        if (option->kind == LK_TREE_NULL && strcmp(option->key, "line_search_fn") == 0)
            lk_tree_get(options, option->key)->text = "none";
    LK_TRY(check_options(options));
    LK_TRY(check_run(model, lk_tree_get(job, "distributed")));
    LK_EACH (p, model->parameters, model->parameter_count)
        if (p->role == LK_TRAINED) {
            LK_TRY(check_parameter(p));
            model->history_size = lk_get_integer(options, "history_size");
        }
    return LK_OK;
}

lk_status lk_lbfgs_check_batch(const lk_model *model, int64_t examples)
{
    const lk_tree *size = lk_tree_get(model->train, "batch_size");
    if (!model->history_size || examples <= lk_as_integer(size))
        return LK_OK;
    return lk_tree_fail(size,
                        "lbfgs needs all %" PRId64 " training examples in one batch, but "
                        "batch_size is %s; raise it, and bound the memory with micro_batch_size",
                        examples, size->text);
}

static double *at(const lk_lbfgs_products *p, double *matrix, int64_t i, int64_t j)
{
    return &matrix[i * p->size + j];
}

void lk_lbfgs_note_products(lk_lbfgs_products *p, int64_t slot, const double *with_y)
{
    for (int64_t other = 0; other < p->size; other++) {
        *at(p, p->sy, other, slot) = with_y[2 * other];
        *at(p, p->yy, other, slot) = *at(p, p->yy, slot, other) = with_y[2 * other + 1];
    }
}

/* 1 / (s . y), or 0 to leave out a pair whose curvature was lost to rounding. */
static double rho(const lk_lbfgs_products *p, int64_t slot)
{
    double curvature = *at(p, p->sy, slot, slot);
    return curvature > 0 ? 1 / curvature : 0;
}

static int64_t next_slot(const lk_lbfgs_products *p, int64_t slot)
{
    return slot + 1 == p->size ? 0 : slot + 1;
}

void lk_lbfgs_coefficients(const lk_lbfgs_products *p, int64_t pairs, const double *with_g,
                           double *c)
{
    int64_t count = lk_imin(pairs, p->size), oldest = (pairs - count) % p->size;
    int64_t end = pairs % p->size;
    double scale = 0; /* of the initial inverse Hessian */
    memset(c, 0, 2 * p->size * sizeof *c);

    /* q = -g - sum(alpha * y), from the newest pair back. Each alpha waits in the place of y's
     * coefficient. */
    for (int64_t age = 0; age < count; age++) {
        int64_t i = (pairs - 1 - age) % p->size;
        double sq = -with_g[2 * i];
        for (int64_t j = next_slot(p, i); j != end; j = next_slot(p, j))
            sq -= c[2 * j + 1] * *at(p, p->sy, i, j);
        c[2 * i + 1] = rho(p, i) * sq;
        if (scale == 0 && rho(p, i) > 0)
            scale = *at(p, p->sy, i, i) / *at(p, p->yy, i, i);
    }
    scale = scale > 0 ? scale : 1;

    /* r = scale * q + sum((alpha - beta) * s), from the oldest pair on. */
    for (int64_t done = 0, i = oldest; done < count; done++, i = next_slot(p, i)) {
        double yr = -with_g[2 * i + 1];
        for (int64_t j = 0; j < count; j++)
            yr -= c[2 * j + 1] * *at(p, p->yy, i, j);
        yr *= scale;
        for (int64_t j = oldest; j != i; j = next_slot(p, j))
            yr += c[2 * j] * *at(p, p->sy, j, i);
        c[2 * i] = c[2 * i + 1] - rho(p, i) * yr;
    }
    for (int64_t i = 0; i < count; i++)
        c[2 * i + 1] *= -scale;
    c[2 * p->size] = -scale;
}
