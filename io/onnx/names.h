/* What a job says of its fields, for a model that leaves the job behind. `data` is its section. */
#ifndef LK_IO_ONNX_NAMES_H
#define LK_IO_ONNX_NAMES_H

#include "io/onnx/symbolic_graph.h"

/* What `predict` takes off the values of a plain source for this field. */
double lk_field_subtract(const lk_tree *data, const char *field);

/* Adds FIELD.columns, FIELD.classes and FIELD.dimensions to the metadata, as JSON. */
void lk_onnx_name_fields(lk_onnx *o, const lk_tree *data);

/* The same for the first output, from its loss's target. */
void lk_onnx_name_output(lk_onnx *o, const lk_symbolic_graph *graph, const char *name);

#endif
