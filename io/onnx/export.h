/* A model as ONNX, made from the nodes of its graph, so that no layer needs to know of it. */
#ifndef LK_IO_ONNX_EXPORT_H
#define LK_IO_ONNX_EXPORT_H

#include "io/onnx/writer.h"
#include "nn/model/outputs.h"

/* `data` is the job's section. */
lk_status lk_onnx_export(const lk_model *model, lk_array_source parameters,
                         const lk_outputs *outputs, const lk_tree *data, const char *path);

#endif
