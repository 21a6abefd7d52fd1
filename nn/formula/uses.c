/* One pass backwards from the output. A slice of an input's last axis passes its use on to those
 * columns alone. */
#include "nn/formula/uses.h"

typedef struct use_walk {
    const lk_call *call;
    int first;     /* of the formula's nodes */
    uint8_t *uses; /* for each of those */
    uint8_t **columns;
} use_walk;

static int64_t width_of(lk_value x)
{
    return x->shape.rank > 1 ? lk_dim(x, -1) : 1;
}

/* False if `x` is no input. */
static bool mark_columns(const use_walk *w, lk_value x, int64_t start, int64_t count, int64_t step,
                         unsigned use)
{
    int input = 0;
    while (input < w->call->input_count && w->call->inputs[input] != x)
        input++;
    for (int64_t i = 0; input < w->call->input_count && i < count; i++)
        w->columns[input][start + i * step] |= use;
    return input < w->call->input_count;
}

static bool cuts_last_axis(lk_value x, lk_arrangement how)
{
    return x->arrangement == how && x->cut.axis == x->shape.rank - 1;
}

static bool mark_slice(const use_walk *w, lk_value x, unsigned use)
{
    bool is_strided = cuts_last_axis(x, LK_STRIDED);
    lk_value slice = is_strided ? x->inputs[0] : x;
    return cuts_last_axis(slice, LK_SLICED) &&
           mark_columns(w, slice->inputs[0], slice->cut.start, width_of(x),
                        is_strided ? x->cut.start : 1, use);
}

static unsigned use_of_operand(lk_value y, int operand, unsigned use)
{
    bool is_map = y->op == LK_OP_MAP, selects = is_map && y->scalar == LK_SELECT;
    bool casts = is_map && y->scalar == LK_CAST;
    if ((casts && y->dtype == LK_I64) || (is_map && y->scalar == LK_EQUAL) ||
        (selects && operand == 0))
        return LK_LOOKED_UP;
    if (y->mark != LK_DERIVATIVE &&
        (casts || selects || y->op == LK_OP_GATHER || !lk_op_is(y->op, LK_COMPUTED)))
        return y->arrangement == LK_JOINED || y->op != LK_OP_VIEW || operand == 0 ? use : 0;
    return use == LK_LOOKED_UP ? use : LK_COMPUTED_WITH;
}

static void mark(const use_walk *w, lk_value x, unsigned use)
{
    if (x->id >= w->first)
        w->uses[x->id - w->first] |= use;
    else
        mark_columns(w, x, 0, width_of(x), 1, use);
}

const lk_input_uses *lk_find_input_uses(lk_call *c, int first, lk_value y)
{
    lk_graph *g = c->g;
    lk_region *region = &c->forward->draft->region;
    use_walk w = {c, first, .columns = lk_graph_alloc(g, c->input_count, sizeof *w.columns)};
    lk_input_uses *found = lk_region_alloc(region, c->input_count, sizeof *found);
    for (int i = 0; i < c->input_count && g->status == LK_OK; i++)
        if (!found || !(w.columns[i] = lk_region_alloc(region, width_of(c->inputs[i]), 1)))
            g->status = LK_NO_MEMORY;
    if (!(w.uses = lk_graph_alloc(g, g->count - w.first, sizeof *w.uses)))
        return NULL;
    mark(&w, y, LK_PASSED_ON);
    for (int id = y->id; id >= w.first; id--) {
        lk_value node = g->nodes[id];
        unsigned use = w.uses[id - w.first];
        for (int i = 0; use && i < node->input_count && !mark_slice(&w, node, use); i++)
            mark(&w, node->inputs[i], use_of_operand(node, i, use));
    }
    for (int i = 0; i < c->input_count; i++)
        found[i] = (lk_input_uses){w.columns[i], width_of(c->inputs[i])};
    return found;
}
