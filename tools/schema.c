/* Prints docs/job.schema.json, a JSON Schema of draft 7, from the tables that the parser reads.
 *
 * A key that holds a map, a list or a kind refers to the definition that is named by its path, such
 * as "train.optimizer", if there is one. Like the parser, the schema takes numbers and flags that
 * are written as strings, which is also how readers of YAML 1.1 see 1e-3. */
#include "io/dataset/source.h"
#include "io/job/settings.h"
#include "nn/formula/layer.h"
#include "tools/catalogs.h"
#include "tools/json.h"

#include <stdio.h>
#include <string.h>

#define REF(name) "{'$ref': '#/definitions/" name "'}"

enum { MAX_KINDS = 1024 };

/* What the tables leave to code. */
/* clang-format off */
static const struct { const char *name, *schema; } written_out[] = {
    {"flag", "{'type': ['boolean', 'string', 'null'],"
             " 'pattern': '^([Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$'}"},
    {"integer", "{'type': ['integer', 'string', 'null'],"
                " 'pattern': '^[-+]?[0-9]+([.]0*|([.][0-9]*)?[eE][+]?[0-9]+)?$'}"},
    {"number", "{'type': ['number', 'string', 'null'],"
               " 'pattern': '^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$'}"},
    {"word", "{'type': ['string', 'number', 'boolean', 'null']}"},
    {"argument", "{'type': 'string', 'pattern': '^[$]'}"},
    {"paths", "{'type': ['string', 'array'], 'pattern': ':/', 'items': " REF("paths") ","
              " 'description': 'FILE:/dataset'}"},
    {"fed", "{'type': 'object', 'required': ['shape']}"},
    {"field", "{'if': " REF("fed") ", 'then': {'maxProperties': 1},"
              " 'else': {'if': {'type': 'object'}, 'then': " REF("source") ", 'else': " REF("paths") "}}"},
    {"data.train", "{'minProperties': 1, 'additionalProperties': " REF("field") "}"},
    {"data.test", REF("data.train")},
    {"data.validation", "{'if': {'type': 'object'}, 'then': {'anyOf': [" REF("data.train") ", " REF("Hold-out") "]}, 'else':"
                        " {'allOf': [" REF("number") "], 'exclusiveMinimum': 0, 'exclusiveMaximum': 1}}"},
    {"shapes", "{'additionalProperties': {'type': 'array'}}"},
    {"blocks", "{'additionalProperties': " REF("block") "}"},
    {"layer.parameters", "{'additionalProperties': {'anyOf': [" REF("layer.parameter") ", " REF("argument") "]}}"},
    {"block.layers", REF("layers")},
    {"layers", "{'minItems': 1, 'items': " REF("layer") "}"},
};

static const char *const rules_across_sections[] = {
    "{'$comment': 'A model file stands for blocks, layers and init',"
    " 'if': {'required': ['model'], 'properties': {'model': {'not': {'type': 'null'}}}},"
    " 'then': {'properties': {'blocks': {'type': 'null'}, 'layers': {'type': 'null'},"
    " 'init': {'type': 'null'}, 'shapes': {'type': 'null'}}},"
    " 'else': {'required': ['layers'], 'properties': {'layers': {'type': 'array'}}}}",

    "{'$comment': 'Without blocks, every layer is of a known type',"
    " 'if': {'required': ['blocks']},"
    " 'else': {'properties': {'layers': {'items': " REF("layer.known") "}}}}",

    "{'$comment': 'Unless a program feeds it, a job has a batch size and a length',"
    " 'if': {'properties': {'data': {'properties': {'train':"
    " {'additionalProperties': {'not': " REF("fed") "}}}}}},"
    " 'then': {'properties': {'train': {'required': ['batch_size'],"
    " 'anyOf': [{'required': ['epochs']}, {'required': ['steps']}]}}}}",
};
/* clang-format on */

static bool is_required(const lk_option *o)
{
    return o->required && strcmp(o->name, "batch_size") != 0; /* which has a rule above */
}

static bool is_defined(const char *path)
{
    bool found = strcmp(path, "layer.activation") == 0;
    for (int i = 0; i < LK_COUNT(written_out); i++)
        found |= strcmp(written_out[i].name, path) == 0;
    for (const lk_registry_entry *section = lk_job_sections; section->name; section++)
        found |= strcmp(section->name, path) == 0;
    for (const placed_catalog *place = placed_catalogs; place->title; place++)
        found |= strcmp(place->key, path) == 0;
    return found;
}

/* Within a layer, any value may be a block's $argument. */
static const char *or_argument(const char *path)
{
    return strncmp(path, "layer.", 6) == 0 ? ", " REF("argument") : "";
}

static void put_number(const lk_option *o)
{
    bool whole = o->type == LK_INTEGER || o->type == LK_INTEGERS;
    put("{'allOf': [" REF("%s") "]", whole ? "integer" : "number");
    if (isfinite(o->min))
        put(", '%s': %s", o->above_min ? "exclusiveMinimum" : "minimum", lk_real_text(o->min).text);
    if (o->max != 0 && o->max <= INT32_MAX)
        put(", '%s': %s", o->below_max ? "exclusiveMaximum" : "maximum", lk_real_text(o->max).text);
    put("}");
}

static void put_choices(const lk_option *o)
{
    put("{'enum': [");
    for (const char *const *choice = o->choices; *choice; choice++) {
        bool flag = false;
        put("'%s', ", *choice);
        if (lk_parse_flag(*choice, &flag))
            put("%s, ", flag ? "true" : "false");
    }
    put("null]}");
}

static void put_one_value(const lk_option *o, const char *path)
{
    static const char *const containers[] = {
        [LK_LIST] = "'array'",
        [LK_MAP] = "'object'",
        [LK_TEXT_OR_MAP] = "'string', 'object'",
        [LK_ANY] = "'boolean', 'number', 'string', 'array', 'object'"};
    switch (o->type) {
    case LK_FLAG: put(REF("flag")); break;
    case LK_TEXT:
    case LK_TEXTS: o->choices ? put_choices(o) : put(REF("word")); break;
    case LK_INTEGER:
    case LK_INTEGERS:
    case LK_REAL:
    case LK_REALS: put_number(o); break;
    default:
        put("{'type': [%s%s]", containers[o->type], o->required ? "" : ", 'null'");
        if (is_defined(path))
            put(", 'allOf': [" REF("%s") "]", path);
        put("}");
    }
}

static void put_default(const lk_option *o)
{
    double number = 0;
    put(", 'default': ");
    if (lk_parse_flag(o->fallback, &(bool){false}))
        put("%s", o->fallback);
    else if (lk_parse_real(o->fallback, &number))
        put("%s", lk_real_text(number).text);
    else
        put_string(o->fallback);
}

/* `owner` is the path of the map that it is in. */
static void put_option(const lk_option *o, const char *owner)
{
    lk_text path;
    snprintf(path.text, sizeof path.text, "%s%s%s", owner, *owner ? "." : "", o->name);
    bool plural = o->type == LK_INTEGERS || o->type == LK_REALS || o->type == LK_TEXTS;
    bool more_choices = o->choices && o->type != LK_TEXT;
    const char *argument = or_argument(path.text);
    line("'%s': {'description': ", o->name);
    put_string(o->help);
    if (o->fallback && *o->fallback)
        put_default(o);
    /* Validators say more about what fails an allOf. */
    put(", '%s': [", plural || more_choices || *argument ? "anyOf" : "allOf");
    put_one_value(o, path.text);
    if (strcmp(path.text, "layer.inputs") == 0) /* a formula's */
        put(", {'type': 'object'}");
    if (more_choices) {
        put(", ");
        put_choices(o);
    }
    if (plural) {
        put(", {'type': 'array', 'minItems': 1, 'items': {'anyOf': [");
        put_one_value(o, path.text);
        put("%s]}}", argument);
    }
    put("%s]}", argument);
}

static void put_table(const lk_option *table, const char *owner)
{
    if (!table)
        return;
    line("'properties': {");
    for (const lk_option *o = table; o->name; o++)
        put_option(o, owner);
    end("}");
    int required = 0;
    for (const lk_option *o = table; o->name; o++)
        if (is_required(o))
            required++ ? put(", '%s'", o->name) : line("'required': ['%s'", o->name);
    if (required)
        put("]");
}

/* Allows no other keys but those of `common`, which are checked elsewhere. */
static void put_closed_table(const lk_option *table, const char *owner, const lk_option *common)
{
    put_table(table, owner);
    if (common) {
        line("'patternProperties': {'^(%s", common->name);
        for (const lk_option *o = common + 1; o->name; o++)
            put("|%s", o->name);
        put(")$': true}");
    }
    line("'additionalProperties': false");
}

static void define_section(const char *name, const lk_option *table)
{
    line("'%s': {", name);
    if (strcmp(name, "train.shuffle") == 0)
        line("'anyOf': [" REF("flag") ", {'type': 'object'}]");
    put_closed_table(table, name, NULL);
    end("}");
}

/* What a job may name in one place, as a word or as a map with `type`. */
typedef struct kinds {
    const char *name;
    const lk_option *common;
    describer *describe;
    bool open; /* it may also name a block */
    const lk_registry_entry *items[MAX_KINDS];
    int count;
} kinds;

static void add_kinds(kinds *all, const void *rows, size_t size)
{
    for (const char *row = rows; ((const lk_registry_entry *)row)->name; row += size)
        all->items[all->count++] = (const lk_registry_entry *)row;
}

static void define_names(const kinds *all)
{
    line("'%s.names': {'anyOf': [", all->name);
    for (int i = 0; i < all->count; i++) {
        description said = all->describe(all->items[i]);
        line("{'const': '%s'", all->items[i]->name);
        if (*said.text) {
            put(", 'description': ");
            put_string(said.text);
        }
        put("}");
    }
    put("%s", or_argument(all->name));
    end("]}");
    line("'%s.known': {'if': {'type': 'string'}, 'then': " REF(
             "%s.names") ", 'else': "
                         "{'properties': {'type': " REF("%s.names") "}}}",
         all->name, all->name, all->name);
}

/* The keys of the kinds from `first` on that share a table. Gives the place after them. */
static int put_keys(const kinds *all, int first)
{
    const lk_option *table = all->items[first]->options;
    const char *fallback = all->common->fallback ? all->common->fallback : "";
    bool is_default = false, needs_a_key = false;
    lk_text names = {""};
    int stop = first;
    for (; stop < all->count && all->items[stop]->options == table; stop++) {
        size_t used = strlen(names.text);
        snprintf(names.text + used, sizeof names.text - used, "%s'%s'", used ? ", " : "",
                 all->items[stop]->name);
        is_default |= strcmp(fallback, all->items[stop]->name) == 0;
    }
    for (const lk_option *o = table; o && o->name; o++)
        needs_a_key |= o->required;
    if (needs_a_key)
        line("{'if': {'enum': [%s]}, 'then': {'type': 'object'}}", names.text);
    line("{'if': {'type': 'object', 'properties': {'type': {'enum': [%s]}}%s}, 'then': {",
         names.text, is_default ? "" : ", 'required': ['type']");
    put_closed_table(table, all->name, all->common);
    end("}}");
    return stop;
}

static void define_kinds(const kinds *all)
{
    define_names(all);
    line("'%s': {", all->name);
    line("'type': ['string', 'object', 'null']");
    put_table(all->common, all->name);
    line("'allOf': [");
    /* The first form refuses nothing, but editors offer its names. */
    line(all->open ? "{'anyOf': [" REF("%s.known") ", {}]}" : REF("%s.known"), all->name);
    for (int i = 0; i < all->count;)
        i = put_keys(all, i);
    end("]");
    end("}");
}

static void define_layers(void)
{
    kinds layers = {"layer", lk_layer_options, layer_text, .open = true};
    for (const lk_layer_family *family = lk_layer_families; family->types; family++)
        add_kinds(&layers, family->types, sizeof *family->types);
    add_kinds(&layers, lk_formula_layers, sizeof *lk_formula_layers);
    define_kinds(&layers);
    define_section("layer.parameter", lk_formula_parameter_options);
    kinds activations = {"layer.activation", lk_type_option, .describe = layer_text};
    add_kinds(&activations, lk_activation_layers, sizeof *lk_activation_layers);
    define_kinds(&activations);
}

static void define_catalog(const placed_catalog *place)
{
    const lk_registry *catalog = place->catalog;
    bool is_list = !strchr(place->key, '.'); /* as `losses` is */
    kinds all = {is_list ? catalog->noun : place->key, catalog->common,
                 .describe = place->describe};
    add_kinds(&all, catalog->rows, catalog->row_size);
    if (is_list)
        line("'%s': {'items': " REF("%s") "}", place->key, all.name);
    define_kinds(&all);
}

int main(void)
{
    line("{");
    line("'$schema': 'http://json-schema.org/draft-07/schema#'");
    line("'title': 'A Lockstep job'");
    line("'type': 'object'");
    put_closed_table(lk_job_sections[0].options, "", NULL);
    line("'allOf': [");
    for (int i = 0; i < LK_COUNT(rules_across_sections); i++)
        line("%s", rules_across_sections[i]);
    end("]");

    line("'definitions': {");
    for (int i = 0; i < LK_COUNT(written_out); i++)
        line("'%s': %s", written_out[i].name, written_out[i].schema);
    for (const lk_registry_entry *section = lk_job_sections + 1; section->name; section++)
        define_section(section->options == lk_source_options ? "source" : section->name,
                       section->options);
    define_section("block", lk_block_options);
    define_layers();
    for (const placed_catalog *place = placed_catalogs; place->title; place++)
        define_catalog(place);
    end("}");
    end("}");
    return fflush(stdout) != 0;
}
