/* A formula's text as tokens, and errors that point into it. */
#ifndef LK_NN_FORMULA_LEXER_H
#define LK_NN_FORMULA_LEXER_H

#include "core/base/memory.h"

#include <stdbool.h>

typedef enum lk_token_type {
    LK_TOKEN_END,
    LK_TOKEN_NEWLINE, /* or a semicolon */
    LK_TOKEN_NAME,
    LK_TOKEN_NUMBER, /* with any letters that follow it */
    LK_TOKEN_STRING, /* with its quotes */
    LK_TOKEN_SYMBOL, /* or any other character */
} lk_token_type;

typedef struct lk_token {
    lk_token_type type;
    const char *start;
    int length;
} lk_token;

/* The first token from `text` on. Within brackets, the end of a line is only a space. */
lk_token lk_read_token(const char *text, bool in_brackets);

static inline lk_token lk_token_after(lk_token token, bool in_brackets)
{
    return lk_read_token(token.start + token.length, in_brackets);
}

bool lk_token_is(lk_token token, const char *text);
bool lk_is_identifier(const char *text);

/* Puts the position of `at` in `text` before the message, and its line and a caret after it. */
void lk_point_at(const char *text, const char *at);

#endif
