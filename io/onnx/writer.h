/* Puts an ONNX model together. Values go by their names. After a failure calls still return
 * names, and lk_onnx_save reports it. */
#ifndef LK_IO_ONNX_WRITER_H
#define LK_IO_ONNX_WRITER_H

#include "core/base/tensor.h"
#include "io/fs/protobuf.h"
#include "io/weights/array_source.h"

typedef const char *lk_onnx_value; /* the name of a value */

/* A number that may grow with the batch: fixed + per_row x the number of examples. */
typedef struct lk_extent {
    int64_t fixed, per_row;
} lk_extent;

typedef struct lk_symbolic_shape {
    int rank;
    lk_extent dims[LK_MAX_RANK];
} lk_symbolic_shape;

/* A zeroed one is empty. */
typedef struct lk_onnx {
    lk_region region;
    lk_status status;
    lk_proto graph;
    lk_proto body;     /* of the loop being written */
    lk_proto metadata; /* entries, as fields of the model */
    bool in_body;      /* where nodes, inputs and outputs go */
    int value_count;
    lk_array_source source; /* of the weights, which are read when the file is written */
    struct lk_onnx_weight *weights;
    int weight_count;
} lk_onnx;

void lk_onnx_free(lk_onnx *o);
lk_onnx_value lk_onnx_fail(lk_onnx *o, const char *format, ...) LK_PRINTF(2);
void *lk_onnx_alloc(lk_onnx *o, size_t count, size_t size);

/* With one of its values: the text, the list, the graph, or else the number. */
typedef struct lk_attribute {
    const char *name;
    int64_t number;
    const char *text;
    const int64_t *list;
    int count;
    const lk_proto *graph;
} lk_attribute;

#define LK_ONNX_VALUES(...) ((lk_onnx_value[]){__VA_ARGS__, NULL})
#define LK_ATTRIBUTES(...) ((lk_attribute[]){__VA_ARGS__, {0}})

lk_onnx_value lk_onnx_name(lk_onnx *o, const char *prefix, const char *name);
lk_onnx_value lk_onnx_new_value(lk_onnx *o);

/* The lists come from LK_ONNX_VALUES and LK_ATTRIBUTES. The attributes are optional. */
void lk_onnx_node(lk_onnx *o, const char *op, const lk_onnx_value *inputs,
                  const lk_attribute *attributes, const lk_onnx_value *outputs);

/* A node with one output, which gets a new name. */
lk_onnx_value lk_onnx_op(lk_onnx *o, const char *op, const lk_onnx_value *inputs,
                         const lk_attribute *attributes);
#define LK_ONNX(o, op, ...) lk_onnx_op(o, op, LK_ONNX_VALUES(__VA_ARGS__), NULL)

lk_onnx_value lk_onnx_cast(lk_onnx *o, lk_onnx_value x, lk_dtype dtype);

/* Constants, which are copied. The number's type is a compute type. */
lk_onnx_value lk_onnx_constant(lk_onnx *o, lk_dtype dtype, lk_shape shape, const void *values);
lk_onnx_value lk_onnx_number(lk_onnx *o, lk_dtype dtype, double value);
lk_onnx_value lk_onnx_list(lk_onnx *o, const int64_t *values, int count);
#define LK_ONNX_LIST(o, ...) \
    lk_onnx_list(o, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* A contiguous array that is not copied, and must last until the model is saved. */
lk_onnx_value lk_onnx_weight(lk_onnx *o, const lk_parameter *p);

void lk_onnx_input(lk_onnx *o, lk_onnx_value name, lk_dtype dtype, lk_symbolic_shape shape);
void lk_onnx_output(lk_onnx *o, lk_onnx_value name, lk_onnx_value value, lk_dtype dtype,
                    lk_symbolic_shape shape);

void lk_onnx_metadata(lk_onnx *o, const char *key, const char *value);

/* If the model would outgrow the 2 GiB of a message, its weights go into a second file, whose name
 * has this added. */
#define LK_ONNX_DATA_SUFFIX ".data"
lk_status lk_onnx_save(lk_onnx *o, const char *path);

#endif
