/* A summary as JSON. */
#include "core/tensor.h"
#include "io/report/json.h"
#include "lockstep/summary.h"

#include <inttypes.h>
#include <math.h>

static void put_counts(FILE *out, const lk_layer_summary *layer)
{
    fprintf(out, ", \"parameters\": %" PRId64 ", \"trained\": %" PRId64, layer->parameters,
            layer->trained);
    lk_json_put_number(out, ", \"flops\": ", layer->flops);
}

static void put_layers(FILE *out, const lk_summary *s, bool fields)
{
    const char *opening = "{\"name\": ";
    for (const lk_layer_summary *layer = s->layers; layer < s->layers + s->layer_count; layer++) {
        if (fields != !layer->type)
            continue;
        lk_json_put_text(out, opening, layer->name);
        fprintf(out, ", \"shape\": %s", lk_shape_text(layer->shape).text);
        if (!fields) {
            lk_json_put_text(out, ", \"type\": ", layer->type);
            lk_json_put_text(out, ", \"activation\": ", layer->activation);
            put_counts(out, layer);
        }
        fputc('}', out);
        opening = ", {\"name\": ";
    }
}

static void put_memory(FILE *out, const lk_memory_forecast *m)
{
    static const char *const holders[] = {[LK_HELD_BY_EACH_RANK] = "each_rank",
                                          [LK_HELD_BY_RANK_0] = "rank_0",
                                          [LK_HELD_BY_THE_NODE] = "node",
                                          [LK_HELD_BY_NEIGHBOURS] = "neighbours"};
    fprintf(out,
            ", \"memory\": {\"ranks\": %d, \"rank_0\": %.0f, \"other_rank\": %.0f, \"node\": %.0f, "
            "\"across_nodes\": %.0f, \"parts\": {",
            m->ranks, m->rank_0, m->other_rank, m->node, m->across_nodes);
    for (const lk_memory_part *p = m->parts; p < m->parts + m->part_count; p++)
        fprintf(out, "%s\"%s\": {\"bytes\": %.0f, \"holder\": \"%s\", \"moves_to_gpu\": %s}",
                p > m->parts ? ", " : "", p->name, p->bytes, holders[p->holder],
                p->moves_to_gpu ? "true" : "false");
    fputs("}}", out);
}

static void put_checkpoint(FILE *out, const lk_checkpoint_summary *c)
{
    fprintf(out, ", \"step\": %" PRId64 ", \"finished\": %s", c->step,
            c->is_finished ? "true" : "false");
    lk_json_put_number(out, ", \"seconds\": ", c->seconds);
    lk_json_put_number(out, ", \"loss\": ", c->loss);
    lk_json_put_text(out, ", \"best\": {\"metric\": ", c->best.name);
    lk_json_put_number(out, ", \"value\": ", c->best.value);
    lk_json_put_number(out, ", \"step\": ", c->best_step ? (double)c->best_step : NAN);
    lk_json_put_number(
        out, "}, \"validated_step\": ", c->validated_step ? (double)c->validated_step : NAN);
    lk_json_put_scores(out, ", \"metrics\": ", &c->scores);
}

void lk_summary_print_json(FILE *out, const lk_summary *s)
{
    if (!out || !s)
        return;
    fputs("{\"fields\": [", out);
    put_layers(out, s, true);
    fputs("], \"layers\": [", out);
    put_layers(out, s, false);
    fputc(']', out);
    put_counts(out, &s->total);
    fprintf(out,
            ", \"examples\": %" PRId64 ", \"validation_examples\": %" PRId64
            ", \"batch_size\": %" PRId64 ", \"steps\": %" PRId64,
            s->examples, s->validation_examples, s->batch_size, s->steps);
    if (s->memory.part_count > 0)
        put_memory(out, &s->memory);
    if (s->checkpoint)
        put_checkpoint(out, s->checkpoint);
    lk_json_put_text(out, ", \"job\": ", s->job);
    fputs("}\n", out);
}
