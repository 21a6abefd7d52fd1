/* A formula's text as code for a stack machine. Evaluating it needs no recursion, so only brackets
 * limit how deep an expression can be, and not the length of a sum. */
#ifndef LK_NN_FORMULA_PARSER_H
#define LK_NN_FORMULA_PARSER_H

#include "nn/formula/builtin.h"

enum { LK_MAX_FORMULA_BYTES = 65536, LK_MAX_FORMULA_DEPTH = 100 };

typedef enum lk_opcode {
    LK_CODE_NOTHING,
    LK_CODE_PUSH,   /* the term */
    LK_CODE_GATHER, /* the top `term.count` into one of `term.type` */
    LK_CODE_SPREAD, /* a list of `term.count` items, so that the first is on top */
    LK_CODE_LOAD,
    LK_CODE_STORE,
    LK_CODE_CALL, /* on the top `argument_count` */
} lk_opcode;

typedef struct lk_code {
    lk_opcode opcode;
    const char *at; /* in the text */
    lk_term term;
    int variable;
    const lk_builtin *function;
    int argument_count, given_count; /* the defaults follow those that are given */
    int8_t order[LK_MAX_ARGUMENTS];  /* where each of the signature's arguments lies among those */
} lk_code;

/* Each assignment makes a new one. */
typedef struct lk_formula_variable {
    const char *name;
    const char *at;      /* its first use */
    bool is_free;        /* it is read before any assignment, so it comes from outside */
    bool differentiated; /* `grad` differentiates by it */
} lk_formula_variable;

/* It leaves the output on the stack. */
typedef struct lk_parsed_formula {
    const char *text;
    lk_code *code;
    lk_formula_variable *variables;
    int length, variable_count;
    bool draws;
} lk_parsed_formula;

/* The text is not copied. */
lk_status lk_formula_parse(lk_region *region, const char *text, lk_parsed_formula *formula);

#endif
