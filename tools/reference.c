/* Prints docs/reference.md from the tables that the parser reads. */
#include "dist/settings.h"
#include "nn/metric.h"

#include <stdio.h>
#include <string.h>

static void put_range(const lk_option *o)
{
    if (isfinite(o->min))
        printf(" %s %s", o->above_min ? ">" : "≥", lk_real_text(o->min).text);
    if (o->max != 0 && o->max <= INT32_MAX)
        printf("%s %s %s", isfinite(o->min) ? "," : "", o->below_max ? "<" : "≤",
               lk_real_text(o->max).text);
}

static void put_values(const lk_option *o)
{
    static const char *const types[] = {[LK_FLAG] = "true, false",
                                        [LK_INTEGER] = "integer",
                                        [LK_REAL] = "number",
                                        [LK_WORD] = "word",
                                        [LK_INTEGERS] = "integer(s)",
                                        [LK_REALS] = "number(s)",
                                        [LK_WORDS] = "word(s)",
                                        [LK_LIST] = "list",
                                        [LK_MAP] = "map",
                                        [LK_ANY] = "any",
                                        [LK_WORD_OR_MAP] = "word or map"};
    bool only_choices = o->choices && o->type == LK_WORD;
    fputs(only_choices ? "" : types[o->type], stdout);
    if (o->type == LK_INTEGER || o->type == LK_INTEGERS || o->type == LK_REAL ||
        o->type == LK_REALS)
        put_range(o);
    for (int i = 0; o->choices && o->choices[i]; i++)
        printf("%s`%s`", i || !only_choices ? ", " : "", o->choices[i]);
}

static void put_options(const lk_option *options)
{
    if (!options)
        return;
    puts("\n| Key | Values | Default | Meaning |\n|---|---|---|---|");
    for (const lk_option *o = options; o->name; o++) {
        printf("| `%s` | ", o->name);
        put_values(o);
        printf(" | %s | %s |\n",
               o->required   ? "required"
               : o->fallback ? o->fallback
                             : "",
               o->help);
    }
}

/* What is said of a kind besides its options. */
typedef lk_text describer(const lk_kind *kind);

static lk_text sentence(const char *help, const char *rest)
{
    lk_text said;
    snprintf(said.text, sizeof said.text, "%s%s%s", help ? help : "", help ? ". " : "", rest);
    return said;
}

static lk_text no_text(const lk_kind *kind)
{
    (void)kind;
    return sentence(NULL, "");
}

static lk_text layer_text(const lk_kind *kind)
{
    const lk_layer_type *type = (const lk_layer_type *)kind;
    char inputs[64] = "";
    if (type->optional_inputs)
        snprintf(inputs, sizeof inputs, "Up to %d inputs.", 1 + type->optional_inputs);
    else if (type->inputs)
        snprintf(inputs, sizeof inputs, "Two %sinputs.",
                 type->inputs == LK_MANY_INPUTS ? "or more " : "");
    return sentence(type->help, inputs);
}

static lk_text loss_text(const lk_kind *kind)
{
    return sentence(lk_loss_help(kind), "");
}

static lk_text metric_text(const lk_kind *kind)
{
    const lk_metric_type *type = (const lk_metric_type *)kind;
    char rest[128] = "";
    if (type->column)
        snprintf(rest, sizeof rest, "%s is better.%s%s%s", type->minimised ? "Lower" : "Higher",
                 type->suffix ? " Also gives `<name>" : "", type->suffix ? type->suffix : "",
                 type->suffix ? "`." : "");
    return sentence(type->help, rest);
}

static void end_line(const char *said)
{
    int length = (int)strlen(said);
    printf("%s%.*s\n", length ? ": " : "", length - (length && said[length - 1] == ' '), said);
}

/* Neighbours of which the same is said share a line, and those with one table share that. */
static void put_kinds(const void *rows, size_t size, describer *describe)
{
    putchar('\n');
    for (const char *row = rows, *lead = "- "; ((const lk_kind *)row)->name; row += size) {
        const lk_kind *kind = (const lk_kind *)row, *next = (const lk_kind *)(row + size);
        bool same_table = next->name && next->options == kind->options;
        bool same_line = same_table && strcmp(describe(kind).text, describe(next).text) == 0;
        printf("%s**`%s`**", lead, kind->name);
        lead = same_line ? ", " : "- ";
        if (!same_line)
            end_line(describe(kind).text);
        if (!same_table)
            put_options(kind->options);
        if (!same_table && next->name && (kind->options || next->options))
            putchar('\n');
    }
}

static void put_catalog(const char *title, const char *place, const lk_catalog *catalog,
                        describer *describe)
{
    printf("\n## %s\n\nUnder %s, as a word or as a map with `type`.\n", title, place);
    if (catalog->common != lk_type_option)
        put_options(catalog->common);
    put_kinds(catalog->rows, catalog->row_size, describe);
}

int main(void)
{
    puts("# Job file reference\n\n"
         "Every key that a job file takes. A table of keys belongs to the types listed just above "
         "it.\n"
         "`integer(s)` and the like take one value or a list. Shapes and axes are those of one\n"
         "example, channels last.\n\n"
         "This page is made from the parser's own tables: `cmake --build build --target "
         "reference`.\n\n"
         "## Sections");
    for (const lk_kind *section = lk_job_sections; section->name; section++) {
        printf("\n### %s\n", section->name);
        put_options(section->options);
    }
    puts("\n### Each entry of blocks");
    put_options(lk_block_options);
    puts("\n## Layers\n\nAny layer takes these keys.");
    put_options(lk_layer_options);
    for (const lk_layer_family *family = lk_layer_families; family->types; family++) {
        printf("\n### %s\n", family->title);
        put_kinds(family->types, sizeof *family->types, layer_text);
    }
    put_catalog("Inits", "a layer's `init`", &lk_inits, no_text);
    put_catalog("Constraints", "a layer's `constraint`", &lk_constraints, no_text);
    put_catalog("Weight noise", "a layer's `weight_noise`", &lk_weight_noises, no_text);
    put_catalog("Losses", "`losses`", &lk_losses, loss_text);
    put_catalog("Metrics", "`metrics`", &lk_metrics, metric_text);
    put_catalog("Optimizers", "`train.optimizer`", &lk_optimizers, no_text);
    put_catalog("Schedules", "`train.schedule`", &lk_schedules, no_text);
    return fflush(stdout) != 0;
}
