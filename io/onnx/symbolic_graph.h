/* A model's graph for a batch of any size. Layers build graphs of fixed shapes, so it is built for
 * three sizes: two give each number as a line over the batch, and the third checks that line. */
#ifndef LK_IO_ONNX_SYMBOLIC_GRAPH_H
#define LK_IO_ONNX_SYMBOLIC_GRAPH_H

#include "io/onnx/writer.h"
#include "nn/model/outputs.h"

enum { LK_SAMPLES = 3 };

/* What the outputs need of a node. */
enum { LK_AS_NUMBER = 1, LK_AS_INDEX = 2, LK_AS_STATE = 4 /* that a scan hands to its body */ };

/* Nodes that are passed in and out are those of the first sample. */
typedef struct lk_symbolic_graph {
    const lk_model *model;
    const lk_outputs *wanted;
    const lk_tree *data; /* the job's section */

    lk_region region;
    lk_graph samples[LK_SAMPLES];
    const int64_t *rows; /* of each */
    lk_tensor *fields;   /* the address of a field's input is that of its entry */
    lk_value *outputs;
    uint8_t *uses; /* for each node; 0 if no output depends on it */
} lk_symbolic_graph;

/* Products are not narrowed. A field that gives only indices or lengths is i64. One whose values
 * f32 would round before an offset is taken off is f64, and any other has the model's type. The
 * address of a parameter's node is that of its lk_parameter. The caller sets the first three
 * members and zeroes the rest. The graph must be freed on failure too. */
lk_status lk_symbolic_graph_build(lk_symbolic_graph *f, lk_array_source parameters);
void lk_symbolic_graph_free(lk_symbolic_graph *f);

lk_symbolic_shape lk_symbolic_shape_of(const lk_symbolic_graph *f, lk_value x);
lk_extent lk_symbolic_start_of(const lk_symbolic_graph *f, lk_value slice);

/* Of a constant that counts examples, as the divisor of their mean does; otherwise `per_row` is 0.
 */
lk_extent lk_symbolic_count_of(const lk_symbolic_graph *f, lk_value constant);

#endif
