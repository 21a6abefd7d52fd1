#include "nn/formula/parser_state.h"

#include <string.h>

static void stop(lk_parser *p, lk_status status)
{
    p->status = p->status == LK_OK ? status : p->status;
    p->next = (lk_token){LK_TOKEN_END, "", 0};
}

void lk_parse_fail(lk_parser *p, lk_token at, const char *format, ...)
{
    if (p->status != LK_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    lk_set_message_list(format, arguments);
    va_end(arguments);
    lk_point_at(p->formula->text, at.start);
    stop(p, LK_INVALID);
}

void *lk_parse_checked(lk_parser *p, void *memory)
{
    if (!memory)
        stop(p, LK_NO_MEMORY);
    return memory;
}

const char *lk_parse_copy(lk_parser *p, const char *start, int length)
{
    const char *copy = lk_parse_checked(p, lk_region_format(p->region, "%.*s", length, start));
    return copy ? copy : "";
}

void lk_emit(lk_parser *p, lk_code code)
{
    if (p->status == LK_OK &&
        LK_APPEND(p->region, p->formula->code, p->formula->length, code) != LK_OK)
        stop(p, LK_NO_MEMORY);
}

void lk_emit_gather(lk_parser *p, lk_token at, lk_term_type type, int count)
{
    lk_emit(p, (lk_code){LK_CODE_GATHER, at.start, .term = {type, .count = count}});
}

lk_token lk_advance(lk_parser *p)
{
    lk_token token = p->next;
    if (token.type == LK_TOKEN_SYMBOL)
        p->brackets += (strchr("([", *token.start) != NULL) - (strchr(")]", *token.start) != NULL);
    p->next = lk_token_after(token, p->brackets > 0);
    return token;
}

bool lk_is_next(const lk_parser *p, const char *text)
{
    return lk_token_is(p->next, text);
}

bool lk_accept(lk_parser *p, const char *text)
{
    bool found = lk_is_next(p, text);
    if (found)
        lk_advance(p);
    return found;
}

/* What Python has and formulas lack. */
static const char *const advice[][2] = {
    {"^", "; a power is `a ** b`"},
    {"and", "; use (a) & (b)"},
    {"or", "; use (a) | (b)"},
    {"not", "; use ~(a)"},
    {"if", "; use where(condition, a, b)"},
    {"=", "; only a name can be assigned to, at the start of a line"},
    {"$", "; only a formula in a block has arguments"},
};

void lk_parse_expected(lk_parser *p, const char *expected)
{
    const char *hint = "";
    for (int i = 0; i < LK_COUNT(advice); i++)
        hint = lk_is_next(p, advice[i][0]) ? advice[i][1] : hint;
    if (p->next.type <= LK_TOKEN_NEWLINE)
        lk_parse_fail(p, p->next, "expected %s before the end of the line", expected);
    else
        lk_parse_fail(p, p->next, "expected %s, not `%.*s`%s", expected,
                      (int)lk_imin(p->next.length, 40), p->next.start, hint);
}

void lk_bind_name(lk_parser *p, lk_token name, int variable)
{
    if (p->status == LK_OK && LK_APPEND(p->region, p->bindings, p->binding_count,
                                        (lk_name_binding){name, variable}) != LK_OK)
        stop(p, LK_NO_MEMORY);
}

int lk_add_variable(lk_parser *p, lk_token name, bool is_free)
{
    lk_parsed_formula *f = p->formula;
    lk_formula_variable variable = {lk_parse_copy(p, name.start, name.length), name.start,
                                    .is_free = is_free};
    lk_bind_name(p, name, f->variable_count);
    if (p->status == LK_OK &&
        LK_APPEND(p->region, f->variables, f->variable_count, variable) != LK_OK)
        stop(p, LK_NO_MEMORY);
    return p->status == LK_OK ? f->variable_count - 1 : 0;
}

int lk_find_variable(lk_parser *p, lk_token name)
{
    for (int i = p->binding_count - 1; i >= 0 && p->status == LK_OK; i--) {
        lk_token known = p->bindings[i].name;
        if (known.length == name.length && memcmp(known.start, name.start, name.length) == 0)
            return p->bindings[i].variable;
    }
    return lk_add_variable(p, name, true);
}

int lk_loaded_variable(const lk_parser *p, int first)
{
    const lk_parsed_formula *f = p->formula;
    bool is_name =
        p->status == LK_OK && f->length == first + 1 && f->code[first].opcode == LK_CODE_LOAD;
    return is_name ? f->code[first].variable : -1;
}

int lk_parse_items(lk_parser *p, void (*item)(lk_parser *p), const char *closing, bool *has_comma)
{
    int count = 0;
    while (p->status == LK_OK && !lk_accept(p, closing)) {
        item(p);
        count++;
        if (lk_accept(p, ","))
            *has_comma = true;
        else if (!lk_is_next(p, closing))
            lk_parse_expected(p, *closing == ')' ? "`,` or `)`" : "`,` or `]`");
    }
    return count;
}
