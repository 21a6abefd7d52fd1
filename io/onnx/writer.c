#include "io/onnx/writer.h"

#include "core/base/debug.h"
#include "io/fs/file.h"

#include <inttypes.h>
#include <string.h>

enum { FORMAT_VERSION = 8, OPERATOR_SET = 18 }; /* both of ONNX 1.13 */

/* The fields of the messages in onnx.proto, and the values of its enums. */
enum { MODEL_FORMAT = 1, MODEL_PRODUCER, MODEL_PRODUCER_VERSION, MODEL_GRAPH = 7, MODEL_OPERATORS };
enum { MODEL_METADATA = 14, OPERATORS_VERSION = 2 };
enum { GRAPH_NODE = 1, GRAPH_NAME, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_OP = 4, NODE_ATTRIBUTE };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_NUMBER = 3, ATTRIBUTE_TEXT, ATTRIBUTE_GRAPH = 6 };
enum { ATTRIBUTE_LIST = 8, ATTRIBUTE_KIND = 20 };
enum { KIND_NUMBER = 2, KIND_TEXT, KIND_GRAPH = 5, KIND_LIST = 7 };
enum { TENSOR_DIM = 1, TENSOR_TYPE, TENSOR_NAME = 8, TENSOR_BYTES };
enum { TENSOR_WHERE = 13, TENSOR_IS_EXTERNAL, ENTRY_KEY = 1, ENTRY_VALUE };
enum { VALUE_NAME = 1, VALUE_TYPE, TYPE_TENSOR = 1, ARRAY_TYPE = 1, ARRAY_SHAPE };
enum { SHAPE_DIM = 1, DIM_SIZE = 1, DIM_NAME };

static const int type_numbers[LK_DTYPE_COUNT] = {
    [LK_F32] = 1,  [LK_U8] = 2,   [LK_I8] = 3,   [LK_U16] = 4,  [LK_I16] = 5,
    [LK_I32] = 6,  [LK_I64] = 7,  [LK_BOOL] = 9, [LK_F16] = 10, [LK_F64] = 11,
    [LK_U32] = 12, [LK_U64] = 13, [LK_BF16] = 16};

typedef struct lk_onnx_weight {
    lk_onnx_value name;
    const lk_parameter *parameter;
    int64_t size;
    lk_proto head; /* the initializer but for its bytes */
} weight;

void lk_onnx_free(lk_onnx *o)
{
    LK_EACH (w, o->weights, o->weight_count)
        lk_proto_free(&w->head);
    lk_proto_free(&o->graph);
    lk_proto_free(&o->body);
    lk_proto_free(&o->metadata);
    lk_region_free(&o->region);
}

lk_onnx_value lk_onnx_fail(lk_onnx *o, const char *format, ...)
{
    if (o->status == LK_OK) {
        va_list arguments;
        va_start(arguments, format);
        lk_set_message_list(format, arguments);
        va_end(arguments);
        o->status = lk_fail(LK_INVALID, "cannot export to ONNX: %s", lk_error_message());
    }
    return "";
}

void *lk_onnx_alloc(lk_onnx *o, size_t count, size_t size)
{
    void *memory = lk_region_alloc(&o->region, count, size);
    o->status = memory ? o->status : LK_NO_MEMORY;
    return memory;
}

static lk_onnx_value if_allocated(lk_onnx *o, lk_onnx_value name)
{
    o->status = name ? o->status : LK_NO_MEMORY;
    return name ? name : "";
}

lk_onnx_value lk_onnx_name(lk_onnx *o, const char *prefix, const char *name)
{
    return if_allocated(o, lk_region_format(&o->region, "%s%s", prefix, name));
}

/* No field or layer has a slash in its name. */
lk_onnx_value lk_onnx_new_value(lk_onnx *o)
{
    return if_allocated(o, lk_region_format(&o->region, "values/%d", o->value_count++));
}

static lk_proto *scope(lk_onnx *o)
{
    return o->in_body ? &o->body : &o->graph;
}

static void put_attribute(lk_proto *p, const lk_attribute *a)
{
    size_t attribute = lk_proto_begin(p, NODE_ATTRIBUTE);
    lk_proto_text(p, ATTRIBUTE_NAME, a->name);
    if (a->text) {
        lk_proto_integer(p, ATTRIBUTE_KIND, KIND_TEXT);
        lk_proto_text(p, ATTRIBUTE_TEXT, a->text);
    } else if (a->list) {
        lk_proto_integer(p, ATTRIBUTE_KIND, KIND_LIST);
        for (int i = 0; i < a->count; i++)
            lk_proto_integer(p, ATTRIBUTE_LIST, a->list[i]);
    } else if (a->graph) {
        lk_proto_integer(p, ATTRIBUTE_KIND, KIND_GRAPH);
        size_t graph = lk_proto_begin(p, ATTRIBUTE_GRAPH);
        lk_proto_text(p, GRAPH_NAME, a->name);
        lk_proto_merge(p, a->graph);
        lk_proto_end(p, graph);
    } else {
        lk_proto_integer(p, ATTRIBUTE_KIND, KIND_NUMBER);
        lk_proto_integer(p, ATTRIBUTE_NUMBER, a->number);
    }
    lk_proto_end(p, attribute);
}

void lk_onnx_node(lk_onnx *o, const char *op, const lk_onnx_value *inputs,
                  const lk_attribute *attributes, const lk_onnx_value *outputs)
{
    lk_proto *p = scope(o);
    size_t node = lk_proto_begin(p, GRAPH_NODE);
    for (; *inputs; inputs++)
        lk_proto_text(p, NODE_INPUT, *inputs);
    for (; *outputs; outputs++)
        lk_proto_text(p, NODE_OUTPUT, *outputs);
    lk_proto_text(p, NODE_OP, op);
    for (; attributes && attributes->name; attributes++)
        put_attribute(p, attributes);
    lk_proto_end(p, node);
}

lk_onnx_value lk_onnx_op(lk_onnx *o, const char *op, const lk_onnx_value *inputs,
                         const lk_attribute *attributes)
{
    lk_onnx_value y = lk_onnx_new_value(o);
    lk_onnx_node(o, op, inputs, attributes, LK_ONNX_VALUES(y));
    return y;
}

lk_onnx_value lk_onnx_cast(lk_onnx *o, lk_onnx_value x, lk_dtype dtype)
{
    return lk_onnx_op(o, "Cast", LK_ONNX_VALUES(x),
                      LK_ATTRIBUTES({"to", .number = type_numbers[dtype]}));
}

static size_t begin_initializer(lk_proto *p, lk_onnx_value name, lk_dtype dtype,
                                const lk_shape *shape)
{
    size_t tensor = lk_proto_begin(p, GRAPH_INITIALIZER);
    for (int axis = 0; axis < shape->rank; axis++)
        lk_proto_integer(p, TENSOR_DIM, shape->dims[axis]);
    lk_proto_integer(p, TENSOR_TYPE, type_numbers[dtype]);
    lk_proto_text(p, TENSOR_NAME, name);
    return tensor;
}

lk_onnx_value lk_onnx_constant(lk_onnx *o, lk_dtype dtype, lk_shape shape, const void *values)
{
    lk_onnx_value name = lk_onnx_new_value(o);
    size_t tensor = begin_initializer(scope(o), name, dtype, &shape);
    lk_proto_bytes(scope(o), TENSOR_BYTES, values, lk_shape_size(&shape) * lk_dtypes[dtype].size);
    lk_proto_end(scope(o), tensor);
    return name;
}

lk_onnx_value lk_onnx_number(lk_onnx *o, lk_dtype dtype, double value)
{
    if (dtype == LK_I64)
        return lk_onnx_constant(o, dtype, LK_SCALAR, &(int64_t){(int64_t)value});
    if (dtype == LK_F32)
        return lk_onnx_constant(o, dtype, LK_SCALAR, &(float){(float)value});
    return lk_onnx_constant(o, dtype, LK_SCALAR, &value);
}

lk_onnx_value lk_onnx_list(lk_onnx *o, const int64_t *values, int count)
{
    return lk_onnx_constant(o, LK_I64, LK_SHAPE(count), values);
}

lk_onnx_value lk_onnx_weight(lk_onnx *o, const lk_parameter *p)
{
    weight new = {lk_onnx_name(o, "parameters/", p->name), p,
                  .size = lk_shape_size(&p->shape) * lk_dtypes[p->dtype].size};
    lk_status status = LK_APPEND(&o->region, o->weights, o->weight_count, new);
    return status == LK_OK ? new.name : if_allocated(o, NULL);
}

/* Of a size that grows in another way than the batch does, nothing is said. */
static void declare(lk_proto *p, int field, lk_onnx_value name, lk_dtype dtype,
                    const lk_symbolic_shape *shape)
{
    size_t value = lk_proto_begin(p, field);
    lk_proto_text(p, VALUE_NAME, name);
    size_t type = lk_proto_begin(p, VALUE_TYPE), array = lk_proto_begin(p, TYPE_TENSOR);
    lk_proto_integer(p, ARRAY_TYPE, type_numbers[dtype]);
    size_t dims = lk_proto_begin(p, ARRAY_SHAPE);
    LK_EACH (size, shape->dims, shape->rank) {
        size_t dim = lk_proto_begin(p, SHAPE_DIM);
        if (size->per_row == 0)
            lk_proto_integer(p, DIM_SIZE, size->fixed);
        else if (size->per_row == 1 && size->fixed == 0)
            lk_proto_text(p, DIM_NAME, "batch");
        lk_proto_end(p, dim);
    }
    lk_proto_end(p, dims);
    lk_proto_end(p, array);
    lk_proto_end(p, type);
    lk_proto_end(p, value);
}

void lk_onnx_input(lk_onnx *o, lk_onnx_value name, lk_dtype dtype, lk_symbolic_shape shape)
{
    declare(scope(o), GRAPH_INPUT, name, dtype, &shape);
}

void lk_onnx_output(lk_onnx *o, lk_onnx_value name, lk_onnx_value value, lk_dtype dtype,
                    lk_symbolic_shape shape)
{
    lk_onnx_node(o, "Identity", LK_ONNX_VALUES(value), NULL, LK_ONNX_VALUES(name));
    declare(scope(o), GRAPH_OUTPUT, name, dtype, &shape);
}

static void put_entry(lk_proto *p, int field, const char *key, const char *value)
{
    size_t entry = lk_proto_begin(p, field);
    lk_proto_text(p, ENTRY_KEY, key);
    lk_proto_text(p, ENTRY_VALUE, value);
    lk_proto_end(p, entry);
}

void lk_onnx_metadata(lk_onnx *o, const char *key, const char *value)
{
    put_entry(&o->metadata, MODEL_METADATA, key, value);
}

/* Moves the weights to the second file, and leaves their locations in the graph. */
static lk_status write_data(lk_onnx *o, const lk_atomic_file *data)
{
    static const char zeros[4096]; /* each starts on a page, so that it can be mapped */
    const char *slash = strrchr(data->final.text, '/');
    int64_t offset = 0;
    LK_EACH (w, o->weights, o->weight_count) {
        size_t tensor =
            begin_initializer(&o->graph, w->name, w->parameter->dtype, &w->parameter->shape);
        put_entry(&o->graph, TENSOR_WHERE, "location", slash ? slash + 1 : data->final.text);
        put_entry(&o->graph, TENSOR_WHERE, "offset", lk_text_format("%" PRId64, offset).text);
        put_entry(&o->graph, TENSOR_WHERE, "length", lk_text_format("%" PRId64, w->size).text);
        lk_proto_integer(&o->graph, TENSOR_IS_EXTERNAL, true);
        lk_proto_end(&o->graph, tensor);
        int64_t room = lk_round_up(w->size, sizeof zeros);
        LK_TRY(lk_array_source_write(o->source, w->parameter, data));
        LK_TRY(lk_atomic_file_write(data, zeros, room - w->size));
        offset += room;
    }
    return LK_OK;
}

/* Returns the size that the weights take within a model. */
static int64_t make_heads(lk_onnx *o)
{
    int64_t size = 0;
    LK_EACH (w, o->weights, o->weight_count) {
        size_t tensor =
            begin_initializer(&w->head, w->name, w->parameter->dtype, &w->parameter->shape);
        lk_proto_end_short(&w->head, lk_proto_begin(&w->head, TENSOR_BYTES), w->size);
        lk_proto_end_short(&w->head, tensor, w->size);
        o->status = w->head.status == LK_OK ? o->status : w->head.status;
        size += (int64_t)w->head.size + w->size;
    }
    return size;
}

static lk_status write_part(const lk_atomic_file *file, const lk_proto *part)
{
    LK_TRY(part->status);
    return lk_atomic_file_write(file, part->bytes, part->size);
}

/* The graph is the model's last field, and the weights that stay in it are the graph's last. */
static lk_status write_model(const lk_onnx *o, const lk_atomic_file *file, int64_t size_of_weights)
{
    lk_proto model = {0};
    lk_proto_integer(&model, MODEL_FORMAT, FORMAT_VERSION);
    lk_proto_text(&model, MODEL_PRODUCER, "lockstep");
    lk_proto_text(&model, MODEL_PRODUCER_VERSION, LK_VERSION);
    size_t operators = lk_proto_begin(&model, MODEL_OPERATORS);
    lk_proto_integer(&model, OPERATORS_VERSION, OPERATOR_SET);
    lk_proto_end(&model, operators);
    lk_proto_merge(&model, &o->metadata);
    size_t graph = lk_proto_begin(&model, MODEL_GRAPH);
    lk_proto_text(&model, GRAPH_NAME, "model");
    lk_proto_merge(&model, &o->graph);
    lk_proto_end_short(&model, graph, size_of_weights);
    lk_status status = write_part(file, &model);
    lk_proto_free(&model);
    LK_TRY(status);
    LK_EACH (w, o->weights, size_of_weights > 0 ? o->weight_count : 0) {
        LK_TRY(write_part(file, &w->head));
        LK_TRY(lk_array_source_write(o->source, w->parameter, file));
    }
    return LK_OK;
}

/* Neither file replaces an older one until both are written. */
static lk_status write_in_two(lk_onnx *o, const lk_atomic_file *file)
{
    lk_path path;
    lk_atomic_file data;
    LK_TRY(lk_path_format(&path, "%s" LK_ONNX_DATA_SUFFIX, file->final.text));
    LK_TRY(lk_atomic_file_begin(&data, path.text));
    lk_status status = write_data(o, &data);
    return lk_atomic_file_finish(&data, status == LK_OK ? write_model(o, file, 0) : status);
}

lk_status lk_onnx_save(lk_onnx *o, const char *path)
{
    enum { LARGEST_GRAPH = INT32_MAX - (1 << 20) };
    int64_t size_of_weights = make_heads(o);
    bool fits = (int64_t)(o->graph.size + o->metadata.size) + size_of_weights <= LARGEST_GRAPH &&
                !lk_debugging("external_data");
    lk_atomic_file file;
    LK_TRY(o->status);
    LK_TRY(lk_atomic_file_begin(&file, path));
    return lk_atomic_file_finish(&file, fits ? write_model(o, &file, size_of_weights)
                                             : write_in_two(o, &file));
}
