/* Inside io/onnx/: the nodes of a graph on their way to ONNX's ops. */
#ifndef LK_IO_ONNX_TRANSLATION_H
#define LK_IO_ONNX_TRANSLATION_H

#include "io/onnx/symbolic_graph.h"

/* A node's elements, in any type that holds them exactly and in any shape of their order. They are
 * converted only for a reader that wants another, so that a comparison reaches its Where as bool,
 * and no Reshape keeps a runtime from dropping the transposes between convolutions. */
typedef struct lk_held {
    lk_onnx_value value;
    lk_dtype dtype;
    lk_symbolic_shape shape;
} lk_held;

typedef struct lk_translation {
    lk_onnx *o;
    const lk_symbolic_graph *graph;
    lk_held *held; /* for each node */
    lk_onnx_value
        *plain; /* for each: itself in its compute type and its shape, once that was asked for */
    lk_onnx_value batch; /* i64 [1]: the number of examples */
} lk_translation;

/* io/onnx/values.c */

static inline lk_dtype lk_compute_type(lk_value x)
{
    return lk_dtypes[x->dtype].compute_type;
}

lk_held lk_held_of(lk_translation *t, lk_value x);

/* Gives x in its compute type and its shape. */
lk_onnx_value lk_fetch(lk_translation *t, lk_value x);

lk_onnx_value lk_fetch_as(lk_translation *t, lk_value x, lk_dtype dtype, lk_symbolic_shape shape);

/* A result in x's compute type and shape, rounded to x's type. */
lk_held lk_result_for(lk_translation *t, lk_value x, lk_onnx_value value);

/* As a list of i64. */
lk_onnx_value lk_extents(lk_translation *t, const lk_extent *extents, int count);
lk_onnx_value lk_extent_scalar(lk_translation *t, lk_extent extent);

lk_onnx_value lk_reshaped(lk_translation *t, lk_onnx_value x, lk_symbolic_shape shape);

/* Of a view or a concatenation that is no part of a scan. */
lk_held lk_translate_view(lk_translation *t, lk_value x);

/* io/onnx/arithmetic.c */

/* Gives f32 that is 1 where x is NaN and otherwise 0, since a runtime's maxima may skip a NaN. */
lk_onnx_value lk_nan_marks(lk_onnx *o, lk_onnx_value x);

/* Makes y NaN where the maximum of such marks is 1. */
lk_onnx_value lk_restore_nan(lk_onnx *o, lk_onnx_value y, lk_onnx_value marks,
                             lk_dtype compute_type);

lk_held lk_translate_map(lk_translation *t, lk_value x);
lk_held lk_translate_reduction(lk_translation *t, lk_value x);
lk_held lk_translate_matmul(lk_translation *t, lk_value x);
lk_held lk_translate_gather(lk_translation *t, lk_value x);
lk_held lk_translate_scatter(lk_translation *t, lk_value x);

/* io/onnx/window.c: convolutions, transposed ones and pools. */
lk_held lk_translate_window(lk_translation *t, lk_value x);

#endif
