#include "io/onnx/names.h"

#include "io/json/json.h"

#include <stdlib.h>

double lk_field_subtract(const lk_tree *data, const char *field)
{
    const lk_tree *spec = lk_tree_get(lk_tree_get(data, "validation"), field);
    return lk_get_real(spec ? spec : lk_tree_get(lk_tree_get(data, "train"), field), "subtract");
}

/* Names are strings, whatever they look like. A map's scalars are the numbers of classes. */
static json_t *names_as_json(const lk_tree *names)
{
    bool is_map = names->kind == LK_TREE_MAP;
    json_t *all = is_map ? json_object() : json_array();
    LK_EACH_CHILD (item, names) {
        json_t *value = item->kind != LK_TREE_SCALAR ? names_as_json(item)
                        : is_map                     ? lk_json_number(lk_as_real(item))
                                                     : lk_json_string(item->text);
        all = is_map ? lk_json_set(all, item->key, value) : lk_json_append(all, value);
    }
    return all;
}

static void add_names(lk_onnx *o, const char *owner, const char *suffix, const lk_tree *names)
{
    char *json = NULL;
    if (!names || names->count == 0)
        return;
    if (lk_json_format(names_as_json(names), JSON_COMPACT, &json) == LK_OK)
        lk_onnx_metadata(o, lk_onnx_name(o, owner, suffix), json);
    else
        o->status = LK_NO_MEMORY;
    free(json);
}

/* A run that recorded no names may still have chosen its columns by name. */
static const lk_tree *columns_of(const lk_tree *spec)
{
    const lk_tree *recorded = lk_tree_get(spec, "column_names"),
                  *chosen = lk_tree_get(spec, "columns");
    if (recorded)
        return recorded;
    LK_EACH_CHILD (column, chosen)
        if (lk_parse_integer(column->text, &(int64_t){0}))
            return NULL;
    return chosen;
}

void lk_onnx_name_fields(lk_onnx *o, const lk_tree *data)
{
    LK_EACH_CHILD (spec, lk_tree_get(data, "train")) {
        add_names(o, spec->key, ".columns", columns_of(spec));
        add_names(o, spec->key, ".classes", lk_tree_get(spec, "classes"));
        add_names(o, spec->key, ".dimensions", lk_tree_get(spec, "dimensions"));
    }
}

void lk_onnx_name_output(lk_onnx *o, const lk_symbolic_graph *graph, const char *name)
{
    const lk_model *model = graph->model;
    const lk_tree *fields = lk_tree_get(graph->data, "train");
    int64_t width = graph->outputs[0]->shape.rank > 1 ? lk_dim(graph->outputs[0], -1) : 1;
    bool *origins = lk_onnx_alloc(o, lk_model_output_count(model), sizeof *origins);
    if (!origins || lk_tree_get(fields, name)) /* the keys are that field's */
        return;
    lk_model_mark_origins(model, graph->wanted->ids[0], origins);
    LK_EACH (loss, model->losses, model->loss_count) {
        if (!origins[loss->input] || loss->target < 0 || loss->target >= model->field_count)
            continue;
        const lk_tree *spec = lk_tree_get(fields, model->fields[loss->target].name);
        const lk_tree *columns = columns_of(spec), *classes = lk_tree_get(spec, "classes");
        if (columns && columns->count == width)
            add_names(o, name, ".columns", columns);
        if (classes && classes->kind == LK_TREE_LIST && classes->count == lk_imax(width, 2) &&
            lk_get_real(spec, "subtract") == 0 && loss->classifies)
            add_names(o, name, ".classes", classes);
        return;
    }
}
