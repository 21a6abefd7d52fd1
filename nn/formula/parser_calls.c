/* Matches the arguments of a call with the signature in its function's row. */
#include "nn/formula/parser_state.h"

typedef struct call_site {
    lk_token name;
    lk_code code;
    lk_token parameters[LK_MAX_ARGUMENTS]; /* their names in the signature */
    bool is_given[LK_MAX_ARGUMENTS];
    int count;
    bool is_variadic; /* in its last parameter */
} call_site;

static call_site begin_call(lk_parser *p, lk_token at, const lk_builtin *function)
{
    call_site c = {at, .code = {LK_CODE_CALL, at.start, .function = function}};
    bool starts = true;
    for (lk_token t = lk_read_token(function->signature, true); t.length;
         t = lk_token_after(t, true)) {
        c.is_variadic |= lk_token_is(t, "*");
        if (starts && t.type == LK_TOKEN_NAME)
            c.parameters[c.count++] = t;
        starts = lk_token_is(t, ",") || lk_token_is(t, "*");
    }
    p->formula->draws |= function->draws;
    return c;
}

static const lk_builtin *find_function(lk_parser *p, lk_token at, const char *name)
{
    lk_builtin found;
    lk_suggestion suggestion = {.word = name};
    if (!lk_find_builtin(name, &found, &suggestion)) {
        lk_parse_fail(p, at, "there is no function '%.100s'; %s", name,
                      lk_suggestion_hint(&suggestion).text);
        return &lk_subscript;
    }
    const lk_builtin *copy =
        lk_parse_checked(p, lk_region_copy(p->region, &found, 1, sizeof found));
    return copy ? copy : &lk_subscript;
}

/* The argument for this parameter is the next on the stack. */
static void give(call_site *c, int parameter)
{
    c->is_given[parameter] = true;
    c->code.order[parameter] = (int8_t)c->code.argument_count++;
}

/* Parses the defaults where they stand, in the signature. */
static void end_call(lk_parser *p, call_site *c)
{
    const lk_builtin *function = c->code.function;
    c->code.given_count = c->code.argument_count;
    for (int i = 0; i < c->count && p->status == LK_OK; i++) {
        lk_token name = c->parameters[i], equals = lk_token_after(name, true), next = p->next;
        if (c->is_given[i])
            continue;
        if (!lk_token_is(equals, "=")) {
            lk_parse_fail(p, c->name, "%s(%s) needs '%.*s'", function->name, function->signature,
                          name.length, name.start);
            return;
        }
        int depth = p->depth;
        p->depth = 0;
        p->next = lk_token_after(equals, true);
        lk_parse_expression(p);
        give(c, i);
        p->depth = depth;
        p->next = p->status == LK_OK ? next : p->next;
    }
    lk_emit(p, c->code);
}

void lk_emit_call(lk_parser *p, lk_token at, const lk_builtin *function, int count)
{
    call_site c = begin_call(p, at, function);
    for (int i = 0; i < count; i++)
        give(&c, i);
    end_call(p, &c);
}

void lk_emit_operator(lk_parser *p, lk_token at, const char *function, int count)
{
    lk_emit_call(p, at, find_function(p, at, function), count);
}

static int find_keyword(lk_parser *p, const call_site *c, lk_token keyword)
{
    const lk_builtin *function = c->code.function;
    const char *word = lk_parse_copy(p, keyword.start, keyword.length);
    for (int i = 0; i < c->count - c->is_variadic; i++)
        if (lk_token_is(c->parameters[i], word) && !c->is_given[i])
            return i;
    lk_parse_fail(p, keyword, "%s(%s) has no other argument called '%.100s'", function->name,
                  function->signature, word);
    return 0;
}

static void argument(lk_parser *p, call_site *c, int parameter)
{
    lk_token start = p->next;
    int first = p->formula->length;
    lk_parse_expression(p);
    give(c, parameter);
    if (!c->code.function->differentiates || parameter != 1)
        return;
    int variable = lk_loaded_variable(p, first);
    if (variable >= 0)
        p->formula->variables[variable].differentiated = true;
    else
        lk_parse_fail(p, start,
                      "grad differentiates by a name; index its result, as in grad(y, x)[0]");
}

void lk_parse_call(lk_parser *p, lk_token name)
{
    call_site c =
        begin_call(p, name, find_function(p, name, lk_parse_copy(p, name.start, name.length)));
    bool has_keyword = false;
    for (int position = 0; p->status == LK_OK && !lk_accept(p, ")"); position++) {
        if (p->next.type == LK_TOKEN_NAME && lk_token_is(lk_token_after(p->next, true), "=")) {
            int parameter = find_keyword(p, &c, lk_advance(p));
            has_keyword = lk_accept(p, "=");
            argument(p, &c, parameter);
        } else if (has_keyword || position == c.count) {
            lk_parse_fail(p, p->next, "%s(%s) has no place for this argument",
                          c.code.function->name, c.code.function->signature);
        } else if (c.is_variadic && position == c.count - 1) {
            lk_emit_gather(p, name, LK_TERM_TUPLE,
                           lk_parse_items(p, lk_parse_expression, ")", &(bool){false}));
            give(&c, position);
            break;
        } else {
            argument(p, &c, position);
        }
        if (!lk_accept(p, ",") && !lk_is_next(p, ")"))
            lk_parse_expected(p, "`,` or `)`");
    }
    end_call(p, &c);
}
