/* The summary of a job or a checkpoint as JSON. */
#include "core/base/memory.h"
#include "io/json/json.h"

#include <math.h>

static json_t *set_counts(json_t *o, const lk_layer_summary *layer)
{
    o = lk_json_set(o, "parameters", json_integer(layer->parameters));
    o = lk_json_set(o, "trained", json_integer(layer->trained));
    return lk_json_set(o, "flops", lk_json_number(layer->flops));
}

static json_t *fields_and_layers(const lk_summary *s)
{
    json_t *fields = json_array(), *layers = json_array();
    LK_EACH (layer, s->layers, s->layer_count) {
        json_t *o = json_pack("{so so}", "name", lk_json_string(layer->name), "shape",
                              lk_json_shape(layer->shape.dims, layer->shape.rank));
        if (!layer->type) {
            fields = lk_json_append(fields, o);
            continue;
        }
        o = lk_json_set(o, "type", lk_json_string(layer->type));
        o = lk_json_set(o, "activation", lk_json_string(layer->activation));
        layers = lk_json_append(layers, set_counts(o, layer));
    }
    return json_pack("{so so}", "fields", fields, "layers", layers);
}

static json_t *memory(const lk_memory_forecast *m)
{
    static const char *const holders[] = {[LK_HELD_BY_EACH_RANK] = "each_rank",
                                          [LK_HELD_BY_RANK_0] = "rank_0",
                                          [LK_HELD_BY_THE_NODE] = "node",
                                          [LK_HELD_BY_NEIGHBOURS] = "neighbours"};
    json_t *parts = json_object(), *o = json_pack("{si}", "ranks", m->ranks);
    LK_EACH (p, m->parts, m->part_count)
        parts =
            lk_json_set(parts, p->name,
                        json_pack("{so ss sb}", "bytes", lk_json_number(round(p->bytes)), "holder",
                                  holders[p->holder], "moves_to_gpu", p->moves_to_gpu));
    o = lk_json_set(o, "rank_0", lk_json_number(round(m->rank_0)));
    o = lk_json_set(o, "other_rank", lk_json_number(round(m->other_rank)));
    o = lk_json_set(o, "node", lk_json_number(round(m->node)));
    o = lk_json_set(o, "across_nodes", lk_json_number(round(m->across_nodes)));
    return lk_json_set(o, "parts", parts);
}

static json_t *all_reduces(const lk_summary *s)
{
    json_t *list = json_array();
    LK_EACH (e, s->all_reduces, s->all_reduce_count)
        list = lk_json_append(list, json_pack("{si sI sI sf sf sf sf}", "nodes", e->nodes,
                                              "buckets", (json_int_t)e->buckets, "bucket_size",
                                              (json_int_t)e->bucket_size, "node_messages",
                                              e->node_messages, "node_bytes", e->node_bytes,
                                              "seconds", e->seconds, "least_compute_seconds",
                                              e->least_compute_seconds));
    return list;
}

static json_t *step_or_null(int64_t step)
{
    return step ? json_integer(step) : json_null();
}

static json_t *set_checkpoint(json_t *o, const lk_checkpoint_summary *c)
{
    json_t *best = json_pack("{so so so}", "metric", lk_json_string(c->best.name), "value",
                             lk_json_number(c->best.value), "step", step_or_null(c->best_step));
    o = lk_json_set(o, "step", json_integer(c->step));
    o = lk_json_set(o, "finished", json_boolean(c->is_finished));
    o = lk_json_set(o, "seconds", lk_json_number(c->seconds));
    o = lk_json_set(o, "loss", lk_json_number(c->loss));
    o = lk_json_set(o, "best", best);
    o = lk_json_set(o, "validated_step", step_or_null(c->validated_step));
    return lk_json_set(o, "metrics", lk_json_scores(&c->scores));
}

json_t *lk_json_summary(const lk_summary *s)
{
    if (!s)
        return json_null();
    json_t *o = set_counts(fields_and_layers(s), &s->total);
    o = lk_json_set(o, "examples", json_integer(s->examples));
    o = lk_json_set(o, "validation_examples", json_integer(s->validation_examples));
    o = lk_json_set(o, "batch_size", json_integer(s->batch_size));
    o = lk_json_set(o, "steps", json_integer(s->steps));
    if (s->memory.part_count > 0)
        o = lk_json_set(o, "memory", memory(&s->memory));
    if (s->all_reduce_count > 0)
        o = lk_json_set(o, "all_reduce", all_reduces(s));
    if (s->checkpoint)
        o = set_checkpoint(o, s->checkpoint);
    return lk_json_set(o, "job", lk_json_string(s->job));
}

void lk_summary_print_json(FILE *stream, const lk_summary *s)
{
    if (stream && s)
        lk_json_print(stream, lk_json_summary(s), "\n");
}
