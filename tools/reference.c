/* Prints docs/reference.md from the tables that the parser reads. */
#include "io/job/settings.h"
#include "nn/formula/layer.h"
#include "tools/catalogs.h"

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
                                        [LK_TEXT] = "string",
                                        [LK_INTEGERS] = "integer(s)",
                                        [LK_REALS] = "number(s)",
                                        [LK_TEXTS] = "string(s)",
                                        [LK_LIST] = "list",
                                        [LK_MAP] = "map",
                                        [LK_ANY] = "any",
                                        [LK_TEXT_OR_MAP] = "string or map"};
    bool only_choices = o->choices && o->type == LK_TEXT;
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

static bool says_the_same(description a, description b)
{
    return strcmp(a.text, b.text) == 0 && strcmp(a.math, b.math) == 0 &&
           strcmp(a.shapes, b.shapes) == 0;
}

static void put_description(description said)
{
    if (*said.math && !*said.text && !*said.shapes) {
        printf(": `%s`\n", said.math);
        return;
    }
    printf("%s%s\n", *said.text ? ": " : "", said.text);
    if (*said.math)
        printf("  - Formula: `%s`\n", said.math);
    if (*said.shapes)
        printf("  - Shapes: `%s`\n", said.shapes);
}

/* Neighbours of which the same is said share a line, and those with one table share that. */
static void put_kinds(const void *rows, size_t size, describer *describe)
{
    putchar('\n');
    for (const char *row = rows, *lead = "- "; ((const lk_registry_entry *)row)->name;
         row += size) {
        const lk_registry_entry *kind = (const lk_registry_entry *)row,
                                *next = (const lk_registry_entry *)(row + size);
        bool same_table = next->name && next->options == kind->options;
        bool same_line = same_table && says_the_same(describe(kind), describe(next));
        printf("%s**`%s`**", lead, kind->name);
        lead = same_line ? ", " : "- ";
        if (!same_line)
            put_description(describe(kind));
        if (!same_table)
            put_options(kind->options);
        if (!same_table && next->name && (kind->options || next->options))
            putchar('\n');
    }
}

static void put_catalog(const placed_catalog *place)
{
    const lk_registry *catalog = place->catalog;
    bool in_layer = strncmp(place->key, "layer.", 6) == 0;
    printf("\n## %s\n\nUnder %s`%s`, as a name or as a map with `type`.\n", place->title,
           in_layer ? "a layer's " : "", in_layer ? place->key + 6 : place->key);
    if (place->preface)
        printf("\n%s\n", place->preface);
    if (catalog->common != lk_type_option)
        put_options(catalog->common);
    put_kinds(catalog->rows, catalog->row_size, place->describe);
}

static void put_formulas(void)
{
    puts("\n### Formulas\n\n[Formulas](formulas.md) describes the language.");
    put_kinds(lk_formula_layers, sizeof *lk_formula_layers, layer_text);
    puts("\nEach entry of `parameters` takes these keys.");
    put_options(lk_formula_parameter_options);
    puts("\n## Functions of formulas\n\nEvery [activation](#activations) is a function too.");
    for (const lk_builtin_family *family = lk_builtin_families; family->rows; family++) {
        printf("\n| %s | Result |\n|---|---|\n", family->title);
        for (const lk_builtin *row = family->rows; row->name; row++) {
            printf("| `%s(%s)` | ", row->name, row->signature);
            for (const char *c = row->help; *c; c++)
                printf(*c == '|' ? "\\%c" : "%c", *c);
            puts(" |");
        }
    }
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
    for (const lk_registry_entry *section = lk_job_sections; section->name; section++) {
        printf("\n### %s\n", section->name);
        put_options(section->options);
    }
    puts("\n### Each entry of blocks");
    put_options(lk_block_options);
    puts("\n## Layers\n\n"
         "In a formula, `x` is the input, `y` the output and `@` a matrix product. The output has "
         "the\n"
         "input's shape unless shapes are given. A random layer's formula holds in training, and "
         "`y = x`\n"
         "otherwise.\n\n"
         "Any layer takes these keys.");
    put_options(lk_layer_options);
    for (const lk_layer_family *family = lk_layer_families; family->types; family++) {
        printf("\n### %s\n", family->title);
        put_kinds(family->types, sizeof *family->types, layer_text);
    }
    put_formulas();
    for (const placed_catalog *place = placed_catalogs; place->title; place++)
        put_catalog(place);
    return fflush(stdout) != 0;
}
