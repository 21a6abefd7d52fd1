/* Recursive descent over Python's grammar of expressions and assignments. */
#include "nn/formula/parser.h"

#include "nn/formula/parser_state.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Expressions */

static void push(lk_parser *p, lk_token at, lk_term term)
{
    lk_emit(p, (lk_code){LK_CODE_PUSH, at.start, .term = term});
}

static void number(lk_parser *p, lk_token token)
{
    char text[128] = "", *end = NULL;
    for (int i = 0, used = 0; i < token.length && token.length < (int)sizeof text; i++)
        if (token.start[i] != '_')
            text[used++] = token.start[i];
    bool is_hex = strncmp(text, "0x", 2) == 0;
    errno = 0;
    lk_term x = lk_whole_number(strtoll(text, &end, is_hex ? 16 : 10));
    bool is_valid = *text && errno == 0;
    if (*end) {
        x.kind = LK_KIND_REAL;
        is_valid = !is_hex && lk_parse_real(text, &x.number.real);
    }
    if (!is_valid)
        lk_parse_fail(p, token,
                      *end ? "this is no number; a product needs its `*`"
                           : "this is no number that fits in 64 bits");
    push(p, token, x);
}

static const struct literal {
    const char *word;
    lk_term term;
} literals[] = {
    {"None", {.type = LK_TERM_NONE}},
    {"...", {.type = LK_TERM_ELLIPSIS}},
    {"True", {LK_TERM_NUMBER, LK_KIND_BOOL, .number.integer = 1}},
    {"False", {LK_TERM_NUMBER, LK_KIND_BOOL, .number.integer = 0}},
};

static const struct literal *find_literal(lk_token token)
{
    LK_EACH (literal, literals, LK_COUNT(literals))
        if (lk_token_is(token, literal->word))
            return literal;
    return NULL;
}

static void atom(lk_parser *p)
{
    lk_token token = p->next;
    bool has_comma = false;
    if (find_literal(token)) {
        push(p, lk_advance(p), find_literal(token)->term);
    } else if (token.type == LK_TOKEN_NUMBER) {
        number(p, lk_advance(p));
    } else if (token.type == LK_TOKEN_STRING) {
        lk_advance(p);
        push(
            p, token,
            (lk_term){LK_TERM_STRING, .text = lk_parse_copy(p, token.start + 1, token.length - 2)});
    } else if (token.type == LK_TOKEN_NAME && !lk_is_next(p, "not")) {
        lk_advance(p);
        if (lk_accept(p, "("))
            lk_parse_call(p, token);
        else
            lk_emit(p,
                    (lk_code){LK_CODE_LOAD, token.start, .variable = lk_find_variable(p, token)});
    } else if (lk_accept(p, "[")) {
        lk_emit_gather(p, token, LK_TERM_LIST,
                       lk_parse_items(p, lk_parse_expression, "]", &has_comma));
    } else if (lk_accept(p, "(")) {
        int count = lk_parse_items(p, lk_parse_expression, ")", &has_comma);
        if (count != 1 || has_comma)
            lk_emit_gather(p, token, LK_TERM_TUPLE, count);
    } else {
        lk_parse_expected(p, "a value");
    }
}

static void slice_part(lk_parser *p)
{
    if (lk_is_next(p, ":") || lk_is_next(p, ",") || lk_is_next(p, "]"))
        push(p, p->next, (lk_term){.type = LK_TERM_NONE});
    else
        lk_parse_expression(p);
}

static void index_item(lk_parser *p)
{
    lk_token start = p->next;
    (lk_is_next(p, ":") ? slice_part : lk_parse_expression)(p);
    if (!lk_is_next(p, ":"))
        return;
    for (int part = 1; part < 3; part++) {
        lk_accept(p, ":");
        slice_part(p);
    }
    lk_emit_gather(p, start, LK_TERM_SLICE, 3);
}

static void attribute(lk_parser *p)
{
    if (lk_is_next(p, "shape") || lk_is_next(p, "T")) {
        lk_token name = lk_advance(p);
        lk_emit_operator(p, name, lk_token_is(name, "T") ? "transpose" : "shape", 1);
    } else {
        lk_parse_fail(
            p, p->next,
            "only `.shape` and `.T` can follow a value. Call a function as in sum(x), and give a "
            "layer such as a.b a name with `inputs: {name: a.b}`");
    }
}

static void primary(lk_parser *p)
{
    atom(p);
    for (lk_token token = p->next; lk_is_next(p, ".") || lk_is_next(p, "["); token = p->next) {
        if (lk_token_is(lk_advance(p), ".")) {
            attribute(p);
            continue;
        }
        bool has_comma = false;
        int count = lk_parse_items(p, index_item, "]", &has_comma);
        if (count == 0)
            lk_parse_fail(p, token, "the brackets need an index");
        if (has_comma)
            lk_emit_gather(p, token, LK_TERM_TUPLE, count);
        lk_emit_call(p, token, &lk_subscript, 2);
    }
}

/* Every recursion passes through here. A power binds more tightly than a sign on its left. */
static void unary(lk_parser *p)
{
    lk_token token = p->next;
    if (++p->depth > LK_MAX_FORMULA_DEPTH)
        lk_parse_fail(p, token, "it is nested more than %d deep", LK_MAX_FORMULA_DEPTH);
    if (lk_accept(p, "-") || lk_accept(p, "+") || lk_accept(p, "~")) {
        unary(p);
        lk_emit_operator(p, token,
                         *token.start == '-'   ? "negative"
                         : *token.start == '+' ? "positive"
                                               : "invert",
                         1);
    } else {
        primary(p);
        token = p->next;
        if (lk_accept(p, "**")) {
            unary(p);
            lk_emit_operator(p, token, "power", 2);
        }
    }
    p->depth--;
}

typedef enum precedence { COMPARISON, OR, AND, SUM, PRODUCT } precedence;

static const struct infix {
    const char *symbol, *function;
    precedence level;
} infixes[] = {
    {"==", "equal", COMPARISON},
    {"!=", "not_equal", COMPARISON},
    {"<", "less", COMPARISON},
    {"<=", "less_equal", COMPARISON},
    {">", "greater", COMPARISON},
    {">=", "greater_equal", COMPARISON},
    {"|", "bitwise_or", OR},
    {"&", "bitwise_and", AND},
    {"+", "add", SUM},
    {"-", "subtract", SUM},
    {"*", "multiply", PRODUCT},
    {"/", "divide", PRODUCT},
    {"//", "floor_divide", PRODUCT},
    {"%", "remainder", PRODUCT},
    {"@", "matmul", PRODUCT},
};

static const struct infix *next_infix(const lk_parser *p, int lowest)
{
    LK_EACH (infix, infixes, LK_COUNT(infixes))
        if (lk_is_next(p, infix->symbol) && (int)infix->level >= lowest)
            return infix;
    return NULL;
}

static void binary(lk_parser *p, int lowest)
{
    unary(p);
    for (const struct infix *infix; (infix = next_infix(p, lowest));) {
        lk_token token = lk_advance(p);
        binary(p, (int)infix->level + 1);
        lk_emit_operator(p, token, infix->function, 2);
        if (infix->level == COMPARISON && next_infix(p, COMPARISON))
            lk_parse_fail(
                p, p->next,
                "comparisons cannot be chained; write (a < b) & (b < c), with the brackets");
    }
}

void lk_parse_expression(lk_parser *p)
{
    binary(p, COMPARISON);
}

/* Statements */

/* The number of names before a `=`, or 0 if this is no assignment. */
static int count_targets(const lk_parser *p)
{
    int count = 1;
    for (lk_token t = p->next; t.type == LK_TOKEN_NAME && !find_literal(t); count++) {
        t = lk_token_after(t, false);
        if (!lk_token_is(t, ","))
            return lk_token_is(t, "=") ? count : 0;
        t = lk_token_after(t, false);
    }
    return 0;
}

static void assignment(lk_parser *p, int targets)
{
    lk_token name = p->next;
    for (int i = 0; i < 2 * targets; i++)
        lk_advance(p);
    int first = p->formula->length, count = 0;
    do {
        lk_parse_expression(p);
        count++;
    } while (lk_accept(p, ","));
    if (count > 1)
        lk_emit_gather(p, name, LK_TERM_TUPLE, count);
    if (targets == 1 && lk_loaded_variable(p, first) >= 0) {
        lk_bind_name(p, name, lk_loaded_variable(p, first));
        p->formula->code[first].opcode = LK_CODE_NOTHING;
        return;
    }
    if (targets > 1)
        lk_emit(p, (lk_code){LK_CODE_SPREAD, name.start, .term.count = targets});
    for (int i = 0; i < targets; i++, name = lk_token_after(lk_token_after(name, false), false))
        lk_emit(p,
                (lk_code){LK_CODE_STORE, name.start, .variable = lk_add_variable(p, name, false)});
}

static void skip_empty_lines(lk_parser *p)
{
    while (p->next.type == LK_TOKEN_NEWLINE)
        lk_advance(p);
}

lk_status lk_formula_parse(lk_region *region, const char *text, lk_parsed_formula *formula)
{
    if (strnlen(text, LK_MAX_FORMULA_BYTES + 1) > LK_MAX_FORMULA_BYTES)
        return lk_fail(LK_INVALID, "too long: a formula has at most %d bytes",
                       LK_MAX_FORMULA_BYTES);
    *formula = (lk_parsed_formula){.text = text};
    lk_parser p = {region, formula, .next = lk_read_token(text, false)};
    skip_empty_lines(&p);
    do {
        lk_token start = p.next;
        int targets = count_targets(&p);
        if (targets)
            assignment(&p, targets);
        else
            lk_parse_expression(&p);
        if (p.next.type > LK_TOKEN_NEWLINE)
            lk_parse_expected(&p, "an operator");
        skip_empty_lines(&p);
        bool is_last = p.next.type == LK_TOKEN_END;
        if (is_last ? targets > 1 : !targets)
            lk_parse_fail(&p, start,
                          is_last
                              ? "the last line must give the output"
                              : "this line has no effect: only the last can go without `name =`");
        if (is_last && targets)
            lk_emit(&p,
                    (lk_code){LK_CODE_LOAD, start.start, .variable = lk_find_variable(&p, start)});
    } while (p.next.type != LK_TOKEN_END);
    return p.status;
}
