/* Inside the parser. After a failure the next token is always the end, so every loop stops. */
#ifndef LK_NN_FORMULA_PARSER_STATE_H
#define LK_NN_FORMULA_PARSER_STATE_H

#include "nn/formula/lexer.h"
#include "nn/formula/parser.h"

/* `b = a` makes no new variable, so that grad(y, b) is grad(y, a), as in Python. */
typedef struct lk_name_binding {
    lk_token name;
    int variable;
} lk_name_binding;

typedef struct lk_parser {
    lk_region *region;
    lk_parsed_formula *formula;
    lk_token next;
    int brackets, depth;
    lk_name_binding *bindings;
    int binding_count;
    lk_status status;
} lk_parser;

/* parser_state.c */

void lk_parse_fail(lk_parser *p, lk_token at, const char *format, ...) LK_PRINTF(3);
void lk_parse_expected(lk_parser *p, const char *expected); /* in place of the next token */
void *lk_parse_checked(lk_parser *p, void *memory);         /* fails if that is NULL */
const char *lk_parse_copy(lk_parser *p, const char *start, int length);

lk_token lk_advance(lk_parser *p); /* returns the token that it has passed */
bool lk_is_next(const lk_parser *p, const char *text);
bool lk_accept(lk_parser *p, const char *text);

/* Parses items between commas, up to and with the closing bracket. Gives their number. */
int lk_parse_items(lk_parser *p, void (*item)(lk_parser *p), const char *closing, bool *has_comma);

void lk_emit(lk_parser *p, lk_code code);
void lk_emit_gather(lk_parser *p, lk_token at, lk_term_type type, int count);

void lk_bind_name(lk_parser *p, lk_token name, int variable);
int lk_add_variable(lk_parser *p, lk_token name, bool is_free);
int lk_find_variable(lk_parser *p, lk_token name); /* adds a free one if there is none */

/* The variable, if all that was emitted from `first` on is the load of one. Otherwise -1. */
int lk_loaded_variable(const lk_parser *p, int first);

/* parser_calls.c */

/* From after the opening bracket. */
void lk_parse_call(lk_parser *p, lk_token name);

/* Of a function whose first `count` arguments are on the stack. */
void lk_emit_call(lk_parser *p, lk_token at, const lk_builtin *function, int count);
void lk_emit_operator(lk_parser *p, lk_token at, const char *function, int count);

/* parser.c */

void lk_parse_expression(lk_parser *p);

#endif
