#include "nn/formula/lexer.h"

#include <string.h>

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* The bytes beyond ASCII count as letters, so that a name may be Greek. */
static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (unsigned char)c >= 0x80;
}

static const char *skip_space(const char *at, bool in_brackets)
{
    for (;;) {
        at += strspn(at, in_brackets ? " \t\r\n" : " \t\r");
        if (*at == '#')
            at += strcspn(at, "\n");
        else if (at[0] == '\\' && at[1] == '\n')
            at += 2;
        else
            return at;
    }
}

static int number_length(const char *start)
{
    const char *at = start;
    bool is_hex = at[0] == '0' && at[1] == 'x';
    while (is_digit(*at) || is_letter(*at) || *at == '.' ||
           ((*at == '+' || *at == '-') && (at[-1] == 'e' || at[-1] == 'E') && !is_hex))
        at++;
    return (int)(at - start);
}

static int symbol_length(const char *at)
{
    static const char *const longer[] = {"...", "**", "//", "<=", ">=", "==", "!=", "<<", ">>"};
    LK_EACH (symbol, longer, LK_COUNT(longer))
        if (strncmp(at, *symbol, strlen(*symbol)) == 0)
            return (int)strlen(*symbol);
    return 1;
}

lk_token lk_read_token(const char *text, bool in_brackets)
{
    const char *at = skip_space(text, in_brackets);
    if (!*at)
        return (lk_token){LK_TOKEN_END, at, 0};
    if (*at == '\n' || *at == ';')
        return (lk_token){LK_TOKEN_NEWLINE, at, 1};
    if (is_digit(*at) || (*at == '.' && is_digit(at[1])))
        return (lk_token){LK_TOKEN_NUMBER, at, number_length(at)};
    int length = 1;
    if (is_letter(*at)) {
        while (is_letter(at[length]) || is_digit(at[length]))
            length++;
        return (lk_token){LK_TOKEN_NAME, at, length};
    }
    if (*at == '\'' || *at == '"') {
        length += (int)strcspn(at + 1, (char[]){*at, '\n', '\0'});
        if (at[length] == *at)
            return (lk_token){LK_TOKEN_STRING, at, length + 1};
    }
    return (lk_token){LK_TOKEN_SYMBOL, at, symbol_length(at)};
}

bool lk_token_is(lk_token token, const char *text)
{
    return strncmp(token.start, text, token.length) == 0 && !text[token.length];
}

bool lk_is_identifier(const char *text)
{
    lk_token first = lk_read_token(text, false);
    return first.type == LK_TOKEN_NAME && !text[first.length];
}

static bool continues_character(char c)
{
    return (c & 0xc0) == 0x80;
}

static int count_characters(const char *from, const char *end)
{
    int count = 0;
    for (; from < end; from++)
        count += !continues_character(*from);
    return count;
}

void lk_point_at(const char *text, const char *at)
{
    enum { SHOWN_EACH_WAY = 90 };
    int line = 1;
    const char *start = text;
    for (const char *c = text; c < at; c++)
        if (*c == '\n') {
            line++;
            start = c + 1;
        }
    const char *from = at - lk_imin(at - start, SHOWN_EACH_WAY);
    const char *end = at + lk_imin((int64_t)strcspn(at, "\r\n"), SHOWN_EACH_WAY);
    while (from < at && continues_character(*from))
        from++;
    while (continues_character(*end))
        end++;
    lk_set_message("line %d, column %d: %s\n    %.*s\n    %*s", line,
                   1 + count_characters(start, at), lk_error_message(), (int)(end - from), from,
                   1 + count_characters(from, at), "^");
}
