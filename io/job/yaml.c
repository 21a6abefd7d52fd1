#include "io/job/yaml.h"

#include "io/fs/strings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

enum { MAX_DEPTH = 64, MAX_NODES = 1000000, MAX_EXPANDED_BYTES = 16 << 20 };

typedef struct anchor {
    const lk_tree *tree;
    int nodes, depth;
    int64_t bytes;
} anchor;

typedef struct reader {
    lk_region *region, scratch;
    yaml_parser_t parser;
    yaml_event_t event;
    lk_tree location; /* of that event */
    bool has_lines;
    anchor *anchors;
    int anchor_count;
    lk_string_map *anchor_names;
    int nodes, deepest;     /* aliases counted in full */
    int64_t scalar_bytes;   /* likewise */
    int64_t expanded_bytes; /* of the document, and of the aliases so far */
} reader;

static lk_status advance(reader *r)
{
    yaml_event_delete(&r->event);
    bool parsed = yaml_parser_parse(&r->parser, &r->event);
    yaml_mark_t mark = parsed ? r->event.start_mark : r->parser.problem_mark;
    r->location.line = r->has_lines ? (int)mark.line + 1 : 0;
    if (parsed)
        return LK_OK;
    if (r->parser.error == YAML_MEMORY_ERROR)
        return lk_fail(LK_NO_MEMORY, "out of memory while reading %s", r->location.origin);
    if (r->parser.error == YAML_READER_ERROR)
        return lk_fail(LK_INVALID, "%s is not YAML in UTF-8 or UTF-16: %s at byte %zu",
                       r->location.origin, r->parser.problem, r->parser.problem_offset);
    if (r->parser.buffer.pointer && *r->parser.buffer.pointer == '\t')
        return lk_tree_fail(&r->location,
                            "not valid YAML: this line is indented with a tab; use spaces");
    return lk_tree_fail(&r->location, "not valid YAML at column %zu: %s%s%s", mark.column + 1,
                        r->parser.problem, r->parser.context ? " " : "",
                        r->parser.context ? r->parser.context : "");
}

static lk_status count_nodes(reader *r, int nodes, int depth)
{
    r->nodes += nodes;
    r->deepest = (int)lk_imax(r->deepest, depth);
    if (r->nodes > MAX_NODES || depth > MAX_DEPTH)
        return lk_tree_fail(&r->location,
                            "too large: the limits are %d values and %d levels, aliases included",
                            MAX_NODES, MAX_DEPTH);
    return LK_OK;
}

static lk_status read_alias(reader *r, int depth, lk_tree **tree)
{
    const char *name = (const char *)r->event.data.alias.anchor;
    int64_t index = lk_string_map_get(r->anchor_names, name);
    if (index < 0)
        return lk_tree_fail(&r->location, "the alias *%s has no finished &%s before it", name,
                            name);
    const anchor *a = &r->anchors[index];
    r->scalar_bytes += a->bytes;
    r->expanded_bytes += a->bytes;
    if (r->expanded_bytes > MAX_EXPANDED_BYTES)
        return lk_tree_fail(&r->location, "too large: the limit is %d MiB, aliases included",
                            MAX_EXPANDED_BYTES >> 20);
    LK_TRY(count_nodes(r, a->nodes, depth + a->depth));
    *tree = lk_tree_copy(r->region, a->tree);
    return *tree ? LK_OK : LK_NO_MEMORY;
}

/* `<<: *defaults` brings in the keys that the map does not have itself. `source` has left the tree,
 * so the map can take over what is below its entries. */
static lk_status merge(reader *r, lk_tree *map, const lk_tree *source)
{
    if (source->kind != LK_TREE_MAP && source->kind != LK_TREE_LIST)
        return lk_tree_fail(source, "'<<' takes a map, or a list of maps");
    LK_EACH_CHILD (child, source) {
        if (source->kind == LK_TREE_LIST) {
            LK_TRY(merge(r, map, child));
        } else if (!lk_tree_entry(map, child->key)) {
            LK_TRY(count_nodes(r, 1, 0));
            lk_tree *entry = lk_region_copy(r->region, child, 1, sizeof *child);
            if (!entry)
                return LK_NO_MEMORY;
            lk_tree_append(map, child->key, entry);
        }
    }
    return LK_OK;
}

static lk_status read_node(reader *r, int depth, lk_tree **tree);

static lk_status read_children(reader *r, int depth, lk_tree *parent)
{
    for (;;) {
        lk_tree *key = NULL, *value = NULL;
        LK_TRY(advance(r));
        if (r->event.type == YAML_SEQUENCE_END_EVENT || r->event.type == YAML_MAPPING_END_EVENT)
            break;
        if (parent->kind == LK_TREE_MAP) {
            LK_TRY(read_node(r, depth, &key));
            if (key->kind != LK_TREE_SCALAR)
                return lk_tree_fail(key, "a key must be a word");
            if (lk_tree_entry(parent, key->text))
                return lk_tree_fail(key, "the key '%s' appears twice", key->text);
            LK_TRY(advance(r));
        }
        LK_TRY(read_node(r, depth, &value));
        if (key && !key->quoted && strchr(key->text, ':') && r->event.type == YAML_SCALAR_EVENT &&
            value->kind == LK_TREE_NULL && r->event.data.scalar.length == 0)
            return lk_tree_fail(key, "'%s' is one word to YAML; add a space after the colon",
                                key->text);
        value->line = key ? key->line : value->line;
        lk_tree_append(parent, key ? key->text : NULL, value);
    }
    lk_tree *merged = lk_tree_get(parent, "<<");
    if (!merged)
        return LK_OK;
    lk_tree_remove(parent, merged);
    return merge(r, parent, merged);
}

static bool spells_null(const char *text)
{
    return !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

static lk_status read_scalar(reader *r, lk_tree *tree)
{
    const char *text = (const char *)r->event.data.scalar.value;
    r->scalar_bytes += (int64_t)r->event.data.scalar.length;
    tree->quoted = r->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    if (!tree->quoted && spells_null(text))
        tree->kind = LK_TREE_NULL;
    else
        tree->text = lk_region_format(r->region, "%s", text);
    return tree->text ? LK_OK : LK_NO_MEMORY;
}

static lk_status read_node(reader *r, int depth, lk_tree **tree)
{
    const yaml_event_t *event = &r->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(r, depth, tree);
    lk_tree_kind kind = event->type == YAML_SCALAR_EVENT           ? LK_TREE_SCALAR
                        : event->type == YAML_SEQUENCE_START_EVENT ? LK_TREE_LIST
                                                                   : LK_TREE_MAP;
    const yaml_char_t *label = kind == LK_TREE_SCALAR ? event->data.scalar.anchor
                               : kind == LK_TREE_LIST ? event->data.sequence_start.anchor
                                                      : event->data.mapping_start.anchor;
    const yaml_char_t *tag = kind == LK_TREE_SCALAR ? event->data.scalar.tag
                             : kind == LK_TREE_LIST ? event->data.sequence_start.tag
                                                    : event->data.mapping_start.tag;
    if (tag && tag[0] == '!' && tag[1]) /* such as !ENV or !include, which other programs act on */
        return lk_tree_fail(&r->location, "the tag %s means nothing here; write the value itself",
                            tag);
    const char *name = label ? lk_region_format(&r->scratch, "%s", label) : "";
    anchor before = {.nodes = r->nodes, .bytes = r->scalar_bytes};
    *tree = lk_tree_create(r->region, kind, "", &r->location);
    if (!*tree || !name)
        return LK_NO_MEMORY;
    LK_TRY(count_nodes(r, 1, depth));
    LK_TRY(kind == LK_TREE_SCALAR ? read_scalar(r, *tree) : read_children(r, depth + 1, *tree));
    if (!*name)
        return LK_OK;
    anchor new = {*tree, r->nodes - before.nodes, r->deepest - depth, /* at most */
                  r->scalar_bytes - before.bytes};
    LK_TRY(LK_APPEND(&r->scratch, r->anchors, r->anchor_count, new));
    return lk_string_map_set(&r->scratch, &r->anchor_names, name, r->anchor_count - 1);
}

static lk_status read_document(reader *r, lk_tree **tree)
{
    LK_TRY(advance(r)); /* the stream starts, */
    LK_TRY(advance(r)); /* then the document, unless there is none */
    if (r->event.type == YAML_STREAM_END_EVENT) {
        *tree = lk_tree_create(r->region, LK_TREE_NULL, "", &r->location);
        return *tree ? LK_OK : LK_NO_MEMORY;
    }
    LK_TRY(advance(r));
    LK_TRY(read_node(r, 0, tree));
    LK_TRY(advance(r));
    LK_TRY(advance(r));
    if (r->event.type != YAML_STREAM_END_EVENT)
        return lk_tree_fail(&r->location, "a second YAML document begins here, but a job is one");
    return LK_OK;
}

/* The parser stumbles over these some lines later, or they cannot be seen. */
static void point_at_pasted_text(const char *text, size_t size)
{
    static const char *const strangers[][2] = {{"\u00a0", "a no-break space"},
                                               {"```", "a Markdown fence"},
                                               {" //", "a // comment, where YAML takes #"}};
    for (int i = 0; i < LK_COUNT(strangers); i++) {
        const char *found = memmem(text, size, strangers[i][0], strlen(strangers[i][0]));
        int line = 1;
        for (const char *at = text; found && at < found; at++)
            line += *at == '\n';
        if (found)
            lk_set_message("%s; line %d has %s", lk_error_message(), line, strangers[i][1]);
    }
}

/* The ten bits in the escape at `at`, if it is one of the surrogates from `first` on; or -1. */
static int32_t surrogate_at(const char *at, const char *end, int32_t first)
{
    char digits[5] = "";
    if (end - at >= 6 && at[0] == '\\' && at[1] == 'u')
        memcpy(digits, at + 2, 4);
    int32_t bits = (int32_t)strtol(digits, NULL, 16) - first;
    return bits >= 0 && bits < 0x400 ? bits : -1;
}

/* JSON writes a character beyond U+FFFF as two escapes, and libyaml takes only YAML's one. Returns
 * the size of the `joined` text. */
static size_t join_surrogates(const char *at, const char *end, char *joined)
{
    char *to = joined;
    for (bool in_quotes = false; at < end;) {
        int32_t high = in_quotes ? surrogate_at(at, end, 0xd800) : -1;
        int32_t low = high >= 0 ? surrogate_at(at + 6, end, 0xdc00) : -1;
        if (low >= 0) {
            to += snprintf(to, 12, "\\U%08x", (unsigned)(0x10000 + (high << 10) + low));
            at += 12;
            continue;
        }
        in_quotes ^= *at == '"';
        if (in_quotes && *at == '\\' && at + 1 < end)
            *to++ = *at++;
        *to++ = *at++;
    }
    return to - joined;
}

lk_status lk_yaml_parse(lk_region *region, const char *text, size_t size, const char *origin,
                        bool has_lines, lk_tree **tree)
{
    reader r = {.region = region,
                .location.origin = origin,
                .has_lines = has_lines,
                .expanded_bytes = (int64_t)size};
    if (!yaml_parser_initialize(&r.parser))
        return lk_fail(LK_NO_MEMORY, "out of memory while reading %s", origin);
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)text, size);
    lk_status status = read_document(&r, tree);
    if (has_lines && r.parser.error)
        point_at_pasted_text(text, size);
    bool has_bad_escape = r.parser.problem && strstr(r.parser.problem, "Unicode character escape");
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    lk_region_free(&r.scratch);
    if (!has_bad_escape)
        return status;
    char *joined = lk_region_alloc(region, size, 1);
    if (!joined)
        return LK_NO_MEMORY;
    size_t shorter = join_surrogates(text, text + size, joined);
    return shorter < size ? lk_yaml_parse(region, joined, shorter, origin, has_lines, tree)
                          : status;
}

static bool emit_scalar(yaml_emitter_t *emitter, const char *text, bool quoted)
{
    yaml_event_t event;
    return yaml_scalar_event_initialize(&event, NULL, NULL, (yaml_char_t *)text, -1, 1, 1,
                                        quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE
                                               : YAML_ANY_SCALAR_STYLE) &&
           yaml_emitter_emit(emitter, &event);
}

/* The upper levels in block style and the lower ones in flow style, as people write jobs. */
static bool emit_node(yaml_emitter_t *emitter, const lk_tree *tree, int depth)
{
    if (tree->kind == LK_TREE_NULL || tree->kind == LK_TREE_SCALAR)
        return emit_scalar(emitter, tree->kind == LK_TREE_NULL ? "null" : tree->text, tree->quoted);
    yaml_event_t event;
    bool map = tree->kind == LK_TREE_MAP, flow = depth >= 2;
    bool ok =
        map ? yaml_mapping_start_event_initialize(
                  &event, NULL, NULL, 1, flow ? YAML_FLOW_MAPPING_STYLE : YAML_BLOCK_MAPPING_STYLE)
            : yaml_sequence_start_event_initialize(&event, NULL, NULL, 1,
                                                   flow ? YAML_FLOW_SEQUENCE_STYLE
                                                        : YAML_BLOCK_SEQUENCE_STYLE);
    ok = ok && yaml_emitter_emit(emitter, &event);
    LK_EACH_CHILD (child, tree)
        ok = ok && (!map || emit_scalar(emitter, child->key, spells_null(child->key))) &&
             emit_node(emitter, child, depth + 1);
    return ok &&
           (map ? yaml_mapping_end_event_initialize(&event)
                : yaml_sequence_end_event_initialize(&event)) &&
           yaml_emitter_emit(emitter, &event);
}

static bool emit_document(yaml_emitter_t *emitter, const lk_tree *tree)
{
    yaml_event_t event;
    return yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING) &&
           yaml_emitter_emit(emitter, &event) &&
           yaml_document_start_event_initialize(&event, NULL, NULL, NULL, 1) &&
           yaml_emitter_emit(emitter, &event) && emit_node(emitter, tree, 0) &&
           yaml_document_end_event_initialize(&event, 1) && yaml_emitter_emit(emitter, &event);
}

lk_status lk_yaml_write(lk_region *region, const lk_tree *tree, char **text)
{
    char *buffer = NULL;
    size_t size = 0;
    yaml_emitter_t emitter;
    FILE *stream = open_memstream(&buffer, &size);
    bool written = stream && yaml_emitter_initialize(&emitter);
    if (written) {
        yaml_emitter_set_output_file(&emitter, stream);
        yaml_emitter_set_unicode(&emitter, 1);
        yaml_emitter_set_width(&emitter, -1);
        written = emit_document(&emitter, tree);
        yaml_emitter_delete(&emitter);
    }
    written &= stream && fclose(stream) == 0;
    *text = written ? lk_region_copy(region, buffer, size + 1, 1) : NULL;
    free(buffer);
    if (!written)
        return lk_fail(LK_INVALID, "cannot write the job as YAML: is a path or a name not UTF-8?");
    return *text ? LK_OK : LK_NO_MEMORY;
}
