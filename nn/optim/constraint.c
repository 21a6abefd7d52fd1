#include "nn/optim/constraint.h"

#include "nn/model/forward.h"
#include "nn/model/values.h"

bool lk_parameter_takes_constraint(const lk_parameter *p)
{
    return p->shape.rank > 1 && lk_is_weight(p);
}

const lk_tree *lk_constraint_of(const lk_parameter *p)
{
    bool acts = p->role == LK_TRAINED && lk_parameter_takes_constraint(p);
    return acts ? lk_tree_get(p->layer->options, "constraint") : NULL;
}

static lk_value constrained(lk_graph *g, const lk_tree *constraint, lk_value weight)
{
    if (lk_get_is(constraint, "type", "non_negative"))
        return lk_relu(g, weight);
    const lk_tree *listed = lk_tree_get(constraint, "axes");
    lk_axes axes = listed ? lk_read_axes(g, listed, weight, 0) : lk_all_axes(weight) & ~LK_AXIS(0);
    lk_value norm = lk_norm(g, weight, axes, 2), wanted = lk_like(g, weight, 1);
    if (lk_tree_get(constraint, "max")) {
        double min = lk_get_real(constraint, "min"), max = lk_get_real(constraint, "max");
        if (min > max)
            return lk_graph_fail(g, "'min' is above 'max'");
        lk_value excess = lk_sub(g, norm, lk_clamp(g, norm, min, max));
        wanted = lk_sub(g, norm, lk_scale(g, excess, lk_get_real_or(constraint, "rate", 1)));
    }
    return lk_mul(g, weight, lk_div(g, wanted, lk_add_scalar(g, norm, 1e-6)));
}

lk_value lk_constrain(lk_graph *g, const lk_parameter *p, lk_value weight)
{
    if (g->status != LK_OK)
        return LK_NONE;
    lk_value result = constrained(g, lk_constraint_of(p), weight);
    if (g->status == LK_INVALID)
        lk_forward_blame(lk_constraint_of(p), "the constraint on", p->name);
    return result;
}

#define AXES                               \
    "axes", LK_INTEGERS, .min = -INFINITY, \
                         .help = "of the weight, over which the norm is taken; all but the first"
#define MAX "max", LK_REAL, .required = true, .help = "the largest norm"

static const lk_registry_entry kinds[] = {
    {"max_norm", (const lk_option[]){{MAX}, {AXES}, {0}}},
    {"min_max_norm",
     (const lk_option[]){
         {"min", LK_REAL, .fallback = "0", .help = "the smallest norm"},
         {MAX},
         {"rate", LK_REAL, .fallback = "1", .max = 1,
          .help = "fraction of the way that one step goes"},
         {AXES},
         {0},
     }},
    {"unit_norm", (const lk_option[]){{AXES}, {0}}},
    {"non_negative", NULL},
    {0},
};

const lk_registry lk_constraints = {"constraint", kinds, sizeof *kinds, lk_type_option, NULL};
