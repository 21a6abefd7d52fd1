/* A summary as JSON. */
#include "core/base/tensor.h"
#include "io/json/put.h"
#include "lockstep/summary.h"

#include <inttypes.h>
#include <math.h>

static void put_counts(FILE *stream, const lk_layer_summary *layer)
{
    fprintf(stream, ", \"parameters\": %" PRId64 ", \"trained\": %" PRId64, layer->parameters,
            layer->trained);
    lk_json_put_number(stream, ", \"flops\": ", layer->flops);
}

static void put_layers(FILE *stream, const lk_summary *s, bool fields)
{
    const char *opening = "{\"name\": ";
    for (const lk_layer_summary *layer = s->layers; layer < s->layers + s->layer_count; layer++) {
        if (fields != !layer->type)
            continue;
        lk_json_put_text(stream, opening, layer->name);
        fprintf(stream, ", \"shape\": %s", lk_shape_text(layer->shape).text);
        if (!fields) {
            lk_json_put_text(stream, ", \"type\": ", layer->type);
            lk_json_put_text(stream, ", \"activation\": ", layer->activation);
            put_counts(stream, layer);
        }
        fputc('}', stream);
        opening = ", {\"name\": ";
    }
}

static void put_memory(FILE *stream, const lk_memory_forecast *m)
{
    static const char *const holders[] = {[LK_HELD_BY_EACH_RANK] = "each_rank",
                                          [LK_HELD_BY_RANK_0] = "rank_0",
                                          [LK_HELD_BY_THE_NODE] = "node",
                                          [LK_HELD_BY_NEIGHBOURS] = "neighbours"};
    fprintf(stream,
            ", \"memory\": {\"ranks\": %d, \"rank_0\": %.0f, \"other_rank\": %.0f, \"node\": %.0f, "
            "\"across_nodes\": %.0f, \"parts\": {",
            m->ranks, m->rank_0, m->other_rank, m->node, m->across_nodes);
    for (const lk_memory_part *p = m->parts; p < m->parts + m->part_count; p++)
        fprintf(stream, "%s\"%s\": {\"bytes\": %.0f, \"holder\": \"%s\", \"moves_to_gpu\": %s}",
                p > m->parts ? ", " : "", p->name, p->bytes, holders[p->holder],
                p->moves_to_gpu ? "true" : "false");
    fputs("}}", stream);
}

static void put_checkpoint(FILE *stream, const lk_checkpoint_summary *c)
{
    fprintf(stream, ", \"step\": %" PRId64 ", \"finished\": %s", c->step,
            c->is_finished ? "true" : "false");
    lk_json_put_number(stream, ", \"seconds\": ", c->seconds);
    lk_json_put_number(stream, ", \"loss\": ", c->loss);
    lk_json_put_text(stream, ", \"best\": {\"metric\": ", c->best.name);
    lk_json_put_number(stream, ", \"value\": ", c->best.value);
    lk_json_put_number(stream, ", \"step\": ", c->best_step ? (double)c->best_step : NAN);
    lk_json_put_number(
        stream, "}, \"validated_step\": ", c->validated_step ? (double)c->validated_step : NAN);
    lk_json_put_scores(stream, ", \"metrics\": ", &c->scores);
}

void lk_summary_print_json(FILE *stream, const lk_summary *s)
{
    if (!stream || !s)
        return;
    fputs("{\"fields\": [", stream);
    put_layers(stream, s, true);
    fputs("], \"layers\": [", stream);
    put_layers(stream, s, false);
    fputc(']', stream);
    put_counts(stream, &s->total);
    fprintf(stream,
            ", \"examples\": %" PRId64 ", \"validation_examples\": %" PRId64
            ", \"batch_size\": %" PRId64 ", \"steps\": %" PRId64,
            s->examples, s->validation_examples, s->batch_size, s->steps);
    if (s->memory.part_count > 0)
        put_memory(stream, &s->memory);
    if (s->checkpoint)
        put_checkpoint(stream, s->checkpoint);
    lk_json_put_text(stream, ", \"job\": ", s->job);
    fputs("}\n", stream);
}
