#include "nn/formula/arguments.h"

#include "nn/formula/lexer.h"
#include "nn/formula/parser.h"

#include <string.h>
#include <strings.h>

/* It stops at one byte more than the parser takes, which then refuses it. */
typedef struct text_buffer {
    char *text;
    int64_t used;
} text_buffer;

static void put_bytes(text_buffer *out, const char *bytes, int64_t count)
{
    count = lk_imin(count, LK_MAX_FORMULA_BYTES + 1 - out->used);
    memcpy(out->text + out->used, bytes, count);
    out->used += count;
}

static void put(text_buffer *out, const char *text)
{
    put_bytes(out, text, (int64_t)strlen(text));
}

/* A word goes in bare, so that it can name a function. Anything else is one operand. */
static void put_value(text_buffer *out, const lk_tree *value)
{
    if (value->kind == LK_TREE_NULL) {
        put(out, "None");
    } else if (value->kind != LK_TREE_SCALAR) {
        put(out, value->kind == LK_TREE_LIST ? "[" : "{");
        LK_EACH_CHILD (item, value) {
            put_value(out, item);
            put(out, item->next ? ", " : "");
        }
        put(out, value->kind == LK_TREE_LIST ? "]" : "}");
    } else if (strcmp(value->text, "true") == 0 || strcmp(value->text, "false") == 0) {
        put(out, *value->text == 't' ? "True" : "False");
    } else if (strcasecmp(value->text + strspn(value->text, "+-"), ".inf") == 0) {
        put(out, *value->text == '-' ? "(-inf)" : "inf");
    } else if (strcasecmp(value->text, ".nan") == 0) {
        put(out, "nan");
    } else {
        bool is_word = lk_is_identifier(value->text);
        put(out, is_word ? "" : "(");
        put(out, value->text);
        put(out, is_word ? "" : ")");
    }
}

lk_status lk_formula_substitute(lk_region *region, lk_tree *formula, lk_argument_finder *find,
                                const void *context)
{
    lk_scoped_region scratch = {0};
    text_buffer out = {.text = lk_region_alloc(&scratch, LK_MAX_FORMULA_BYTES + 2, 1)};
    if (!out.text)
        return LK_NO_MEMORY;
    const char *done = formula->text;
    for (const char *at = done; *at && out.used <= LK_MAX_FORMULA_BYTES; at++) {
        if (*at == '#')
            at += strcspn(at, "\n") - 1;
        if (*at != '$')
            continue;
        lk_token name = lk_read_token(at + 1, false);
        if (name.type != LK_TOKEN_NAME || name.start != at + 1)
            continue;
        const char *word = lk_region_format(&scratch, "%.*s", name.length, name.start);
        const lk_tree *value = NULL;
        LK_TRY(word ? find(context, formula, word, &value) : LK_NO_MEMORY);
        put_bytes(&out, done, at - done);
        put_value(&out, value);
        done = name.start + name.length;
    }
    put(&out, done);
    const char *text = lk_region_format(region, "%s", out.text);
    formula->text = text ? text : "";
    return text ? LK_OK : LK_NO_MEMORY;
}
