/* Recursive descent over Python's grammar of expressions. After a failure the next token is always
 * the end, so every loop stops. */
#include "nn/formula/parser.h"

#include "nn/formula/lexer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* `b = a` makes no new variable, so that grad(y, b) is grad(y, a), as in Python. */
typedef struct binding {
    lk_token name;
    int variable;
} binding;

typedef struct formula_parser {
    lk_region *region;
    lk_parsed_formula *formula;
    lk_token next;
    int brackets, depth;
    binding *bindings;
    int binding_count;
    lk_status status;
    lk_code spare; /* takes what is emitted after a failure */
} parser;

static void stop(parser *p, lk_status status)
{
    p->status = p->status == LK_OK ? status : p->status;
    p->next = (lk_token){LK_TOKEN_END, "", 0};
}

LK_PRINTF(3) static void fail(parser *p, lk_token at, const char *format, ...)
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

static void *checked(parser *p, void *memory)
{
    if (!memory)
        stop(p, LK_NO_MEMORY);
    return memory;
}

static const char *copy_text(parser *p, const char *start, int length)
{
    const char *copy = checked(p, lk_region_format(p->region, "%.*s", length, start));
    return copy ? copy : "";
}

static lk_code *emit(parser *p, lk_code code)
{
    lk_parsed_formula *f = p->formula;
    if (p->status != LK_OK ||
        !(f->code = checked(p, lk_region_grow(p->region, f->code, f->length, sizeof code))))
        return &p->spare;
    f->code[f->length] = code;
    return &f->code[f->length++];
}

static void push(parser *p, lk_token at, lk_term term)
{
    emit(p, (lk_code){LK_CODE_PUSH, at.start, .term = term});
}

static void gather(parser *p, lk_token at, lk_term_type type, int count)
{
    emit(p, (lk_code){LK_CODE_GATHER, at.start, .term = {type, .count = count}});
}

static lk_token advance(parser *p)
{
    lk_token token = p->next;
    if (token.type == LK_TOKEN_SYMBOL)
        p->brackets += (strchr("([", *token.start) != NULL) - (strchr(")]", *token.start) != NULL);
    p->next = lk_token_after(token, p->brackets > 0);
    return token;
}

static bool is_next(const parser *p, const char *text)
{
    return lk_token_is(p->next, text);
}

static bool accept(parser *p, const char *text)
{
    bool found = is_next(p, text);
    if (found)
        advance(p);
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

static void fail_expecting(parser *p, const char *expected)
{
    const char *hint = "";
    for (int i = 0; i < LK_COUNT(advice); i++)
        hint = is_next(p, advice[i][0]) ? advice[i][1] : hint;
    if (p->next.type <= LK_TOKEN_NEWLINE)
        fail(p, p->next, "expected %s before the end of the line", expected);
    else
        fail(p, p->next, "expected %s, not `%.*s`%s", expected, (int)lk_imin(p->next.length, 40),
             p->next.start, hint);
}

/* Names */

static void bind(parser *p, lk_token name, int variable)
{
    if (p->status == LK_OK &&
        (p->bindings =
             checked(p, lk_region_grow(p->region, p->bindings, p->binding_count, sizeof(binding)))))
        p->bindings[p->binding_count++] = (binding){name, variable};
}

static int add_variable(parser *p, lk_token name, bool is_free)
{
    lk_parsed_formula *f = p->formula;
    lk_formula_variable variable = {copy_text(p, name.start, name.length), name.start,
                                    .is_free = is_free};
    if (p->status != LK_OK ||
        !(f->variables = checked(
              p, lk_region_grow(p->region, f->variables, f->variable_count, sizeof variable))))
        return 0;
    f->variables[f->variable_count] = variable;
    bind(p, name, f->variable_count);
    return f->variable_count++;
}

static int find_variable(parser *p, lk_token name)
{
    for (int i = p->binding_count - 1; i >= 0 && p->status == LK_OK; i--) {
        lk_token known = p->bindings[i].name;
        if (known.length == name.length && memcmp(known.start, name.start, name.length) == 0)
            return p->bindings[i].variable;
    }
    return add_variable(p, name, true);
}

/* The variable, if all that was emitted from `first` on is the load of one. Otherwise -1. */
static int loaded_variable(const parser *p, int first)
{
    const lk_parsed_formula *f = p->formula;
    bool is_name =
        p->status == LK_OK && f->length == first + 1 && f->code[first].opcode == LK_CODE_LOAD;
    return is_name ? f->code[first].variable : -1;
}

/* Calls */

static void expression(parser *p);

typedef struct call_site {
    lk_token name;
    lk_code code;
    lk_token parameters[LK_MAX_ARGUMENTS]; /* their names in the signature */
    bool is_given[LK_MAX_ARGUMENTS];
    int count;
    bool is_variadic; /* in its last parameter */
} call_site;

static call_site begin_call(parser *p, lk_token at, const lk_builtin *function)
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

static const lk_builtin *find_function(parser *p, lk_token at, const char *name)
{
    lk_builtin found;
    lk_suggestion suggestion = {.word = name};
    if (!lk_find_builtin(name, &found, &suggestion)) {
        fail(p, at, "there is no function '%.100s'; %s", name,
             lk_suggestion_hint(&suggestion).text);
        return &lk_subscript;
    }
    const lk_builtin *copy = checked(p, lk_region_copy(p->region, &found, 1, sizeof found));
    return copy ? copy : &lk_subscript;
}

/* The argument for this parameter is the next on the stack. */
static void give(call_site *c, int parameter)
{
    c->is_given[parameter] = true;
    c->code.order[parameter] = (int8_t)c->code.argument_count++;
}

/* Parses the defaults where they stand, in the signature. */
static void end_call(parser *p, call_site *c)
{
    const lk_builtin *function = c->code.function;
    c->code.given_count = c->code.argument_count;
    for (int i = 0; i < c->count && p->status == LK_OK; i++) {
        lk_token name = c->parameters[i], equals = lk_token_after(name, true), next = p->next;
        if (c->is_given[i])
            continue;
        if (!lk_token_is(equals, "=")) {
            fail(p, c->name, "%s(%s) needs '%.*s'", function->name, function->signature,
                 name.length, name.start);
            return;
        }
        int depth = p->depth;
        p->depth = 0;
        p->next = lk_token_after(equals, true);
        expression(p);
        give(c, i);
        p->depth = depth;
        p->next = p->status == LK_OK ? next : p->next;
    }
    emit(p, c->code);
}

/* Of a function whose first `count` arguments are on the stack. */
static void call_on_stack(parser *p, lk_token at, const lk_builtin *function, int count)
{
    call_site c = begin_call(p, at, function);
    for (int i = 0; i < count; i++)
        give(&c, i);
    end_call(p, &c);
}

static void operator(parser *p, lk_token at, const char *function, int count)
{
    call_on_stack(p, at, find_function(p, at, function), count);
}

static int find_keyword(parser *p, const call_site *c, lk_token keyword)
{
    const lk_builtin *function = c->code.function;
    const char *word = copy_text(p, keyword.start, keyword.length);
    for (int i = 0; i < c->count - c->is_variadic; i++)
        if (lk_token_is(c->parameters[i], word) && !c->is_given[i])
            return i;
    fail(p, keyword, "%s(%s) has no other argument called '%.100s'", function->name,
         function->signature, word);
    return 0;
}

static void argument(parser *p, call_site *c, int parameter)
{
    lk_token start = p->next;
    int first = p->formula->length;
    expression(p);
    give(c, parameter);
    if (!c->code.function->differentiates || parameter != 1)
        return;
    int variable = loaded_variable(p, first);
    if (variable >= 0)
        p->formula->variables[variable].differentiated = true;
    else
        fail(p, start, "grad differentiates by a name; index its result, as in grad(y, x)[0]");
}

/* Parses items between commas, up to and with the closing bracket. Gives their number. */
static int items(parser *p, void (*item)(parser *p), const char *closing, bool *has_comma)
{
    int count = 0;
    while (p->status == LK_OK && !accept(p, closing)) {
        item(p);
        count++;
        if (accept(p, ","))
            *has_comma = true;
        else if (!is_next(p, closing))
            fail_expecting(p, *closing == ')' ? "`,` or `)`" : "`,` or `]`");
    }
    return count;
}

static void call(parser *p, lk_token name)
{
    call_site c =
        begin_call(p, name, find_function(p, name, copy_text(p, name.start, name.length)));
    bool has_keyword = false;
    for (int position = 0; p->status == LK_OK && !accept(p, ")"); position++) {
        if (p->next.type == LK_TOKEN_NAME && lk_token_is(lk_token_after(p->next, true), "=")) {
            int parameter = find_keyword(p, &c, advance(p));
            has_keyword = accept(p, "=");
            argument(p, &c, parameter);
        } else if (has_keyword || position == c.count) {
            fail(p, p->next, "%s(%s) has no place for this argument", c.code.function->name,
                 c.code.function->signature);
        } else if (c.is_variadic && position == c.count - 1) {
            gather(p, name, LK_TERM_TUPLE, items(p, expression, ")", &(bool){false}));
            give(&c, position);
            break;
        } else {
            argument(p, &c, position);
        }
        if (!accept(p, ",") && !is_next(p, ")"))
            fail_expecting(p, "`,` or `)`");
    }
    end_call(p, &c);
}

/* Expressions */

static void number(parser *p, lk_token token)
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
        fail(p, token, "this is no number that fits in 64 bits");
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

static void atom(parser *p)
{
    lk_token token = p->next;
    bool has_comma = false;
    if (find_literal(token)) {
        push(p, advance(p), find_literal(token)->term);
    } else if (token.type == LK_TOKEN_NUMBER) {
        number(p, advance(p));
    } else if (token.type == LK_TOKEN_STRING) {
        advance(p);
        push(p, token,
             (lk_term){LK_TERM_STRING, .text = copy_text(p, token.start + 1, token.length - 2)});
    } else if (token.type == LK_TOKEN_NAME && !is_next(p, "not")) {
        advance(p);
        if (accept(p, "("))
            call(p, token);
        else
            emit(p, (lk_code){LK_CODE_LOAD, token.start, .variable = find_variable(p, token)});
    } else if (accept(p, "[")) {
        gather(p, token, LK_TERM_LIST, items(p, expression, "]", &has_comma));
    } else if (accept(p, "(")) {
        int count = items(p, expression, ")", &has_comma);
        if (count != 1 || has_comma)
            gather(p, token, LK_TERM_TUPLE, count);
    } else {
        fail_expecting(p, "a value");
    }
}

static void slice_part(parser *p)
{
    if (is_next(p, ":") || is_next(p, ",") || is_next(p, "]"))
        push(p, p->next, (lk_term){.type = LK_TERM_NONE});
    else
        expression(p);
}

static void index_item(parser *p)
{
    lk_token start = p->next;
    (is_next(p, ":") ? slice_part : expression)(p);
    if (!is_next(p, ":"))
        return;
    for (int part = 1; part < 3; part++) {
        accept(p, ":");
        slice_part(p);
    }
    gather(p, start, LK_TERM_SLICE, 3);
}

static void attribute(parser *p)
{
    if (is_next(p, "shape") || is_next(p, "T")) {
        lk_token name = advance(p);
        operator(p, name, lk_token_is(name, "T") ? "transpose" : "shape", 1);
    } else {
        fail(p, p->next,
             "only `.shape` and `.T` can follow a value. Call a function as in sum(x), and give a "
             "layer such as a.b a name with `inputs: {name: a.b}`");
    }
}

static void primary(parser *p)
{
    atom(p);
    for (lk_token token = p->next; is_next(p, ".") || is_next(p, "["); token = p->next) {
        if (lk_token_is(advance(p), ".")) {
            attribute(p);
            continue;
        }
        bool has_comma = false;
        int count = items(p, index_item, "]", &has_comma);
        if (count == 0)
            fail(p, token, "the brackets need an index");
        if (has_comma)
            gather(p, token, LK_TERM_TUPLE, count);
        call_on_stack(p, token, &lk_subscript, 2);
    }
}

/* Every recursion passes through here. A power binds more tightly than a sign on its left. */
static void unary(parser *p)
{
    lk_token token = p->next;
    if (++p->depth > LK_MAX_FORMULA_DEPTH)
        fail(p, token, "it is nested more than %d deep", LK_MAX_FORMULA_DEPTH);
    if (accept(p, "-") || accept(p, "+") || accept(p, "~")) {
        unary(p);
        operator(p, token,
                 *token.start == '-'   ? "negative"
                 : *token.start == '+' ? "positive"
                                       : "invert",
                 1);
    } else {
        primary(p);
        token = p->next;
        if (accept(p, "**")) {
            unary(p);
            operator(p, token, "power", 2);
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

static const struct infix *next_infix(const parser *p, int lowest)
{
    LK_EACH (infix, infixes, LK_COUNT(infixes))
        if (is_next(p, infix->symbol) && (int)infix->level >= lowest)
            return infix;
    return NULL;
}

static void binary(parser *p, int lowest)
{
    unary(p);
    for (const struct infix *infix; (infix = next_infix(p, lowest));) {
        lk_token token = advance(p);
        binary(p, (int)infix->level + 1);
        operator(p, token, infix->function, 2);
        if (infix->level == COMPARISON && next_infix(p, COMPARISON))
            fail(p, p->next,
                 "comparisons cannot be chained; write (a < b) & (b < c), with the brackets");
    }
}

static void expression(parser *p)
{
    binary(p, COMPARISON);
}

/* Statements */

/* The number of names before a `=`, or 0 if this is no assignment. */
static int count_targets(const parser *p)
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

static void assignment(parser *p, int targets)
{
    lk_token name = p->next;
    for (int i = 0; i < 2 * targets; i++)
        advance(p);
    int first = p->formula->length, count = 0;
    do {
        expression(p);
        count++;
    } while (accept(p, ","));
    if (count > 1)
        gather(p, name, LK_TERM_TUPLE, count);
    if (targets == 1 && loaded_variable(p, first) >= 0) {
        bind(p, name, loaded_variable(p, first));
        p->formula->code[first].opcode = LK_CODE_NOTHING;
        return;
    }
    if (targets > 1)
        emit(p, (lk_code){LK_CODE_SPREAD, name.start, .term.count = targets});
    for (int i = 0; i < targets; i++, name = lk_token_after(lk_token_after(name, false), false))
        emit(p, (lk_code){LK_CODE_STORE, name.start, .variable = add_variable(p, name, false)});
}

static void skip_empty_lines(parser *p)
{
    while (p->next.type == LK_TOKEN_NEWLINE)
        advance(p);
}

lk_status lk_formula_parse(lk_region *region, const char *text, lk_parsed_formula *formula)
{
    if (strnlen(text, LK_MAX_FORMULA_BYTES + 1) > LK_MAX_FORMULA_BYTES)
        return lk_fail(LK_INVALID, "too long: a formula has at most %d bytes",
                       LK_MAX_FORMULA_BYTES);
    *formula = (lk_parsed_formula){.text = text};
    parser p = {region, formula, .next = lk_read_token(text, false)};
    skip_empty_lines(&p);
    do {
        lk_token start = p.next;
        int targets = count_targets(&p);
        if (targets)
            assignment(&p, targets);
        else
            expression(&p);
        if (p.next.type > LK_TOKEN_NEWLINE)
            fail_expecting(&p, "an operator");
        skip_empty_lines(&p);
        bool is_last = p.next.type == LK_TOKEN_END;
        if (is_last ? targets > 1 : !targets)
            fail(&p, start,
                 is_last ? "the last line must give the output"
                         : "this line has no effect: only the last can go without `name =`");
        if (is_last && targets)
            emit(&p, (lk_code){LK_CODE_LOAD, start.start, .variable = find_variable(&p, start)});
    } while (p.next.type != LK_TOKEN_END);
    return p.status;
}
