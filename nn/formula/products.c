/* `einsum` and `@`. Both label their operands' axes, and contract two operands at a time by one
 * matmul. The batch's axis is a label like any other. */
#include "nn/formula/builtin.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/* Labels: the batch, the axes under `...`, and then the letters in the order of ASCII. */
enum { BATCH, BROADCAST, LETTERS = BROADCAST + LK_EXAMPLE_RANK, LABELS = LETTERS + 52 };
enum { MAX_OPERANDS = 16 };

typedef uint64_t label_set;
#define LABEL(label) ((label_set)1 << (label))

typedef struct label_list {
    int count;
    int labels[LK_MAX_RANK];
} label_list;

/* An operand without its axes of size 1, so that those broadcast. No label is there twice. */
typedef struct factor {
    lk_value node;
    label_list axes;
    label_set set;
} factor;

typedef struct contraction {
    lk_evaluation *e;
    int64_t sizes[LABELS];
    factor factors[MAX_OPERANDS];
    int count;
    label_list output; /* of an example */
    label_set kept;    /* the output's, and the batch */
} contraction;

static void append(contraction *c, label_list *list, int label, int most)
{
    if (list->count >= most)
        lk_graph_fail(c->e->g, "an array has at most %d axes", LK_EXAMPLE_RANK);
    else
        list->labels[list->count++] = label;
}

/* Appends those of f's labels that are in the set, and returns the product of their sizes. */
static int64_t append_those(contraction *c, label_list *list, const factor *f, label_set set)
{
    int64_t size = 1;
    LK_EACH (label, f->axes.labels, f->axes.count)
        if (set & LABEL(*label)) {
            append(c, list, *label, LK_MAX_RANK);
            size *= c->sizes[*label];
        }
    return size;
}

static factor with_labels(contraction *c, lk_value node, label_list axes)
{
    factor f = {.axes = axes};
    lk_shape shape = {axes.count, {0}}, example = {0};
    for (int axis = 0; axis < axes.count; axis++) {
        shape.dims[axis] = c->sizes[axes.labels[axis]];
        f.set |= LABEL(axes.labels[axis]);
        if (axes.labels[axis] != BATCH)
            lk_append_axis(c->e, &example, shape.dims[axis]);
    }
    f.node = lk_reshape(c->e->g, node, shape);
    return f;
}

static int position_of(const label_list *list, int label)
{
    int position = 0;
    while (position < list->count && list->labels[position] != label)
        position++;
    return position;
}

static lk_value arranged(contraction *c, const factor *f, const label_list *axes, lk_shape shape)
{
    int order[LK_MAX_RANK] = {0};
    for (int axis = 0; axis < axes->count; axis++)
        order[axis] = position_of(&f->axes, axes->labels[axis]);
    return lk_reshape(c->e->g, lk_permute(c->e->g, f->node, order), shape);
}

static factor summed(contraction *c, factor f, label_set needed)
{
    lk_axes axes = 0;
    label_list rest = {0};
    for (int axis = 0; axis < f.axes.count; axis++)
        axes |= needed & LABEL(f.axes.labels[axis]) ? 0 : LK_AXIS(axis);
    append_those(c, &rest, &f, needed);
    return axes ? with_labels(c, lk_sum(c->e->g, f.node, axes), rest) : f;
}

/* Leaves the diagonal of two axes in the first, and size 1 in the second. */
static lk_value diagonal(lk_graph *g, lk_value x, int first, int second)
{
    lk_value rows = lk_index(g, lk_shape_reduced(x->shape, ~LK_AXIS(first)));
    lk_value columns = lk_index(g, lk_shape_reduced(x->shape, ~LK_AXIS(second)));
    return lk_sum(g, lk_select(g, lk_equal(g, rows, columns), x, lk_like(g, x, 0)),
                  LK_AXIS(second));
}

static void add_factor(contraction *c, lk_term x, const label_list *axes)
{
    label_list own = {x.per_example, {BATCH}};
    for (int axis = 1; axis <= axes->count; axis++) {
        int label = axes->labels[axis - 1], first = 1 + position_of(axes, label);
        int64_t size = lk_dim(x.node, axis), *known = &c->sizes[label];
        if (size != lk_dim(x.node, first) || (size != 1 && *known != 1 && size != *known))
            lk_graph_fail(c->e->g, "axes that meet have the sizes %" PRId64 " and %" PRId64, *known,
                          size);
        if (size == 1)
            continue;
        *known = size;
        if (first < axis)
            x.node = diagonal(c->e->g, x.node, first, axis);
        else
            append(c, &own, label, LK_MAX_RANK);
    }
    c->factors[c->count++] = with_labels(c, x.node, own);
}

/* [batch, rows, depth] x [batch, depth, columns] without a matmul, which takes no integers and is
 * slow for many tiny matrices. */
static lk_value sum_of_products(lk_graph *g, lk_value a, lk_value b)
{
    a = lk_reshape(g, a, LK_SHAPE(lk_dim(a, 0), lk_dim(a, 1), lk_dim(a, 2), 1));
    b = lk_reshape(g, b, LK_SHAPE(lk_dim(b, 0), 1, lk_dim(b, 1), lk_dim(b, 2)));
    return lk_sum(g, lk_mul(g, a, b), LK_AXIS(2));
}

/* A small matrix times an axis in the middle of `x`, as in a transform along one axis of a grid.
 * One matmul for each index of the axes before it moves no data. Gives no node otherwise. */
static factor along_middle_axis(contraction *c, const factor *x, const factor *matrix,
                                label_set inner)
{
    enum { LEAST_WIDTH = 8 };
    if (matrix->axes.count != 2 || (matrix->set & LABEL(BATCH)) || (x->set & matrix->set) != inner)
        return (factor){0};
    int column = (inner & LABEL(matrix->axes.labels[1])) != 0;
    int at = position_of(&x->axes, matrix->axes.labels[column]);
    int64_t rows = lk_dim(matrix->node, !column), depth = lk_dim(matrix->node, column);
    int64_t count = lk_size_of_axes(x->node, 0, at);
    int64_t width = lk_size_of_axes(x->node, at + 1, LK_MAX_RANK);
    /* The matrix gets a gradient from each matmul, which must not outweigh the data. */
    if (inner == matrix->set || width < LEAST_WIDTH || rows * depth > 4 * width * (rows + depth))
        return (factor){0};
    lk_graph *g = c->e->g;
    lk_value left = column ? matrix->node : lk_transpose(g, matrix->node);
    lk_value y = lk_matmul(g, lk_expand(g, left, LK_SHAPE(count, rows, depth)),
                           lk_reshape(g, x->node, LK_SHAPE(count, depth, width)), NULL);
    label_list result = x->axes;
    result.labels[at] = matrix->axes.labels[!column];
    return with_labels(c, y, result);
}

static factor product(contraction *c, factor a, factor b, label_set needed)
{
    lk_graph *g = c->e->g;
    a = summed(c, a, needed | b.set);
    b = summed(c, b, needed | a.set);
    label_set shared = a.set & b.set & needed, inner = a.set & b.set & ~needed;
    factor direct = lk_is_real(a.node->dtype) && inner && (a.set & LABEL(BATCH))
                        ? along_middle_axis(c, &a, &b, inner)
                        : (factor){0};
    if (direct.node)
        return direct;
    label_list left = {0};
    int64_t batch = append_those(c, &left, &a, shared);
    label_list right = left;
    int64_t rows = append_those(c, &left, &a, ~b.set);
    label_list result = left;
    int64_t depth = append_those(c, &left, &a, inner);
    append_those(c, &right, &a, inner);
    int64_t columns = append_those(c, &right, &b, ~a.set);
    append_those(c, &result, &b, ~a.set);

    bool is_matmul = lk_is_real(a.node->dtype) && inner && a.set != b.set;
    bool is_flat = is_matmul && !shared;
    lk_value x =
        arranged(c, &a, &left, is_flat ? LK_SHAPE(rows, depth) : LK_SHAPE(batch, rows, depth));
    lk_value y = arranged(c, &b, &right,
                          is_flat ? LK_SHAPE(depth, columns) : LK_SHAPE(batch, depth, columns));
    return with_labels(c, is_matmul ? lk_matmul(g, x, y, NULL) : sum_of_products(g, x, y), result);
}

static label_set needed_beyond(const contraction *c, int i, int j)
{
    label_set needed = c->kept;
    for (int other = 0; other < c->count; other++)
        needed |= other == i || other == j ? 0 : c->factors[other].set;
    return needed;
}

/* The batch has a typical size here, since the order of sums must not depend on the real one. */
static double size_of_product(const contraction *c, int i, int j)
{
    enum { TYPICAL_BATCH = 32 };
    label_set set = (c->factors[i].set | c->factors[j].set) & needed_beyond(c, i, j);
    double size = 1;
    for (int label = 0; label < LABELS; label++)
        if (set & LABEL(label))
            size *= label == BATCH ? TYPICAL_BATCH : (double)c->sizes[label];
    return size;
}

/* Takes the pair with the smallest product. One with the batch goes left, to keep that in front. */
static void contract_a_pair(contraction *c)
{
    int first = 0, second = 1;
    for (int i = 0; i < c->count; i++)
        for (int j = i + 1; j < c->count; j++)
            if (size_of_product(c, i, j) < size_of_product(c, first, second)) {
                first = i;
                second = j;
            }
    factor a = c->factors[first], b = c->factors[second];
    bool swaps = b.set & ~a.set & LABEL(BATCH);
    c->factors[first] = product(c, swaps ? b : a, swaps ? a : b, needed_beyond(c, first, second));
    c->factors[second] = c->factors[--c->count];
}

static lk_term contract(contraction *c, const lk_term *arrays, const label_list *axes, int count)
{
    lk_term y = lk_array(LK_KIND_INTEGER, false, LK_NONE);
    LK_EACH (x, arrays, count) {
        y.kind = (lk_number_kind)lk_imax(y.kind, x->kind);
        y.per_example |= x->per_example;
    }
    for (int label = 0; label < LABELS; label++)
        c->sizes[label] = label == BATCH && y.per_example ? c->e->rows : 1;
    c->kept = LABEL(BATCH);
    LK_EACH (label, c->output.labels, c->output.count)
        c->kept |= LABEL(*label);
    for (int i = 0; i < count && !lk_has_failed(c->e); i++)
        add_factor(c, lk_rounded(c->e, arrays[i], y.kind), &axes[i]);
    while (c->count > 1 && !lk_has_failed(c->e))
        contract_a_pair(c);
    if (lk_has_failed(c->e))
        return y;

    factor last = summed(c, c->factors[0], c->kept);
    label_list order = {y.per_example, {BATCH}};
    lk_shape example = {0};
    LK_EACH (label, c->output.labels, c->output.count) {
        append_those(c, &order, &last, LABEL(*label));
        lk_append_axis(c->e, &example, c->sizes[*label]);
    }
    y.node = arranged(c, &last, &order, lk_shape_batch(c->sizes[BATCH], &example));
    return y;
}

/* The last `count` of the labels that `...` stands for, so that they line up as in broadcasting. */
static void append_broadcast(contraction *c, label_list *list, int count)
{
    for (int label = LETTERS - count; label < LETTERS; label++)
        append(c, list, label, LK_EXAMPLE_RANK);
}

/* Reads the subscripts up to the next comma or arrow. Gives the number of letters. */
static int read_labels(contraction *c, const char **text, int broadcast, label_list *list)
{
    int letters = 0;
    bool has_ellipsis = false;
    for (const char *at = *text; *at && *at != ',' && *at != '-'; *text = ++at) {
        if (strncmp(at, "...", 3) == 0 && !has_ellipsis) {
            append_broadcast(c, list, broadcast);
            has_ellipsis = true;
            at += 2;
        } else if (isascii(*at) && isalpha(*at)) {
            append(c, list, LETTERS + (*at < 'a' ? *at - 'A' : 26 + *at - 'a'), LK_EXAMPLE_RANK);
            letters++;
        } else if (*at != ' ') {
            lk_graph_fail(c->e->g, "subscripts are letters, with at most one '...' for an operand");
        }
    }
    return letters;
}

/* Without an arrow, the output has `...` and then the letters that occur once. */
static void read_output(contraction *c, const char *text, const int *occurrences, int broadcast)
{
    if (!*text) {
        append_broadcast(c, &c->output, broadcast);
        for (int label = LETTERS; label < LABELS; label++)
            if (occurrences[label] == 1)
                append(c, &c->output, label, LK_EXAMPLE_RANK);
        return;
    }
    if (strncmp(text, "->", 2) == 0) {
        text += 2;
        read_labels(c, &text, broadcast, &c->output);
    }
    if (*text)
        lk_graph_fail(c->e->g, "it needs subscripts for each operand, as in 'ij,jk->ik'");
    for (int i = 0; i < c->output.count; i++)
        if (!occurrences[c->output.labels[i]] || position_of(&c->output, c->output.labels[i]) < i)
            lk_graph_fail(c->e->g,
                          "the output's letters must differ, and be those of the operands");
}

/* Notes the first of x's axes that the output does not have in the same place. */
static void note_moved_axes(contraction *c, lk_term x, const label_list *axes)
{
    int same = 0;
    while (same < axes->count && position_of(&c->output, axes->labels[same]) == same &&
           same < c->output.count)
        same++;
    lk_touch_axis(c->e, x, 1 + same);
    for (int axis = same; x.per_example && axis < axes->count - 1; axis++) {
        int place = position_of(&c->output, axes->labels[axis]);
        c->e->permutes |= place != axis && place >= 0 && place < c->output.count;
    }
}

static LK_BUILTIN(einsum)
{
    int count = a[1].count, occurrences[LABELS] = {0}, broadcast = 0;
    if (a[0].type != LK_TERM_STRING || count < 1 || count > MAX_OPERANDS)
        return lk_term_fail(e, "it needs a string and 1 to %d operands", MAX_OPERANDS);
    contraction c = {.e = e};
    lk_term arrays[MAX_OPERANDS];
    label_list axes[MAX_OPERANDS] = {0};
    const char *text = a[0].text;
    for (int i = 0; i < count; i++) {
        arrays[i] = lk_as_array(e, a[1].items[i]);
        if (i > 0 && *text++ != ',')
            return lk_term_fail(e, "it needs subscripts for each operand, as in 'ij,jk->ik'");
        int others =
            lk_rank_of(arrays[i]) - read_labels(&c, &(const char *){text}, 0, &(label_list){0});
        read_labels(&c, &text, others, &axes[i]);
        if (axes[i].count != lk_rank_of(arrays[i]))
            return lk_term_fail(e, "operand %d needs a letter for each axis", i + 1);
        broadcast = (int)lk_imax(broadcast, others);
        LK_EACH (label, axes[i].labels, axes[i].count)
            occurrences[*label]++;
    }
    read_output(&c, text, occurrences, broadcast);
    for (int i = 0; i < count; i++)
        note_moved_axes(&c, arrays[i], &axes[i]);
    return contract(&c, arrays, axes, count);
}

static LK_BUILTIN(matmul)
{
    enum { ROW = LETTERS, INNER, COLUMN };
    contraction c = {.e = e};
    lk_term x[] = {lk_as_array(e, a[0]), lk_as_array(e, a[1])};
    int left = lk_rank_of(x[0]), right = lk_rank_of(x[1]);
    if (left == 0 || right == 0 || lk_dim(x[0].node, -1) != lk_dim(x[1].node, right > 1 ? -2 : -1))
        return lk_term_fail(e,
                            "the rows of the first must be as long as the columns of the second");
    label_list axes[2] = {0};
    append_broadcast(&c, &axes[0], left - 2);
    append_broadcast(&c, &axes[1], right - 2);
    append_broadcast(&c, &c.output, (int)lk_imax(left, right) - 2);
    if (left > 1)
        axes[0].labels[axes[0].count++] = c.output.labels[c.output.count++] = ROW;
    axes[0].labels[axes[0].count++] = axes[1].labels[axes[1].count++] = INNER;
    if (right > 1)
        axes[1].labels[axes[1].count++] = c.output.labels[c.output.count++] = COLUMN;
    for (int i = 0; i < 2; i++)
        note_moved_axes(&c, x[i], &axes[i]);
    return contract(&c, x, axes, 2);
}

const lk_builtin lk_product_builtins[] = {
    {"matmul", "a, b", "`a @ b`", .build = matmul},
    {"einsum", "subscripts, *operands", "sums of products, as in `einsum('ij,jk->ik', a, b)`",
     .build = einsum},
    {"conv", "x, weight, stride=1, padding=0, dilation=1, groups=1",
     "as the convolution layers, without a bias; `x` may have more axes in front",
     .build = lk_convolve},
    {0},
};
